// SPDX-License-Identifier: MIT OR Apache-2.0

//! One VM with one vCPU, in long mode at ring 3.
//!
//! The general registers travel in `kvm_run`, so a call is a single `KVM_RUN`. The segment registers
//! are slow for KVM to report, so the host does not look at them after a call: a stub resets them.

mod fault;
mod host;
mod layout;
mod memory;
mod page;
mod snapshot;
pub mod stubs;
mod system;
mod watchdog;

use std::ops::Range;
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
pub use watchdog::{Alarm, spawn};

use self::host::Host;
use crate::address::{PAGE, SYSTEM};
use crate::heap::Heap;
use crate::{Error, Result};

const MAIN_SLOT: u32 = 0;
const SYSTEM_SLOT: u32 = 1;
/// Three pages that KVM wants for itself on Intel.
const KVM_TSS: usize = 0xfffb_d000;
const HWCAP2_FSGSBASE: u64 = 1 << 1;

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
    /// The call has to be started again. A guest that claims so only repeats its own call.
    WrongMode,
    /// It wrote to the port elsewhere, and must not go on from there.
    Port,
}

/// What [`Vm::probe`] and start-up have found out about the vCPU, or set in it.
#[derive(Clone, Copy, Default)]
pub struct Cpu {
    has_keys: bool,
    has_fsgsbase: bool,
    /// Whether `syscall` stays in ring 3.
    stays_in_ring_3: bool,
    pub thread_pointer: u64,
}

/// All that a new VM gets but its memory.
pub struct Template {
    pub layout: Arc<Layout>,
    pub system: Vec<u8>,
    pub heap: Arc<Heap>,
    /// Parts of memory that are known to hold zeros.
    pub holes: Arc<[Range<usize>]>,
    pub cpu: Cpu,
    pub has_clock: bool,
}

/// The fields drop in this order, so that memory outlives the vCPU.
pub struct Vm {
    vcpu: VcpuFd,
    pub alarm: Arc<Alarm>,
    pub memory: Memory,
    system: MmapMut,
    /// What each call starts with.
    sregs: kvm_sregs,
    pub cpu: Cpu,
    pub heap: Heap,
    first_heap: Arc<Heap>,
    /// The address and length of each buffer that the host has put on the heap.
    buffers: Vec<(u64, u64)>,
    /// Whether the monotonic clocks need no grant.
    pub has_clock: bool,
    /// Whether it may hold state that no reset reaches, such as half an instruction.
    pub is_poisoned: bool,
    /// Whether it has started since the last reset, and not returned.
    is_mid_call: bool,
    /// Whether it is known to be in ring 3.
    has_returned: bool,
}

impl Vm {
    pub fn new(map: MmapMut, template: &Template) -> Result<Self> {
        let (host, pages) = (Host::get()?, &template.system);
        let mut system = MmapMut::map_anon(pages.len()).map_err(Error::host("map page tables"))?;
        system.copy_from_slice(pages);
        let vm = create(host, &map, &system).map_err(Error::host("create a VM"))?;
        let (vcpu, sregs) = create_vcpu(host, &vm, template.cpu.thread_pointer)
            .map_err(Error::host("create a vCPU"))?;
        Ok(Self {
            memory: Memory::new(map, template.layout.clone(), template.holes.clone(), &vcpu)?,
            vcpu,
            alarm: Alarm::new(vm)?,
            system,
            sregs,
            cpu: template.cpu,
            heap: Heap::clone(&template.heap),
            first_heap: template.heap.clone(),
            buffers: Vec::new(),
            has_clock: template.has_clock,
            is_poisoned: false,
            is_mid_call: false,
            has_returned: true,
        })
    }

    /// Finds out how the host's KVM treats the vCPU. No untrusted code may have run yet.
    pub fn probe(&mut self) -> Result<()> {
        self.start(kvm_regs { rip: stubs::PROBE, ..Default::default() });
        self.run()?;
        self.cpu.has_keys = self.regs().rdi != 0;
        self.cpu.stays_in_ring_3 = self.segments()?.cs.selector == stubs::USER_CS;
        // PVM hides the feature, but its guests run with the host's CR4.
        // SAFETY: it only reads the auxiliary vector.
        let is_on_in_host = unsafe { libc::getauxval(libc::AT_HWCAP2) } & HWCAP2_FSGSBASE != 0;
        self.cpu.has_fsgsbase =
            Host::get()?.has_fsgsbase || self.cpu.stays_in_ring_3 && is_on_in_host;
        Ok(())
    }

