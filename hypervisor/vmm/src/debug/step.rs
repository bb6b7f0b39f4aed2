// SPDX-License-Identifier: MIT OR Apache-2.0

//! Runs one instruction of a vCPU.

use std::time::Duration;

use kvm_bindings::{
    KVM_GUESTDBG_BLOCKIRQ, KVM_GUESTDBG_ENABLE, KVM_GUESTDBG_SINGLESTEP, KVM_MP_STATE_HALTED,
    KVM_MP_STATE_RUNNABLE, kvm_guest_debug, kvm_mp_state,
};
use kvm_ioctls::VcpuFd;

use super::emulate::emulate;
use super::{DebugError, state};
use crate::KvmError;
use crate::cpu::gate::Return;
use crate::cpu::thread::VcpuThreads;
use crate::layout::PAGE_SIZE;

/// How long a vCPU that has lost its trap flag runs on.
const OVERRUN: Duration = Duration::from_millis(200);
/// On a busy host, that time may pass before the vCPU's thread has run at all.
const ATTEMPTS: usize = 50;
const INSTRUCTION_MAX: usize = 15;
const PUSHF: u8 = 0x9c;
const EFER_LMA: u64 = 1 << 10;
const CR4_LA57: u64 = 1 << 12;
const PRESENT: u64 = 1;
const LARGE: u64 = 1 << 7;
const FRAME: u64 = 0x000f_ffff_ffff_f000;

impl VcpuThreads {
    /// Says whether more than one instruction ran.
    pub(super) fn step(&self, cpu: usize) -> Result<bool, DebugError> {
        let breakpoints = &self.shared.breakpoints;
        let fd = self.stopped(cpu)?;
        if self.shared.board.is_halted() || !wake(&fd)? {
            return Err(DebugError::CannotRun(cpu));
        }
        let rip = fd.get_regs().map_err(KvmError::of("KVM_GET_REGS"))?.rip;
        let code = self.fetch(&fd, rip);
        if emulate(&fd, &code)? {
            return Ok(false);
        }
        let breakpoint = state::translate(&fd, rip).filter(|&address| breakpoints.is_at(address));
        drop(fd);

        let overran = match breakpoint {
            None => self.single_step(cpu, rip)?,
            // Another vCPU could slip past while the breakpoint is out.
            Some(address) => self.alone(|| {
                breakpoints.clear(address);
                let overran = self.single_step(cpu, rip);
                breakpoints.set(address).and(overran)
            })?,
        };
        if code.first() == Some(&PUSHF) && !overran {
            self.hide_pushed_trap_flag(&*self.stopped(cpu)?);
        }
        Ok(overran)
    }

    /// As many bytes of the instruction at `rip` as are mapped.
    fn fetch(&self, fd: &VcpuFd, rip: u64) -> Vec<u8> {
        let mut code = Vec::new();
        while code.len() < INSTRUCTION_MAX {
            let at = rip.wrapping_add(code.len() as u64);
            let in_page = usize::try_from(PAGE_SIZE - at % PAGE_SIZE).unwrap_or(usize::MAX);
            let mut bytes = vec![0; in_page.min(INSTRUCTION_MAX)];
            match self.translate(fd, at).map(|at| self.shared.breakpoints.read(at, &mut bytes)) {
                Some(Ok(())) => code.extend(bytes),
                _ => break,
            }
        }
        code
    }

    /// KVM translates as for a read by the kernel, which SMAP forbids on the pages of user space.
    fn translate(&self, fd: &VcpuFd, address: u64) -> Option<u64> {
        state::translate(fd, address).or_else(|| {
            let sregs = fd.get_sregs().ok().filter(|sregs| sregs.efer & EFER_LMA != 0)?;
            let levels = if sregs.cr4 & CR4_LA57 == 0 { 4 } else { 5 };
            let mut entry = sregs.cr3;
            for level in (0..levels).rev() {
                let (span, mut bytes) = (PAGE_SIZE << (9 * level), [0; 8]);
                let place = entry & FRAME | (address / span % 512 * 8);
                self.shared.breakpoints.read(place, &mut bytes).ok()?;
                entry = Some(u64::from_le_bytes(bytes)).filter(|entry| entry & PRESENT != 0)?;
                if level == 0 || entry & LARGE != 0 {
                    return Some(entry & FRAME & !(span - 1) | (address % span));
                }
            }
            None
        })
    }

    fn single_step(&self, cpu: usize, rip: u64) -> Result<bool, DebugError> {
        let gate = &self.shared.gate;
        for _ in 0..ATTEMPTS {
            let control = KVM_GUESTDBG_ENABLE | KVM_GUESTDBG_SINGLESTEP | KVM_GUESTDBG_BLOCKIRQ;
            set_debug(&*self.stopped(cpu)?, control)?;
            gate.update(|state| state.seats[cpu].wants_step = true);
            if !gate.await_parked(cpu, OVERRUN) {
                self.recall(cpu);
            }
            let fd = self.stopped(cpu)?;
            set_debug(&fd, 0)?;
            match gate.seat(cpu).last_return {
                Some(Return::Stepped) => return Ok(false),
                Some(Return::Recalled) if fd.get_regs().is_ok_and(|regs| regs.rip == rip) => {}
                _ => return Ok(true),
            }
        }
        Err(DebugError::CannotRun(cpu))
    }

    /// A later `popf` would otherwise make the guest single-step itself.
    fn hide_pushed_trap_flag(&self, fd: &VcpuFd) {
        let memory = &self.shared.breakpoints;
        let place =
            fd.get_regs().ok().and_then(|regs| self.translate(fd, regs.rsp.wrapping_add(1)));
        let mut bits_8_to_15 = [0];
        if let Some(place) = place.filter(|&place| memory.read(place, &mut bits_8_to_15).is_ok()) {
            let _ = memory.write(place, &[bits_8_to_15[0] & !1]);
        }
    }
}

fn set_debug(fd: &VcpuFd, control: u32) -> Result<(), KvmError> {
    let debug = kvm_guest_debug { control, ..Default::default() };
    fd.set_guest_debug(&debug).map_err(KvmError::of("KVM_SET_GUEST_DEBUG"))
}

/// Ends a `hlt`, and says whether the vCPU can run.
fn wake(fd: &VcpuFd) -> Result<bool, KvmError> {
    match fd.get_mp_state().map_err(KvmError::of("KVM_GET_MP_STATE"))?.mp_state {
        KVM_MP_STATE_HALTED => {
            let runnable = kvm_mp_state { mp_state: KVM_MP_STATE_RUNNABLE };
            fd.set_mp_state(runnable).map(|()| true).map_err(KvmError::of("KVM_SET_MP_STATE"))
        }
        state => Ok(state == KVM_MP_STATE_RUNNABLE),
    }
}
