// SPDX-License-Identifier: MIT OR Apache-2.0

//! Guest RAM and persistent memory.

mod image;
mod journal;
mod locate;
mod pieces;

use std::fs::File;
use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use fclab_arch::solo::SCRATCH;
use kvm_bindings::kvm_userspace_memory_region;
use kvm_ioctls::VmFd;
use vm_memory::bitmap::AtomicBitmap;
use vm_memory::{FileOffset, GuestAddress, GuestMemoryBackend, GuestMemoryRegion, GuestRegionMmap};

pub use self::image::MemoryImage;
pub use self::journal::Journal;
pub use self::locate::{Extent, Locate, Pagemap};
pub use self::pieces::join as join_ranges;
use crate::arch::layout::{PMEM_BASE, PMEM_MAX, ram_regions};
use crate::ram::Ram;
use crate::{KvmError, MIB, MachineError};

type Region = GuestRegionMmap<AtomicBitmap>;

/// After those of low RAM, high RAM and persistent memory.
const SCRATCH_SLOT: u32 = 3;

/// A KVM VM together with the memory that it points into.
pub struct Vm {
    // Declared first, so that it closes before the memory is unmapped.
    pub fd: VmFd,
    pub ram: Ram,
    /// To devices it is not RAM.
    pub pmem: Option<Arc<Region>>,
    /// KVM does not have it until a vCPU is lent.
    scratch: Arc<Region>,
    /// The parts of RAM that are mapped from a snapshot.
    from_image: Vec<Range<u64>>,
}

impl Vm {
    /// Gives `fd` its memory. Whatever holds one of its vCPUs must also hold the result.
    pub fn new(
        fd: VmFd,
        size: u64,
        pmem: Option<&Path>,
        image: Option<&MemoryImage>,
    ) -> Result<Arc<Self>, MachineError> {
        let no_room = |cause: String| MachineError::Ram { mib: size / MIB, cause };
        let ram = Ram::from_ranges(&ram_regions(size)).map_err(|it| no_room(it.to_string()))?;
        for region in ram.iter() {
            // Huge pages spare the guest most of its nested page faults. The advice is optional.
            // SAFETY: the range is exactly one live mapping, whose contents this does not change.
            unsafe { libc::madvise(region.as_ptr().cast(), region.size(), libc::MADV_HUGEPAGE) };
        }
        let from_image =
            image.map(|it| it.map_over(&ram)).transpose().map_err(MachineError::Image)?;
        let map = |path: &Path| {
            map_pmem(path).map_err(|cause| MachineError::Pmem { path: path.into(), cause })
        };
        let pmem = pmem.map(map).transpose()?.map(Arc::new);
        let scratch = map_scratch().map_err(no_room)?.into();
        let vm = Self { fd, ram, pmem, scratch, from_image: from_image.unwrap_or_default() };
        for (slot, region) in (0..).zip(vm.ram.iter().chain(vm.pmem.as_deref())) {
            vm.set_slot(slot, region, Some(0))?;
        }
        Ok(Arc::new(vm))
    }

    /// All the memory that a debugger can read and write.
    pub fn all_memory(&self) -> Ram {
        let add = |all: Ram, region| all.insert_region(Arc::clone(region));
        let all = self.pmem.iter().chain([&self.scratch]).try_fold(self.ram.clone(), add);
        all.expect("the layout keeps the regions apart")
    }

    /// Lets vCPUs reach the scratch memory.
    pub fn add_scratch(&self) -> Result<(), KvmError> {
        self.set_slot(SCRATCH_SLOT, &self.scratch, Some(0))
    }

    /// KVM does not see the host write to a page table, and drops its shadows only with their slot.
    pub fn drop_scratch_shadows(&self) -> Result<(), KvmError> {
        self.set_slot(SCRATCH_SLOT, &self.scratch, None).and_then(|()| self.add_scratch())
    }

    /// Gives KVM one of this VM's own regions with these flags, or with `None` takes it away.
    fn set_slot(&self, slot: u32, region: &Region, flags: Option<u32>) -> Result<(), KvmError> {
        let slot = kvm_userspace_memory_region {
            slot,
            flags: flags.unwrap_or(0),
            guest_phys_addr: region.start_addr().0,
            memory_size: flags.map_or(0, |_| region.len()),
            userspace_addr: region.as_ptr() as u64,
        };
        // SAFETY: the regions do not overlap, and `Vm` keeps them mapped for as long as the VM
        // can run. While it does, Rust code reaches them only through volatile accessors.
        unsafe { self.fd.set_user_memory_region(slot) }
            .map_err(KvmError::of("KVM_SET_USER_MEMORY_REGION"))
    }
}

fn map_scratch() -> Result<Region, String> {
    let size = usize::try_from(SCRATCH.end - SCRATCH.start).map_err(|it| it.to_string())?;
    Region::from_range(GuestAddress(SCRATCH.start), size, None).map_err(|it| it.to_string())
}

/// The mapping is shared, so each of the guest's stores is in the file at once.
fn map_pmem(path: &Path) -> io::Result<Region> {
    let file = File::options().read(true).write(true).open(path)?;
    let size = u32::try_from(file.metadata()?.len()).ok().filter(|&size| size <= PMEM_MAX);
    let size = size.ok_or(io::ErrorKind::FileTooLarge)? as usize;
    let file = Some(FileOffset::new(file, 0));
    Region::from_range(GuestAddress(PMEM_BASE.into()), size, file).map_err(io::Error::other)
}
