// SPDX-License-Identifier: MIT OR Apache-2.0

//! A VM's memory, and which of its pages may differ from the snapshot.
//!
//! KVM reports a page in its dirty ring at the first write, and then leaves it writable. Such
//! pages stay on our list from call to call and are restored at every reset, which is a hundred
//! times cheaper than the fault that watching them again would cost. So a call that dirties the
//! same pages as the last one takes no fault, and its reset no system call.

use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Release};

use kvm_bindings::{KVM_DIRTY_LOG_PAGE_OFFSET, kvm_dirty_gfn};
use kvm_ioctls::{VcpuFd, VmFd};
use memmap2::{MmapMut, MmapOptions, MmapRaw, UncheckedAdvice};

use super::{Layout, SnapshotMemory, page};
use crate::address::{PAGE, READ, STUBS, WRITE, index, pages};
use crate::{Error, Result};

const RING_ENTRIES: usize = 4096;
pub const RING_BYTES: usize = RING_ENTRIES * size_of::<kvm_dirty_gfn>();
const ENTRY_DIRTY: u32 = 1;
const ENTRY_TAKEN: u32 = 2;
const KVM_RESET_DIRTY_RINGS: libc::Ioctl = 0xaec7;

/// The list is dropped after this many resets in a row at which most of it was unchanged.
const MAX_WASTEFUL_RESETS: u32 = 8;
/// So few pages are restored without a look at them.
const SLACK: usize = 16;
/// But one in this many resets does look, and drops the list if it has pages of past calls.
const REVIEW_INTERVAL: u32 = 512;

pub struct Memory {
    ring: MmapRaw,
    next_entry: usize,
    map: MmapMut,
    pub layout: Arc<Layout>,
    /// Each with whether it lies in a hole.
    dirty: Vec<(usize, bool)>,
    is_dirty: Vec<bool>,
    resets: u32,
    wasteful_resets: u32,
    /// What the snapshot has as zeros, among other pages.
    holes: Arc<[Range<usize>]>,
    /// How many listed pages the call has used and then freed, so that they look unchanged.
    cleared: usize,
    /// How many listed pages lie in the reserve, and how many did at the last reset.
    reserved: [usize; 2],
}

#[inline]
fn span(page: usize) -> Range<usize> {
    page * index(PAGE)..(page + 1) * index(PAGE)
}

impl Memory {
    pub fn new(
        map: MmapMut,
        layout: Arc<Layout>,
        holes: Arc<[Range<usize>]>,
        vcpu: &VcpuFd,
    ) -> Result<Self> {
        let offset = u64::from(KVM_DIRTY_LOG_PAGE_OFFSET) * PAGE;
        let ring = MmapOptions::new().offset(offset).len(RING_BYTES).map_raw(vcpu.as_raw_fd());
        let ring = ring.map_err(Error::host("map a dirty ring"))?;
        let is_dirty = vec![false; layout.rights.len()];
        Ok(Self {
            ring,
            next_entry: 0,
            map,
            layout,
            dirty: vec![],
            is_dirty,
            resets: 0,
            wasteful_resets: 0,
            holes,
            cleared: 0,
            reserved: [0; 2],
        })
    }

    /// Bytes that the guest may read.
    #[inline(always)]
    pub fn bytes(&self, address: u64, length: u64) -> Result<&[u8]> {
        let range = self.layout.check(address, length, READ)?;
        Ok(&self.map[index(range.start)..index(range.end)])
    }

    /// Bytes that the guest may write. KVM does not see the host's writes, so they are noted here.
    #[inline(always)]
    pub fn bytes_mut(&mut self, address: u64, length: u64) -> Result<&mut [u8]> {
        let range = self.layout.check(address, length, WRITE)?;
        pages(&range).for_each(|page| self.note(page));
        Ok(&mut self.map[index(range.start)..index(range.end)])
    }

    /// Only the host may write to these, and only before the snapshot.
    pub fn stubs_mut(&mut self) -> &mut [u8] {
        &mut self.map[index(STUBS.start)..index(STUBS.end)]
    }

    #[inline]
    pub fn write(&mut self, address: u64, bytes: &[u8]) -> Result<()> {
        self.bytes_mut(address, bytes.len() as u64).map(|place| place.copy_from_slice(bytes))
    }

    pub fn word(&self, address: u64) -> Result<u64> {
        Ok(self.bytes(address, 8)?.first_chunk().map_or(0, |&bytes| u64::from_le_bytes(bytes)))
    }

    /// Whether the page of `address` may differ from the snapshot.
    #[inline(always)]
    pub fn may_have_changed(&mut self, address: u64) -> bool {
        self.collect();
        self.is_dirty.get(index(address / PAGE)) != Some(&false)
    }

    #[inline]
    pub fn dirty_pages(&mut self) -> usize {
        self.collect();
        self.dirty.len()
    }

    #[inline]
    pub fn is_worth_releasing(&self) -> bool {
        self.dirty.len() > SLACK
    }

