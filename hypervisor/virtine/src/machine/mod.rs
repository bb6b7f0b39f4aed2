// SPDX-License-Identifier: MIT OR Apache-2.0

//! One VM with one vCPU, in long mode at ring 3.
//!
//! Registers travel in `kvm_run`, so a call is a single `KVM_RUN`.

mod fault;
mod host;
mod layout;
mod memory;
mod snapshot;
pub mod stubs;
mod system;
mod watchdog;

use std::sync::Arc;
use std::time::Duration;

pub use host::check_host;
use kvm_bindings::{
    KVM_CAP_DIRTY_LOG_RING, KVM_EXIT_DIRTY_RING_FULL, KVM_MEM_LOG_DIRTY_PAGES, Msrs,
    kvm_enable_cap, kvm_msr_entry, kvm_regs, kvm_sregs, kvm_userspace_memory_region, kvm_xcrs,
};
use kvm_ioctls::{SyncReg, VcpuExit, VcpuFd, VmFd};
pub use layout::Layout;
use memmap2::MmapMut;
pub use memory::Memory;
pub use snapshot::SnapshotMemory;
pub use system::build as system_pages;
pub use watchdog::spawn;

use self::host::Host;
use self::watchdog::Alarm;
use crate::address::SYSTEM;
use crate::heap::Heap;
use crate::{Error, Result};

const MAIN_SLOT: u32 = 0;
const SYSTEM_SLOT: u32 = 1;
/// Three pages that KVM wants for itself on Intel.
const KVM_TSS: usize = 0xfffb_d000;

/// The reserved bit, and IF as in any process. No interrupt ever comes, but while IF is clear Bochs holds
/// back the host's too, and with them the time limit.
const FLAGS_FIXED: u64 = 1 << 1 | 1 << 9;
const FLAGS_TRAP: u64 = 1 << 8;
/// The arithmetic flags, and the direction.
const FLAGS_USER: u64 = 0xcd5;

/// Why the guest came back in good order.
pub enum Stop {
    Returned,
    SystemCall,
    /// It wrote to the port elsewhere, and must not go on from there.
    Port,
}

/// The fields drop in this order, so that memory outlives the vCPU.
pub struct Vm {
    vcpu: VcpuFd,
    alarm: Arc<Alarm>,
    pub memory: Memory,
    system: MmapMut,
    /// What each call starts with.
    sregs: kvm_sregs,
    pub heap: Heap,
    pub first_heap: Arc<Heap>,
    /// Whether it may hold state that no reset reaches, such as half an instruction.
    pub poisoned: bool,
    /// Whether the last request that the runtime answered in this call was `gettid`.
    pub follows_gettid: bool,
}

impl Vm {
    pub fn new(map: MmapMut, layout: Arc<Layout>, pages: &[u8], heap: Arc<Heap>) -> Result<Self> {
        let host = Host::get()?;
        let mut system = MmapMut::map_anon(pages.len()).map_err(Error::host("map page tables"))?;
        system.copy_from_slice(pages);
        let vm = create(host, &map, &system).map_err(Error::host("create a VM"))?;
        let (vcpu, sregs) = create_vcpu(host, &vm).map_err(Error::host("create a vCPU"))?;
        let memory = Memory::new(map, layout, &vcpu)?;
        let (alarm, first_heap, heap) = (Alarm::new(vm)?, heap.clone(), Heap::clone(&heap));
        let (poisoned, follows_gettid) = (false, false);
        Ok(Self { vcpu, alarm, memory, system, sregs, heap, first_heap, poisoned, follows_gettid })
    }

    #[inline]
    pub fn regs(&mut self) -> &mut kvm_regs {
        &mut self.vcpu.sync_regs_mut().regs
    }

    pub fn thread_pointer(&self) -> u64 {
        self.sregs.fs.base
    }

    /// Sets the FS base, for now and for every later call.
    pub fn set_thread_pointer(&mut self, address: u64) {
        self.sregs.fs.base = address;
        let now = &mut self.vcpu.sync_regs_mut().sregs;
        *now = kvm_sregs { cs: now.cs, ss: now.ss, ..self.sregs };
        self.vcpu.set_sync_dirty_reg(SyncReg::SystemRegister);
    }

    /// Makes the present floating-point modes those of every later call. A constructor may have set
    /// them, as that of `-ffast-math` does.
    pub fn keep_floating_point_modes(&mut self) -> Result<()> {
        let xsave = self.vcpu.get_xsave().map_err(Error::host("read a vCPU's registers"))?;
        stubs::keep_modes(self.memory.stubs_mut(), &xsave.region);
        Ok(())
    }

    /// Makes the next run start at ring 3 with `regs`, and no segment left from before.
    #[inline]
    pub fn start(&mut self, regs: kvm_regs) {
        let visible =
            |s: &kvm_sregs| [s.cs, s.ss, s.ds, s.es, s.fs, s.gs].map(|s| (s.selector, s.base));
        self.follows_gettid = false;
        let state = self.vcpu.sync_regs_mut();
        state.regs = kvm_regs { rflags: FLAGS_FIXED, ..regs };
        if visible(&state.sregs) != visible(&self.sregs) {
            state.sregs = self.sregs;
            self.vcpu.set_sync_dirty_reg(SyncReg::SystemRegister);
        }
        self.vcpu.set_sync_dirty_reg(SyncReg::Register);
    }

