// SPDX-License-Identifier: MIT OR Apache-2.0
//! Opening and creating regular files.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use fclab_protocol::files::{Access, Reply, Target};
use rustix::fs::{self, FileType, MemfdFlags, Mode, OFlags, Stat};
use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};

use super::Server;
use super::entries::undo_umask;
use crate::handle::{FileCopy, OpenFile};
use crate::host::{HostFile, clear_set_id, without_set_id};
use crate::limits::MAX_SNAPSHOT;
use crate::walk::Result;

fn flags(access: Access) -> OFlags {
    match access {
        Access::Read | Access::Snapshot => OFlags::RDONLY,
        Access::Write => OFlags::WRONLY,
        Access::ReadWrite => OFlags::RDWR,
    }
}

fn in_memory(mut contents: impl Read) -> rustix::io::Result<OwnedFd> {
    let mut file = File::from(fs::memfd_create("fclab-files", MemfdFlags::CLOEXEC)?);
    io::copy(&mut contents, &mut file)
        .map_err(|it| Errno::from_io_error(&it).unwrap_or(Errno::IO))?;
    Ok(file.into())
}

impl Server {
    pub(super) fn open(
        &mut self,
        target: &Target,
        how: Access,
        truncate: bool,
        head: u32,
    ) -> Result<Reply> {
        let access = flags(how);
        let changes = access != OFlags::RDONLY || truncate;
        let found = if changes { self.writable(target)? } else { self.readable(target)? };
        let _permit = self.descriptors.take(1)?;
        let (fd, claimed) = match (&found.substitute, target) {
            (Some(contents), _) => (in_memory(contents.as_slice())?, Some(found.stat())),
            _ if found.file.kind().is_dir() => return Err(Errno::ISDIR.into()),
            (_, &Target::Handle(handle)) => (found.file.open(access)?, self.file(handle)?.claimed),
            _ => (found.file.open(access)?, None),
        };
        if truncate {
            resize(&found.file, None, 0)?;
        }
        let wants_copy = how == Access::Snapshot && claimed.is_none();
        let copy = if wants_copy { self.snapshot(&found.file)? } else { None };
        self.register(OpenFile { fd, access, path: found.path, claimed, copy, _permit }, head)
    }

    /// Gives `None` if there is no room for it.
    fn snapshot(&self, file: &HostFile) -> Result<Option<FileCopy>> {
        let size = file.stat.st_size.cast_unsigned();
        let largest =
            getrlimit(Resource::Fsize).current.map_or(MAX_SNAPSHOT, |it| it.min(MAX_SNAPSHOT));
        let permits = self.descriptors.take(1).ok().zip(self.snapshot_bytes.take(size).ok());
        let Some(permits) = permits.filter(|_| size <= largest) else { return Ok(None) };
        let copy = in_memory(File::from(file.open(OFlags::RDONLY)?).take(size))?;
        let version = |stat: &Stat| (stat.st_size, stat.st_mtime, stat.st_mtime_nsec);
        if version(&fs::fstat(&file.fd)?) != version(&file.stat) {
            return Err(Errno::TXTBSY.into());
        }
        Ok(Some(FileCopy { fd: copy, of: file.stat, _permits: permits.into() }))
    }

    pub(super) fn create(&mut self, path: &Path, mode: u32, how: Access) -> Result<Reply> {
        let (directory, name) = self.writable_entry(path)?;
        // EXCL, so that this call never opens what is there already, a FIFO or symlink perhaps.
        let create = |flags, mode| {
            fs::openat(&directory.fd, name, flags | OFlags::CREATE | OFlags::EXCL, mode)
        };
        let file = self.new_file(path.into(), mode, how, create)?;
        self.leases.grant(&self.export, path, Some(&file.stat()?));
        self.note_own(path, &file.stat()?);
        self.register(file, 0)
    }

    pub(super) fn create_unnamed(&mut self, path: &Path, mode: u32, how: Access) -> Result<Reply> {
        let directory = self.writable_directory(path)?.file;
        let create = |flags, mode| fs::openat(&directory.fd, ".", flags | OFlags::TMPFILE, mode);
        let file = self.new_file(path.into(), mode, how, create)?;
        self.register(file, 0)
    }

    fn new_file(
        &self,
        path: PathBuf,
        mode: u32,
        how: Access,
        create: impl FnOnce(OFlags, Mode) -> rustix::io::Result<OwnedFd>,
    ) -> Result<OpenFile> {
        let mode = without_set_id(FileType::RegularFile, Mode::from_raw_mode(mode & 0o7777));
        let (access, _permit) = (flags(how), self.descriptors.take(1)?);
        let file = HostFile::new(create(access | OFlags::CLOEXEC, mode)?)?;
        undo_umask(&file, mode);
        Ok(OpenFile { fd: file.fd, access, path, claimed: None, copy: None, _permit })
    }

    fn register(&mut self, file: OpenFile, head: u32) -> Result<Reply> {
        self.last_handle += 1;
        let handle = self.last_handle;
        self.files.insert(handle, file);
        let opened = self.attr_of(handle).and_then(|attr| {
            Ok(Reply::Opened { handle, attr, head: self.read(handle, 0, head)?.into() })
        });
        opened.inspect_err(|_| _ = self.files.remove(&handle))
    }
}

/// Sets the size of a file that the guard has passed. An `open` one stays writable even if its mode
/// says otherwise.
pub(super) fn resize(file: &HostFile, open: Option<&OpenFile>, size: u64) -> Result<()> {
    let resize = |fd: &OwnedFd| Ok(clear_set_id(fd).and_then(|()| fs::ftruncate(fd, size))?);
    match open.filter(|open| open.writes()) {
        Some(open) => resize(&open.fd),
        None => resize(&file.open(OFlags::WRONLY)?),
    }
}
