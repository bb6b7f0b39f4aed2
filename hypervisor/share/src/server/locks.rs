// SPDX-License-Identifier: MIT OR Apache-2.0
//! Locks, which are real ones on the host. Only files in writable folders can be locked, so a guest
//! can hold up only the programs that it works with.

use std::collections::hash_map::Entry;
use std::os::fd::OwnedFd;

use fclab_protocol::files::{Handle, Lock, LockKind, Reply};
use nix::fcntl::{FcntlArg, fcntl};
use rustix::fs::{FlockOperation, OFlags, flock};
use rustix::io::Errno;

use super::Server;
use crate::host::{HostFile, Identity};
use crate::walk::Result;

const END: u64 = i64::MAX.cast_unsigned();
const KINDS: [LockKind; 3] = [LockKind::Shared, LockKind::Exclusive, LockKind::Unlock];

impl Server {
    fn lockable(&self, handle: Handle) -> Result<HostFile> {
        let open = self.file(handle)?;
        Ok(if self.export.is_writable(&open.path) { open.file() } else { Err(Errno::NOLCK) }?)
    }

    pub(super) fn lock(&mut self, handle: Handle, owner: Option<u64>, lock: Lock) -> Result<Reply> {
        let file = self.lockable(handle)?;
        match (owner, lock.kind) {
            (Some(owner), kind) => {
                if kind == LockKind::Exclusive {
                    self.open_for_writing(handle)?;
                }
                let fd = self.locker(handle, file, owner)?;
                fcntl(fd, FcntlArg::F_OFD_SETLK(&region(lock)?)).map_err(errno)?;
            }
            (None, LockKind::Shared) => flock(&file.fd, FlockOperation::NonBlockingLockShared)?,
            (None, LockKind::Exclusive) => {
                flock(&file.fd, FlockOperation::NonBlockingLockExclusive)?
            }
            (None, LockKind::Unlock) => flock(&file.fd, FlockOperation::Unlock)?,
        }
        match (owner, lock.kind) {
            (Some(_), _) => {}
            (None, LockKind::Unlock) => _ = self.flocked.remove(&handle),
            (None, _) => _ = self.flocked.insert(handle),
        }
        self.attr_of(handle).map(Reply::Attr)
    }

    /// The open file that holds one owner's record locks. It is never read or written.
    fn locker(&mut self, handle: Handle, file: HostFile, owner: u64) -> Result<&OwnedFd> {
        let access = self.file(handle)?.access;
        Ok(match self.lockers.entry((file.identity(), owner)) {
            Entry::Occupied(entry) => &entry.into_mut().0,
            Entry::Vacant(entry) => {
                let permit = self.descriptors.take(1)?;
                // The owner may go on by another handle. The file's mode may allow no new one at all.
                let fd = file.open(OFlags::RDWR).or_else(|_| file.open(access)).unwrap_or(file.fd);
                &entry.insert((fd, permit)).0
            }
        })
    }

    pub(super) fn test_lock(&self, handle: Handle, owner: u64, lock: Lock) -> Result<Reply> {
        let (file, mut region) = (self.lockable(handle)?, region(lock)?);
        let fd = self.lockers.get(&(file.identity(), owner)).map_or(&file.fd, |locker| &locker.0);
        fcntl(fd, FcntlArg::F_OFD_GETLK(&mut region)).map_err(errno)?;
        let kind = KINDS.into_iter().find(|&kind| kind as i16 == region.l_type).ok_or(Errno::IO)?;
        let (first, length) = (region.l_start.cast_unsigned(), region.l_len.cast_unsigned());
        let last = length.checked_sub(1).map_or(END, |rest| first.saturating_add(rest));
        Ok(Reply::Lock(Lock { kind, first, last }))
    }

    pub(super) fn unlock(&mut self, handle: Handle, owner: u64) -> Result<Reply> {
        let key = (Identity::of(&self.file(handle)?.stat()?), owner);
        if let Some((fd, _)) = self.lockers.remove(&key) {
            // Closing is not enough while another descriptor shares the open file.
            let all = region(Lock { kind: LockKind::Unlock, first: 0, last: END })?;
            fcntl(&fd, FcntlArg::F_OFD_SETLK(&all)).map_err(errno)?;
        }
        Ok(Reply::Done)
    }
}

fn region(Lock { kind, first, last }: Lock) -> rustix::io::Result<libc::flock> {
    if first > last || last > END {
        return Err(Errno::INVAL);
    }
    let l_len = if last == END { 0 } else { (last - first + 1).cast_signed() };
    let (l_type, l_start) = (kind as i16, first.cast_signed());
    Ok(libc::flock { l_type, l_whence: 0, l_start, l_len, l_pid: 0 })
}

fn errno(error: nix::Error) -> Errno {
    Errno::from_raw_os_error(error as i32)
}
