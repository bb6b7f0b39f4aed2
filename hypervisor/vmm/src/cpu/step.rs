// SPDX-License-Identifier: MIT OR Apache-2.0

//! Runs one instruction of a vCPU.

use std::time::Duration;

use kvm_bindings::{KVM_MP_STATE_HALTED, KVM_MP_STATE_RUNNABLE, kvm_mp_state};
use kvm_ioctls::VcpuFd;

use super::run_control::ParkReason;
use super::thread::VcpuThreads;
use crate::arch::{self, debug_control, set_debug};
use crate::{DebugError, KvmError};

/// How long a vCPU that has lost its trap flag runs on.
const OVERRUN: Duration = Duration::from_millis(200);
/// On a busy host, that time may pass before the vCPU's thread has run at all.
const ATTEMPTS: usize = 50;

impl VcpuThreads {
    /// Says whether more than one instruction ran.
    pub fn step(&self, cpu: usize) -> Result<bool, DebugError> {
        let breakpoints = &self.shared.breakpoints;
        let fd = self.stopped(cpu)?;
        if self.shared.board.is_halted() || !wake(&fd)? {
            return Err(DebugError::CannotRun(cpu));
        }
        let pc = arch::program_counter(&fd)?;
        let code = arch::fetch(&fd, breakpoints, pc);
        if arch::emulate(&fd, &code)? {
            self.shared.run_control.note_step(cpu, arch::program_counter(&fd)?);
            return Ok(false);
        }
        let owners = arch::translate(&fd, pc).map(|it| breakpoints.owners(it)).unwrap_or_default();
        let control = debug_control(arch::may_be_interrupted(&fd)?);
        drop(fd);

        let overran = match owners.is_empty() {
            true => self.single_step(cpu, pc, control)?,
            // Another vCPU could slip past while the breakpoint is out.
            false => self.while_paused(|| {
                owners.iter().for_each(|&address| breakpoints.clear(address));
                let overran = self.single_step(cpu, pc, control);
                owners.iter().try_for_each(|&address| breakpoints.set(address)).and(overran)
            })?,
        };
        if !overran {
            arch::finish_step(&*self.stopped(cpu)?, breakpoints, &code);
        }
        Ok(overran)
    }

    /// Takes a stopped vCPU past the breakpoint that it stands on, if it does, and past its patch.
    pub fn pass_breakpoint(&self, cpu: usize) -> Result<(), DebugError> {
        let breakpoints = &self.shared.breakpoints;
        let place = || {
            let fd = self.stopped(cpu)?;
            Ok::<_, DebugError>(arch::translate(&fd, arch::program_counter(&fd)?))
        };
        let mut now = place()?;
        if let Some(address) = now.filter(|&it| breakpoints.is_at(it)) {
            let is_patched = !breakpoints.owners(address).is_empty();
            if self.step(cpu)? || is_patched {
                return Ok(());
            }
            now = place()?;
        }
        if now.is_some_and(|it| !breakpoints.owners(it).is_empty() && !breakpoints.is_at(it)) {
            self.step(cpu)?;
        }
        Ok(())
    }

    /// Lets a stopped vCPU run until it parks again, or for `time`.
    pub fn run_alone(&self, cpu: usize, time: Duration) -> Option<ParkReason> {
        let run_control = &self.shared.run_control;
        run_control.update(|state| state.vcpus[cpu].wants_step = true);
        if !run_control.await_parked(cpu, time) {
            self.kick(cpu);
        }
        run_control.status(cpu).park_reason
    }

    fn single_step(&self, cpu: usize, pc: u64, control: u32) -> Result<bool, DebugError> {
        for _ in 0..ATTEMPTS {
            set_debug(&*self.stopped(cpu)?, control)?;
            let reason = self.run_alone(cpu, OVERRUN);
            let fd = self.stopped(cpu)?;
            set_debug(&fd, 0)?;
            match reason {
                Some(ParkReason::Stepped) => return Ok(false),
                Some(ParkReason::Kicked)
                    if arch::program_counter(&fd).is_ok_and(|now| now == pc) => {}
                _ => return Ok(true),
            }
        }
        Err(DebugError::CannotRun(cpu))
    }
}

/// Ends a `hlt`, and says whether the vCPU can run.
pub fn wake(fd: &VcpuFd) -> Result<bool, KvmError> {
    match fd.get_mp_state().map_err(KvmError::of("KVM_GET_MP_STATE"))?.mp_state {
        KVM_MP_STATE_HALTED => {
            let runnable = kvm_mp_state { mp_state: KVM_MP_STATE_RUNNABLE };
            fd.set_mp_state(runnable).map(|()| true).map_err(KvmError::of("KVM_SET_MP_STATE"))
        }
        state => Ok(state == KVM_MP_STATE_RUNNABLE),
    }
}
