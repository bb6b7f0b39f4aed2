// SPDX-License-Identifier: MIT OR Apache-2.0

//! Decides which vCPUs may run. One that may not is *parked*: it is out of `KVM_RUN`, its last
//! instruction is complete, and any thread can use its descriptor.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

/// What a vCPU's thread is to do next.
pub enum Turn {
    Run,
    Step,
    Exit,
}

/// Why a vCPU came back from its turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Return {
    /// It was asked to, or the machine has stopped.
    Recalled,
    /// It stands before a breakpoint.
    Trapped,
    /// It ran one instruction.
    Stepped,
}

#[derive(Clone, Copy, Default)]
pub struct Seat {
    /// The thread is out on a turn.
    pub is_out: bool,
    pub is_trapped: bool,
    pub wants_step: bool,
    pub last_return: Option<Return>,
}

pub struct State {
    /// Counts the reasons for which no vCPU may run.
    pub pauses: u32,
    pub is_closing: bool,
    pub seats: Vec<Seat>,
}

pub struct Gate {
    state: Mutex<State>,
    changed: Condvar,
    /// Lets a running thread see without the lock that it is wanted back.
    recalls: Vec<AtomicBool>,
}

impl Gate {
    pub fn new(cpus: usize) -> Self {
        let state = State { pauses: 0, is_closing: false, seats: vec![Seat::default(); cpus] };
        let recalls = (0..cpus).map(|_| AtomicBool::new(false)).collect();
        Self { state: Mutex::new(state), changed: Condvar::new(), recalls }
    }

    /// Reads or changes the state, and lets every thread look at it again.
    pub fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let result = change(&mut self.state.lock());
        self.changed.notify_all();
        result
    }

    pub fn seat(&self, cpu: usize) -> Seat {
        self.state.lock().seats[cpu]
    }

    /// Whether `cpu` is parked, and needs leave to run again.
    pub fn is_held(&self, cpu: usize) -> bool {
        let state = self.state.lock();
        !state.seats[cpu].is_out && (state.pauses > 0 || state.seats[cpu].is_trapped)
    }

    /// Waits until `cpu` is parked, and says whether that came in time.
    pub fn await_parked(&self, cpu: usize, timeout: Duration) -> bool {
        let is_busy = |state: &mut State| state.seats[cpu].is_out || state.seats[cpu].wants_step;
        let mut state = self.state.lock();
        self.changed.wait_while_for(&mut state, is_busy, timeout);
        !is_busy(&mut state)
    }

    /// Asks `cpu` to end its turn. If it is in `KVM_RUN`, it also needs a signal.
    pub fn recall(&self, cpu: usize) {
        self.recalls[cpu].store(true, Ordering::Release);
    }

    pub fn is_recalled(&self, cpu: usize) -> bool {
        self.recalls[cpu].load(Ordering::Acquire)
    }

    /// For the thread of `cpu`: waits for its next turn.
    pub fn next_turn(&self, cpu: usize, is_halted: impl Fn() -> bool) -> Turn {
        let mut state = self.state.lock();
        let turn = loop {
            let seat = state.seats[cpu];
            if state.is_closing {
                return Turn::Exit;
            } else if seat.wants_step {
                break Turn::Step;
            } else if state.pauses == 0 && !seat.is_trapped && !is_halted() {
                break Turn::Run;
            }
            self.changed.wait(&mut state);
        };
        self.recalls[cpu].store(false, Ordering::Release);
        state.seats[cpu] = Seat { is_out: true, wants_step: false, ..state.seats[cpu] };
        turn
    }
}