    /// Makes the next run return `result` from the system call.
    pub fn answer(&mut self, result: i64) {
        let state = self.vcpu.sync_regs_mut();
        let regs = &mut state.regs;
        regs.rax = result.cast_unsigned();
        if state.sregs.cs.selector == system::USER_CS {
            // The guest may have jumped to the stub, so these two are not to be trusted.
            regs.rip = regs.rcx.min(SYSTEM);
            regs.rflags = regs.r11 & FLAGS_USER | FLAGS_FIXED;
        } else {
            regs.rip = stubs::SYSRET;
        }
        self.vcpu.set_sync_dirty_reg(SyncReg::Register);
    }

    /// Whether the guest stopped on the `out` at `address`. KVM steps over it before the exit if
    /// it emulates it, and else after.
    #[inline]
    pub fn stopped_at(&mut self, address: u64) -> bool {
        [address, address + stubs::OUT.len() as u64].contains(&self.regs().rip)
    }

    #[inline]
    pub fn run(&mut self) -> Result<Stop> {
        let was_poisoned = std::mem::replace(&mut self.poisoned, true);
        let port = loop {
            match self.vcpu.run() {
                Ok(VcpuExit::IoOut(port, _)) => break port,
                Ok(VcpuExit::IoIn(..)) => return Ok(Stop::Port),
                Ok(VcpuExit::Unsupported(KVM_EXIT_DIRTY_RING_FULL)) => {
                    self.memory.drain_ring(&self.alarm.vm)?;
                }
                Ok(exit) => return Err(Error::Stopped(format!("{exit:?}"))),
                Err(error) if error.errno() == libc::EINTR => {}
                Err(error) => return Err(Error::host("run a VM")(error)),
            }
        };
        if let Ok(vector @ ..system::VECTORS) = u8::try_from(port) {
            let state = self.vcpu.sync_regs_mut();
            return Err(fault::explain(vector, state, &self.memory, &self.system));
        }
        let stop = match () {
            () if self.stopped_at(stubs::RETURNED) => Stop::Returned,
            () if self.stopped_at(stubs::SYSCALL) => Stop::SystemCall,
            () => return Ok(Stop::Port),
        };
        self.poisoned = was_poisoned || self.regs().rflags & FLAGS_TRAP != 0;
        Ok(stop)
    }

    /// Does `work`, and stops the guest if that takes longer than `limit`.
    #[inline]
    pub fn within<T>(
        &mut self,
        limit: Duration,
        work: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        self.alarm.arm(limit);
        let result = work(self);
        let expired = self.alarm.disarm();
        self.poisoned |= expired;
        match result {
            // A wait for a descriptor may give up before the alarm rings.
            Err(error) if expired || matches!(error, Error::TimedOut(Duration::ZERO)) => {
                Err(Error::TimedOut(limit))
            }
            result => result,
        }
    }

    pub fn time_left(&self) -> Duration {
        self.alarm.time_left()
    }

    /// Puts memory back to `snapshot`. Registers are put back as the next call starts.
    #[inline]
    pub fn reset(&mut self, snapshot: &SnapshotMemory) -> Result<()> {
        self.heap.restore(&self.first_heap);
        self.memory.restore(snapshot, &self.alarm.vm)
    }
}

fn create(host: &Host, main: &MmapMut, system: &MmapMut) -> Result<VmFd, kvm_ioctls::Error> {
    let vm = loop {
        match host.kvm.create_vm() {
            Err(error) if error.errno() == libc::EINTR => {}
            result => break result?,
        }
    };
    let args = [memory::RING_BYTES as u64, 0, 0, 0];
    vm.enable_cap(&kvm_enable_cap { cap: KVM_CAP_DIRTY_LOG_RING, args, ..Default::default() })?;
    vm.set_tss_address(KVM_TSS)?;
    for (slot, flags, guest_phys_addr, map) in
        [(MAIN_SLOT, KVM_MEM_LOG_DIRTY_PAGES, 0, main), (SYSTEM_SLOT, 0, SYSTEM, system)]
    {
        let (memory_size, userspace_addr) = (map.len() as u64, map.as_ptr().addr() as u64);
        let region = kvm_userspace_memory_region {
            slot,
            flags,
            guest_phys_addr,
            memory_size,
            userspace_addr,
        };
        // SAFETY: the `Vm` owns both mappings, and the guest runs only while it is borrowed
        // mutably.
        unsafe { vm.set_user_memory_region(region) }?;
    }
    Ok(vm)
}

fn create_vcpu(host: &Host, vm: &VmFd) -> Result<(VcpuFd, kvm_sregs), kvm_ioctls::Error> {
    let invalid = kvm_ioctls::Error::new(libc::EINVAL);
    let mut vcpu = vm.create_vcpu(0)?;
    vcpu.set_cpuid2(&host.cpuid)?;
    let mut sregs = vcpu.get_sregs()?;
    system::enter_ring_3(&mut sregs, host);
    vcpu.set_sregs(&sregs)?;
    let mut xcrs = kvm_xcrs { nr_xcrs: 1, ..Default::default() };
    xcrs.xcrs[0].value = host.xcr0;
    vcpu.set_xcrs(&xcrs)?;
    let msrs = system::MSRS.map(|(index, data)| kvm_msr_entry { index, data, reserved: 0 });
    if vcpu.set_msrs(&Msrs::from_entries(&msrs).or(Err(invalid))?)? != msrs.len() {
        return Err(invalid);
    }
    vcpu.sync_regs_mut().sregs = sregs;
    vcpu.set_sync_valid_reg(SyncReg::Register);
    vcpu.set_sync_valid_reg(SyncReg::SystemRegister);
    Ok((vcpu, sregs))
}
