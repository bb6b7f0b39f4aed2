// SPDX-License-Identifier: MIT OR Apache-2.0

//! The cache of booted guests.
//!
//! A file gets its name only when it is whole, and is never changed after that. So runs need no
//! lock, and one that has a file mapped keeps it when another replaces or evicts it.

use std::cmp::Reverse;
use std::fs::{self, File};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::PathBuf;
use std::time::SystemTime;
use std::{env, io};

use fclab_engine::snapshot::{Kind, MachineImage, SnapshotFile, VERSION, Writer};
use fclab_engine::{Backend, Linux, VmSpec, is_clock_argument};
use fclab_image::Cache;
use fclab_protocol::agent::Preload;
use fclab_util::output::Draft;
use rustix::fs::{fstatfs, statfs};
use rustix::process::{Resource, geteuid, getrlimit};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use xxhash_rust::xxh3::xxh3_128;

use crate::{LabError, Result, kernel_arguments};

const DEFAULT_LIMIT: u64 = 2 << 30;
/// With less free, a save could be what fills the disk.
const ROOM_MIN: u64 = 256 << 20;
const LOG_MAX: usize = 4 << 20;
const FILE: &str = "booted";
/// It stands for the host's CPU, its TSC frequency and its KVM.
const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";

/// What the consoles showed while a guest booted, to be shown again.
#[derive(Default, Serialize, Deserialize)]
pub struct BootLogs {
    pub console: ByteBuf,
    pub engine: ByteBuf,
}

impl BootLogs {
    /// A guest that says more than this is not worth keeping.
    pub fn is_too_long(&self) -> bool {
        self.console.len() + self.engine.len() > LOG_MAX
    }
}

/// The manifest of a file in the cache.
#[derive(Serialize, Deserialize)]
pub struct Booted {
    key: u128,
    pub image: MachineImage,
    pub logs: BootLogs,
}

#[derive(Clone)]
pub struct WarmCache {
    folder: PathBuf,
    limit: u64,
}

/// The place of one configuration in the cache.
#[derive(Clone)]
pub struct WarmSlot {
    cache: WarmCache,
    key: u128,
}

impl WarmCache {
    /// `None` if the user has turned it off, or it would do harm.
    pub fn new(cache: &Cache) -> Result<Option<Self>> {
        let text = env::var_os("FCLAB_SNAPSHOT_LIMIT").unwrap_or_default();
        let limit = match text.to_string_lossy().trim() {
            "" => DEFAULT_LIMIT,
            "0" => return Ok(None),
            text => fclab_util::units::size(text).or(Err(LabError::SnapshotLimit(text.into())))?,
        };
        // To an fclab in a guest, what it writes to the cache takes that guest's memory.
        let is_in_guest = statfs(cache.root()).is_ok_and(|it| it.f_type == libc::FUSE_SUPER_MAGIC);
        Ok((!is_in_guest).then(|| Self { folder: cache.snapshots(), limit }))
    }

    /// The key covers all that the guest can have seen by the time that it is saved.
    pub fn slot(
        self,
        backend: &dyn Backend,
        spec: &VmSpec,
        linux: &Linux,
        preload: &Preload,
        append: &[String],
    ) -> Option<WarmSlot> {
        let fclab = (VERSION, env!("CARGO_PKG_VERSION"), backend.identity());
        let host = (geteuid().as_raw(), fs::read(BOOT_ID).ok()?);
        let pmem =
            spec.devices.pmem_file().map(File::metadata).transpose().ok()?.map(|it| it.len());
        let machine = (&spec.machine, spec.takes_checkpoints, pmem);
        let files = [linux.kernel.bytes(), &linux.initramfs].map(xxh3_128);
        // What fclab measures differs a little each time. What the user gives counts whole.
        let own = kernel_arguments(&linux.cmdline).filter(|word| !is_clock_argument(word));
        let arguments = (own.collect::<Vec<_>>(), append);
        let all = postcard::to_stdvec(&(fclab, host, machine, files, arguments, preload)).ok()?;
        Some(WarmSlot { cache: self, key: xxh3_128(&all) })
    }

    /// Evicts those that were used longest ago, until the rest are within the limit.
    fn trim(&self) -> io::Result<()> {
        let entry = |entry: fs::DirEntry| {
            let (used, file) = (entry.metadata().ok()?.modified().ok()?, entry.path().join(FILE));
            Some((Reverse(used), file.metadata().ok()?.blocks() * 512, entry.path()))
        };
        let mut entries: Vec<_> = fs::read_dir(&self.folder)?.flatten().filter_map(entry).collect();
        entries.sort();
        let mut total = 0;
        for (_, size, folder) in entries {
            total += size;
            if total > self.limit {
                // Another run may be first.
                let _ = fs::remove_dir_all(folder);
            }
        }
        Ok(())
    }
}

impl WarmSlot {
    fn folder(&self) -> PathBuf {
        self.cache.folder.join(format!("{:016x}", self.key >> 64))
    }

    /// The booted guest, whose checksum is yet to be checked. Anything else in its place is dropped.
    pub fn open(&self) -> Option<(SnapshotFile, Booted)> {
        // QEMU opens even a file that it maps privately for writing.
        let mut how = File::options();
        how.read(true).write(true).custom_flags(libc::O_NONBLOCK | libc::O_NOFOLLOW);
        let file = how.open(self.folder().join(FILE)).ok()?;
        let is_own = file.metadata().is_ok_and(|it| it.uid() == geteuid().as_raw());
        let found = is_own.then(|| SnapshotFile::open_unchecked::<Booted>(file, Kind::Booted).ok());
        let found = found.flatten().filter(|(_, booted)| booted.key == self.key);
        match found {
            Some(_) => _ = File::open(self.folder()).map(|it| it.set_modified(SystemTime::now())),
            None => _ = self.discard(),
        }
        found
    }

    /// Says whether it is gone.
    pub fn discard(&self) -> bool {
        fs::remove_dir_all(self.folder()).is_ok()
    }

    /// A file to save the guest in, if that has a chance. Only its owner can read it.
    pub fn draft(&self) -> Option<Draft> {
        let draft = Draft::cached(&self.folder(), 0o600).ok()?;
        let space = fstatfs(&draft.file).ok()?;
        let room = space.f_bavail.saturating_mul(space.f_bsize.try_into().ok()?);
        let is_limited = getrlimit(Resource::Fsize).current.is_some();
        (room >= ROOM_MIN && !is_limited).then_some(draft)
    }

    pub fn finish(
        &self,
        writer: Writer<'_>,
        image: MachineImage,
        logs: BootLogs,
    ) -> io::Result<()> {
        writer.finish(Kind::Booted, &Booted { key: self.key, image, logs })
    }

    /// It is not synced, since the checksum finds what a crash of the host leaves.
    pub fn publish(&self, draft: Draft) -> io::Result<()> {
        if draft.file.metadata()?.blocks() * 512 <= self.cache.limit {
            fs::create_dir_all(self.folder())?;
            draft.publish(&self.folder().join(FILE))?;
        }
        self.cache.trim()
    }
}
