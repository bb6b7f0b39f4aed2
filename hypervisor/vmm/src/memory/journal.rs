// SPDX-License-Identifier: MIT OR Apache-2.0

//! A copy of RAM, and the pages in which RAM has left it.
//!
//! A page that the guest writes first costs a nested page fault, which takes far longer than to
//! compare the page. So a page stays writable and marked for as long as each reset finds it changed.

use std::iter::zip;
use std::sync::Arc;

use kvm_bindings::{
    KVM_CAP_MANUAL_DIRTY_LOG_PROTECT2, KVM_DIRTY_LOG_MANUAL_PROTECT_ENABLE,
    KVM_MEM_LOG_DIRTY_PAGES, KVMIO, kvm_clear_dirty_log, kvm_enable_cap,
};
use vm_memory::{GuestMemoryBackend, GuestMemoryRegion, MmapRegion};
use vmm_sys_util::ioctl::ioctl_with_ref;
use vmm_sys_util::ioctl_iowr_nr;

use super::{Region, Vm};
use crate::arch::layout::PAGE_SIZE;
use crate::{KvmError, SnapshotError};

ioctl_iowr_nr!(KVM_CLEAR_DIRTY_LOG, KVMIO, 0xc0, kvm_clear_dirty_log);

#[allow(clippy::cast_possible_truncation, reason = "a page is small")]
const WORDS: usize = PAGE_SIZE as usize / size_of::<u64>();
type Page = [u64; WORDS];

/// All its methods need a machine in which no vCPU runs and no device works.
pub struct Journal {
    vm: Arc<Vm>,
    /// One for each region. Pages that are zero take no memory.
    copies: Vec<MmapRegion>,
    /// Otherwise, as before Linux 5.3, KVM protects every page again when it gives the log.
    is_manual: bool,
}

impl Journal {
    /// Copies RAM as it is now.
    pub fn start(vm: &Arc<Vm>) -> Result<Self, SnapshotError> {
        let mut cap =
            kvm_enable_cap { cap: KVM_CAP_MANUAL_DIRTY_LOG_PROTECT2, ..Default::default() };
        cap.args[0] = KVM_DIRTY_LOG_MANUAL_PROTECT_ENABLE.into();
        let is_manual = vm.fd.enable_cap(&cap).is_ok();
        let copies = vm.ram.iter().map(|region| MmapRegion::new(region.size()));
        let journal =
            Self { vm: Arc::clone(vm), copies: copies.collect::<Result<_, _>>()?, is_manual };

        let used = vm.used_ram();
        for (slot, (region, copy)) in (0..).zip(zip(vm.ram.iter(), &journal.copies)) {
            vm.set_slot(slot, region, Some(KVM_MEM_LOG_DIRTY_PAGES))?;
            MmapRegion::bitmap(region).reset();
            let addresses = (region.start_addr().0..).step_by(size_of::<Page>());
            // SAFETY: this is the only use of both, as the type demands of its caller.
            let pages = unsafe { zip(pages(region), pages(copy)) };
            for (_, (page, copy)) in zip(addresses, pages).filter(|(address, _)| {
                let next = used.get(used.partition_point(|range| range.end <= *address));
                next.is_some_and(|range| range.contains(address))
            }) {
                if differs(page, &[0; WORDS]) {
                    *copy = *page;
                }
            }
        }
        Ok(journal)
    }

    /// Makes the copy equal to RAM again.
    pub fn advance(&mut self) -> Result<(), KvmError> {
        self.for_each_changed(|page, copy| *copy = *page).map(drop)
    }

    /// Makes RAM equal to the copy again, and counts the pages that differed.
    pub fn revert(&mut self) -> Result<u64, KvmError> {
        self.for_each_changed(|page, copy| *page = *copy)
    }

    /// Makes KVM forget what it has derived from the guest's page tables. It follows only the
    /// guest's own writes to them. This empties the log too, so it must come right after a revert.
    pub fn drop_shadow_pages(&self) -> Result<(), KvmError> {
        (0..).zip(self.vm.ram.iter()).try_for_each(|(slot, region)| {
            self.vm.set_slot(slot, region, None)?;
            self.vm.set_slot(slot, region, Some(KVM_MEM_LOG_DIRTY_PAGES))
        })
    }

    fn for_each_changed(&mut self, equalise: fn(&mut Page, &mut Page)) -> Result<u64, KvmError> {
        let mut count = 0;
        for (slot, (region, copy)) in (0..).zip(zip(self.vm.ram.iter(), &self.copies)) {
            let log = self.vm.fd.get_dirty_log(slot, region.size());
            let mut log = log.map_err(KvmError::of("KVM_GET_DIRTY_LOG"))?;
            let own = MmapRegion::bitmap(region).get_and_reset();
            // SAFETY: this is the only use of both, as the type demands of its caller.
            let (pages, copies) = unsafe { (pages(region), pages(copy)) };
            for (index, (logged, own)) in zip(&mut log, own).enumerate() {
                let mut marked = *logged | own;
                while marked != 0 {
                    let bit = marked.trailing_zeros();
                    marked &= marked - 1;
                    let number = 64 * index + bit as usize;
                    if differs(&pages[number], &copies[number]) {
                        equalise(&mut pages[number], &mut copies[number]);
                        *logged &= !(1 << bit);
                        count += 1;
                    }
                }
            }
            if self.is_manual {
                self.protect(slot, region, &mut log)?;
            }
        }
        Ok(count)
    }

    /// Has KVM mark the pages in `bitmap` only once they are written again.
    fn protect(&self, slot: u32, region: &Region, bitmap: &mut [u64]) -> Result<(), KvmError> {
        let num_pages = u32::try_from(region.len() / PAGE_SIZE).unwrap_or(u32::MAX);
        let mut request = kvm_clear_dirty_log { slot, num_pages, ..Default::default() };
        request.__bindgen_anon_1.dirty_bitmap = bitmap.as_mut_ptr().cast();
        // SAFETY: KVM reads a bit for each of the slot's pages, as many as it gave in its log.
        let result = unsafe { ioctl_with_ref(&self.vm.fd, KVM_CLEAR_DIRTY_LOG(), &request) };
        KvmError::check("KVM_CLEAR_DIRTY_LOG", result)
    }
}

/// Without a branch, since the VMM may itself be emulated.
fn differs(one: &Page, other: &Page) -> bool {
    zip(one, other).fold(0, |bits, (one, other)| bits | (one ^ other)) != 0
}

/// # Safety
///
/// Nothing else may read or write the mapping while the result lives.
#[allow(clippy::mut_from_ref, reason = "the caller vouches for it")]
unsafe fn pages<B: vm_memory::bitmap::Bitmap>(mapping: &MmapRegion<B>) -> &mut [Page] {
    let count = mapping.size() / size_of::<Page>();
    // SAFETY: a mapping is aligned, readable and writable, and any bytes are a valid `Page`.
    unsafe { std::slice::from_raw_parts_mut(mapping.as_ptr().cast(), count) }
}
