// SPDX-License-Identifier: MIT OR Apache-2.0

//! Runs one vCPU by itself, and lends vCPUs to the host.

use std::time::{Duration, Instant};

use fclab_arch::solo::{Pace, RecordedStep, Recording, Solo, SoloEnd, Watch};

use super::recorder::Recorder;
use super::run_control::ParkReason;
use super::step::wake;
use super::thread::VcpuThreads;
use crate::DebugError;
use crate::arch::{self, Loan};

/// The longest run. The VMM serves nothing else meanwhile.
const TIME_MAX: Duration = Duration::from_secs(5);

impl VcpuThreads {
    pub fn solo(&self, Solo { cpu, writes, start, pace }: Solo) -> Result<Recording, DebugError> {
        let fd = self.stopped(cpu)?;
        if self.shared.board.is_halted() || !wake(&fd)? {
            return Err(DebugError::CannotRun(cpu));
        }
        writes.iter().try_for_each(|(at, bytes)| self.shared.breakpoints.write(*at, bytes))?;
        start.iter().try_for_each(|registers| arch::write_state(&fd, registers))?;
        drop(fd);
        let (steps, end) = match pace {
            Pace::Steps(watch) => self.record(cpu, watch)?,
            Pace::Free(time) => (Vec::new(), self.run_freely(cpu, time.min(TIME_MAX))),
        };
        Ok(Recording { steps, end, registers: arch::read_state(&*self.stopped(cpu)?)? })
    }

    fn run_freely(&self, cpu: usize, time: Duration) -> SoloEnd {
        let deadline = Instant::now() + time;
        loop {
            match self.run_alone(cpu, deadline.saturating_duration_since(Instant::now())) {
                Some(ParkReason::Trapped) => return SoloEnd::Trapped,
                // A write to a device ends a run as a step would.
                Some(ParkReason::Stepped) if Instant::now() < deadline => {}
                _ => return SoloEnd::Limit,
            }
        }
    }

    /// Runs a vCPU until it is out of any guest of the guest's, whose state a loan would replace.
    fn leave_nested_guest(&self, cpu: usize) -> Result<(), DebugError> {
        let deadline = Instant::now() + TIME_MAX;
        while arch::is_in_nested_guest(&*self.stopped(cpu)?) {
            if Instant::now() > deadline {
                return Err(DebugError::InNestedGuest(cpu));
            }
            self.run_alone(cpu, Duration::from_micros(200));
        }
        Ok(())
    }

    fn record(&self, cpu: usize, watch: Watch) -> Result<(Vec<RecordedStep>, SoloEnd), DebugError> {
        let mut recorder = Recorder::new(watch);
        let fd = self.stopped(cpu)?;
        let (rip, _, general) = arch::read_general(&fd)?;
        let is_held = arch::translate(&fd, rip).is_some_and(|it| self.shared.breakpoints.is_at(it));
        drop(fd);
        if is_held {
            recorder.steps.push(RecordedStep { rip, general, words: Vec::new() });
            if self.step(cpu)? {
                return Ok((recorder.steps, SoloEnd::Trapped));
            }
        }
        *self.shared.recorders[cpu].lock() = Some(recorder);
        self.run_alone(cpu, TIME_MAX);
        let recorder =
            self.shared.recorders[cpu].lock().take().ok_or(DebugError::CannotRun(cpu))?;
        Ok((recorder.steps, recorder.end?))
    }

    /// Takes a stopped vCPU from the guest, unless that is done already, and starts it afresh.
    pub fn lend(&self, cpu: usize, root: u64) -> Result<(), DebugError> {
        self.leave_nested_guest(cpu)?;
        let (shared, fd) = (&self.shared, self.stopped(cpu)?);
        shared.vm.add_scratch()?;
        if shared.model.may_shadow([&*fd].into_iter())? {
            shared.vm.drop_scratch_shadows()?;
        }
        let mut place = shared.loans[cpu].lock();
        let loan = match place.take() {
            Some(loan) => loan,
            None => Loan::take(&fd)?,
        };
        Ok(place.insert(loan).enter(&fd, root)?)
    }

    pub fn give_back(&self, cpu: usize) -> Result<(), DebugError> {
        Ok(self.shared.end_loan(cpu, &*self.stopped(cpu)?)?)
    }
}
