// SPDX-License-Identifier: MIT OR Apache-2.0

//! Decides which vCPUs may run. One that may not is *parked*: it is out of `KVM_RUN`, its last
//! instruction is complete, and any thread can use its descriptor.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

/// What a vCPU's thread is to do next.
pub enum Command {
    Run,
    Step,
    Exit,
}

/// Why a vCPU was parked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ParkReason {
    /// It was kicked, or the machine has stopped.
    Kicked,
    /// It stands before a breakpoint.
    Trapped,
    /// It ran one instruction.
    Stepped,
}

#[derive(Clone, Copy, Default)]
pub struct VcpuStatus {
    /// The thread is carrying out a [`Command`].
    pub is_running: bool,
    pub is_trapped: bool,
    pub wants_step: bool,
    pub park_reason: Option<ParkReason>,
    /// Where a step has left it, if it has not moved since.
    pub stepped_to: Option<u64>,
}

pub struct State {
    /// Counts the reasons for which no vCPU may run.
    pub pauses: u32,
    pub is_closing: bool,
    pub vcpus: Vec<VcpuStatus>,
}

pub struct RunControl {
    state: Mutex<State>,
    changed: Condvar,
    /// Lets a running thread see without the lock that it must park.
    kicks: Vec<AtomicBool>,
}

impl RunControl {
    pub fn paused(cpus: usize) -> Self {
        let state =
            State { pauses: 1, is_closing: false, vcpus: vec![VcpuStatus::default(); cpus] };
        let kicks = (0..cpus).map(|_| AtomicBool::new(false)).collect();
        Self { state: Mutex::new(state), changed: Condvar::new(), kicks }
    }

    /// Reads or changes the state, and lets every thread look at it again.
    pub fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let result = change(&mut self.state.lock());
        self.changed.notify_all();
        result
    }

    /// For a machine that has gone back to another time. Every vCPU is parked.
    pub fn forget_traps(&self) {
        self.state.lock().vcpus.fill(VcpuStatus::default());
    }

    pub fn status(&self, cpu: usize) -> VcpuStatus {
        self.state.lock().vcpus[cpu]
    }

    /// For a parked vCPU that the VMM itself has moved to `pc`. No thread needs to wake for that.
    pub fn note_step(&self, cpu: usize, pc: u64) {
        self.state.lock().vcpus[cpu].stepped_to = Some(pc);
    }

    /// Whether `cpu` is parked, and will stay so until it is resumed or released.
    pub fn is_held(&self, cpu: usize) -> bool {
        let state = self.state.lock();
        !state.vcpus[cpu].is_running && (state.pauses > 0 || state.vcpus[cpu].is_trapped)
    }

    /// Waits until `cpu` is parked, and says whether that came in time.
    pub fn await_parked(&self, cpu: usize, timeout: Duration) -> bool {
        let is_busy =
            |state: &mut State| state.vcpus[cpu].is_running || state.vcpus[cpu].wants_step;
        let mut state = self.state.lock();
        self.changed.wait_while_for(&mut state, is_busy, timeout);
        !is_busy(&mut state)
    }

    /// Asks `cpu` to park. If it is in `KVM_RUN`, it also needs a signal.
    pub fn kick(&self, cpu: usize) {
        self.kicks[cpu].store(true, Ordering::Release);
    }

    pub fn is_kicked(&self, cpu: usize) -> bool {
        self.kicks[cpu].load(Ordering::Acquire)
    }

    /// For the thread of `cpu`: waits for its next command.
    pub fn next_command(&self, cpu: usize, is_halted: impl Fn() -> bool) -> Command {
        let mut state = self.state.lock();
        let command = loop {
            let status = state.vcpus[cpu];
            if state.is_closing {
                return Command::Exit;
            } else if status.wants_step {
                break Command::Step;
            } else if state.pauses == 0 && !status.is_trapped && !is_halted() {
                break Command::Run;
            }
            self.changed.wait(&mut state);
        };
        self.kicks[cpu].store(false, Ordering::Release);
        state.vcpus[cpu] = VcpuStatus { is_running: true, wants_step: false, ..state.vcpus[cpu] };
        command
    }
}