    #[inline]
    pub fn regs(&mut self) -> &mut kvm_regs {
        &mut self.vcpu.sync_regs_mut().regs
    }

    fn segments(&self) -> Result<kvm_sregs> {
        self.vcpu.get_sregs().map_err(Error::host("read a vCPU's registers"))
    }

    fn set_segments(&mut self, sregs: kvm_sregs) {
        self.vcpu.sync_regs_mut().sregs = sregs;
        self.vcpu.set_sync_dirty_reg(SyncReg::SystemRegister);
    }

    /// Sets the FS base, for now and for every later call.
    pub fn set_thread_pointer(&mut self, address: u64) -> Result<()> {
        (self.cpu.thread_pointer, self.sregs.fs.base) = (address, address);
        let now = self.segments()?;
        self.set_segments(kvm_sregs { cs: now.cs, ss: now.ss, ..self.sregs });
        Ok(())
    }

    #[inline]
    pub fn is_mid_call(&self) -> bool {
        self.is_mid_call
    }

    /// The registers with which a call has left ring 3 without returning, and whether `rip` has
    /// passed the instruction by which it left.
    pub fn user_registers(&mut self) -> Option<(kvm_regs, bool)> {
        let regs = *self.regs();
        self.is_mid_call.then(|| match system::interrupted(&self.system, regs.rip) {
            Some([rip, rsp]) => (kvm_regs { rip, rsp, ..regs }, false),
            None if (stubs::SYSCALL..stubs::JUMP).contains(&regs.rip) => {
                (kvm_regs { rip: regs.rcx, ..regs }, true)
            }
            None => (regs, false),
        })
    }

    /// Makes room on the heap for an argument.
    pub fn map_buffer(&mut self, length: u64) -> Result<u64> {
        self.heap.map(length).inspect(|&address| self.buffers.push((address, length)))
    }

    /// Frees all such room without a reset.
    pub fn unmap_buffers(&mut self) {
        for (address, length) in self.buffers.drain(..) {
            self.memory.clear(&self.heap.unmap(address, length));
        }
    }

    /// Makes the present floating-point modes those of every later call. A constructor may have set
    /// them, as that of `-ffast-math` does.
    pub fn keep_floating_point_modes(&mut self) -> Result<()> {
        let xsave = self.vcpu.get_xsave().map_err(Error::host("read a vCPU's registers"))?;
        stubs::keep_modes(self.memory.stubs_mut(), &xsave.region);
        Ok(())
    }

    /// Makes the next run start at ring 3 with `regs`.
    #[inline(always)]
    pub fn start(&mut self, regs: kvm_regs) {
        if !std::mem::take(&mut self.has_returned) || !self.cpu.has_fsgsbase {
            self.set_segments(self.sregs);
        }
        self.is_mid_call = true;
        *self.regs() = kvm_regs { rflags: FLAGS_FIXED, ..regs };
        self.vcpu.set_sync_dirty_reg(SyncReg::Register);
    }

    /// Makes the next run call `function`, with no register left from before.
    #[inline(always)]
    pub fn start_call(&mut self, function: u64, rsp: u64, args: [u64; 6]) {
        let [rdi, rsi, r12, r13, r8, r9] = args;
        let (rip, rbx, r11) = (stubs::ENTER, self.cpu.has_keys.into(), function);
        let (r14, r15) = (self.cpu.thread_pointer, self.cpu.has_fsgsbase.into());
        let rest = kvm_regs::default();
        self.start(kvm_regs { rip, rsp, rbx, r11, r14, r15, rdi, rsi, r12, r13, r8, r9, ..rest });
    }