    /// Whether more of the reserve has been written since the last reset than the heap would hold.
    pub fn has_outgrown_heap(&self) -> bool {
        self.reserved[0] - self.reserved[1] > pages(&self.layout.heap).len()
    }

    /// Zeroes whole pages, but leaves untouched those that are known to be zero.
    pub fn clear(&mut self, range: &Range<u64>) {
        self.collect();
        for page in pages(range) {
            if self.is_dirty[page] || !self.is_in_hole(page) {
                self.note(page);
                self.cleared +=
                    usize::from(page::restore(&mut self.map.as_chunks_mut().0[page], None));
            }
        }
    }

    #[inline(always)]
    fn note(&mut self, page: usize) {
        if !self.is_dirty[page] {
            self.add(page);
        }
    }

    fn add(&mut self, page: usize) {
        self.is_dirty[page] = true;
        self.dirty.push((page, self.is_in_hole(page)));
        self.reserved[0] += usize::from(page >= index(self.layout.reserve.start / PAGE));
    }

    fn is_in_hole(&self, page: usize) -> bool {
        self.holes.iter().any(|hole| hole.contains(&span(page).start))
    }

    /// Moves KVM's new entries to the list.
    #[inline(always)]
    fn collect(&mut self) {
        loop {
            // SAFETY: the entry is inside the mapping, and aligned. KVM shares only its flags,
            // and has finished with the rest once they say dirty.
            let page = unsafe {
                let entry = self.ring.as_mut_ptr().cast::<kvm_dirty_gfn>().add(self.next_entry);
                let flags = AtomicU32::from_ptr(&raw mut (*entry).flags);
                if flags.load(Acquire) != ENTRY_DIRTY {
                    return;
                }
                let page = (*entry).offset;
                flags.store(ENTRY_TAKEN, Release);
                page
            };
            self.note(index(page));
            self.next_entry = (self.next_entry + 1) % RING_ENTRIES;
        }
    }

    /// Empties the ring, and has KVM watch its pages again.
    pub fn drain_ring(&mut self, vm: &VmFd) -> Result<()> {
        self.collect();
        // SAFETY: the request takes no argument.
        while unsafe { libc::ioctl(vm.as_raw_fd(), KVM_RESET_DIRTY_RINGS, 0) } < 0 {
            let error = io::Error::last_os_error();
            if error.kind() != io::ErrorKind::Interrupted {
                return Err(Error::host("reset a dirty ring")(error));
            }
        }
        Ok(())
    }

    /// Makes memory equal to `snapshot`, of which it is a private mapping.
    #[inline(always)]
    pub fn restore(&mut self, snapshot: &SnapshotMemory, vm: &VmFd) -> Result<()> {
        self.collect();
        let cleared = std::mem::take(&mut self.cleared);
        self.reserved[1] = self.reserved[0];
        self.resets = self.resets.wrapping_add(1);
        if self.dirty.len() > SLACK || self.resets.is_multiple_of(REVIEW_INTERVAL) {
            return self.restore_changed(snapshot, vm, cleared);
        }
        let (own, originals) = (self.map.as_chunks_mut().0, snapshot.pages());
        for &(page, is_zero) in &self.dirty {
            page::overwrite(&mut own[page], (!is_zero).then(|| &originals[page]));
        }
        Ok(())
    }

    fn restore_changed(
        &mut self,
        snapshot: &SnapshotMemory,
        vm: &VmFd,
        cleared: usize,
    ) -> Result<()> {
        let (own, originals) = (self.map.as_chunks_mut().0, snapshot.pages());
        let has_changed = |&&(page, is_zero): &&(usize, bool)| {
            page::restore(&mut own[page], (!is_zero).then(|| &originals[page]))
        };
        let changed = cleared + self.dirty.iter().filter(has_changed).count();
        let wasteful = self.dirty.len() > 2 * changed + SLACK;
        self.wasteful_resets = if wasteful { self.wasteful_resets + 1 } else { 0 };
        let is_too_long = self.reserved[0] > pages(&self.layout.heap).len();
        let is_stale = (changed + 2..=SLACK).contains(&self.dirty.len());
        if self.wasteful_resets == MAX_WASTEFUL_RESETS || is_too_long || is_stale {
            self.release(vm)?;
        }
        Ok(())
    }

    /// After a reset, gives the copies of the listed pages back to the system. That also unmaps them
    /// from the guest, so that KVM reports the next write.
    pub fn release(&mut self, vm: &VmFd) -> Result<()> {
        self.drain_ring(vm)?;
        self.dirty.sort_unstable();
        for run in self.dirty.chunk_by(|page, next| page.0 + 1 == next.0) {
            let (start, length) = (span(run[0].0).start, run.len() * index(PAGE));
            // SAFETY: nothing borrows the pages, and they read the same afterwards.
            unsafe { self.map.unchecked_advise_range(UncheckedAdvice::DontNeed, start, length) }
                .map_err(Error::host("release a virtine's memory"))?;
        }
        self.dirty.drain(..).for_each(|(page, _)| self.is_dirty[page] = false);
        (self.wasteful_resets, self.reserved) = (0, [0; 2]);
        Ok(())
    }
}