    /// Makes the next run return `result` from the system call.
    pub fn answer(&mut self, result: i64) {
        let regs = &mut self.vcpu.sync_regs_mut().regs;
        regs.rax = result.cast_unsigned();
        if self.cpu.stays_in_ring_3 {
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

    #[inline(always)]
    pub fn run(&mut self) -> Result<Stop> {
        let was_poisoned = std::mem::replace(&mut self.is_poisoned, true);
        let stop = loop {
            match self.vcpu.run() {
                Ok(VcpuExit::IoOut(port, _)) => match u8::try_from(port) {
                    Ok(vector @ ..system::VECTORS) => return Err(self.explain(vector)),
                    _ if self.stopped_at(stubs::RETURNED) => {
                        (self.is_mid_call, self.has_returned) = (false, true);
                        break Stop::Returned;
                    }
                    _ if self.stopped_at(stubs::SYSCALL) => break Stop::SystemCall,
                    _ if self.stopped_at(stubs::WRONG_MODE) => break Stop::WrongMode,
                    _ => return Ok(Stop::Port),
                },
                Ok(VcpuExit::IoIn(..)) => return Ok(Stop::Port),
                Ok(VcpuExit::Unsupported(KVM_EXIT_DIRTY_RING_FULL)) => self.drain_ring()?,
                Ok(exit) => return Err(Error::Stopped(format!("{exit:?}"))),
                Err(error) if error.errno() == libc::EINTR => {}
                Err(error) => return Err(Error::host("run a VM")(error)),
            }
        };
        self.is_poisoned = was_poisoned || self.regs().rflags & FLAGS_TRAP != 0;
        Ok(stop)
    }

    #[cold]
    fn drain_ring(&mut self) -> Result<()> {
        self.memory.drain_ring(&self.alarm.vm).and_then(|()| self.check_reserve())
    }

    pub fn check_reserve(&self) -> Result<()> {
        if self.memory.has_outgrown_heap() { Err(self.heap.no_room(PAGE)) } else { Ok(()) }
    }

    #[cold]
    fn explain(&mut self, vector: u8) -> Error {
        let regs = self.user_registers().unwrap_or_default().0;
        let explain = |sregs: kvm_sregs| fault::explain(vector, &regs, sregs.cr2, &self.memory);
        self.segments().map_or_else(|error| error, explain)
    }

    /// Ends the work for which the alarm was armed with `limit`, and says if that has stopped it.
    #[inline(always)]
    pub fn disarm<T>(&mut self, limit: Duration, result: Result<T>) -> Result<T> {
        let expired = self.alarm.disarm();
        self.is_poisoned |= expired;
        match result {
            Err(Error::Cancelled) => Err(Error::Cancelled),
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
    #[inline(always)]
    pub fn reset(&mut self, snapshot: &SnapshotMemory) -> Result<()> {
        self.is_mid_call = false;
        self.buffers.clear();
        self.heap.restore(&self.first_heap);
        self.memory.restore(snapshot, &self.alarm.vm)
    }

    /// After a reset, gives its own pages back to the system.
    pub fn release_memory(&mut self) -> Result<()> {
        self.memory.release(&self.alarm.vm)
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

fn create_vcpu(
    host: &Host,
    vm: &VmFd,
    thread_pointer: u64,
) -> Result<(VcpuFd, kvm_sregs), kvm_ioctls::Error> {
    let invalid = kvm_ioctls::Error::new(libc::EINVAL);
    let mut vcpu = vm.create_vcpu(0)?;
    vcpu.set_cpuid2(&host.cpuid)?;
    let mut sregs = vcpu.get_sregs()?;
    system::enter_ring_3(&mut sregs, host);
    sregs.fs.base = thread_pointer;
    vcpu.set_sregs(&sregs)?;
    let mut xcrs = kvm_xcrs { nr_xcrs: 1, ..Default::default() };
    xcrs.xcrs[0].value = host.xcr0;
    vcpu.set_xcrs(&xcrs)?;
    let msrs = system::MSRS.map(|(index, data)| kvm_msr_entry { index, data, reserved: 0 });
    if vcpu.set_msrs(&Msrs::from_entries(&msrs).or(Err(invalid))?)? != msrs.len() {
        return Err(invalid);
    }
    vcpu.set_sync_valid_reg(SyncReg::Register);
    Ok((vcpu, sregs))
}
