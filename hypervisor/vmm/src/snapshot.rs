// SPDX-License-Identifier: MIT OR Apache-2.0

//! Saves a machine's state, restores it, and resets the machine to a checkpoint.

use std::iter::zip;

use kvm_ioctls::VcpuFd;
use parking_lot::MutexGuard;
use serde::{Deserialize, Serialize};

use crate::arch::{Cpuid, Platform, VcpuState};
use crate::cpu::thread::VcpuThreads;
use crate::devices::BoardState;
use crate::memory::Journal;
use crate::persist::same_count;
use crate::{DebugError, SnapshotError};

/// All of a machine but its configuration and its memory.
#[derive(Serialize, Deserialize)]
pub struct MachineState {
    pub cpuid: Cpuid,
    platform: Platform,
    vcpus: Vec<VcpuState>,
    board: BoardState,
}

pub struct Checkpoint {
    state: MachineState,
    journal: Journal,
}

impl VcpuThreads {
    fn all_stopped(&self) -> Result<Vec<MutexGuard<'_, VcpuFd>>, DebugError> {
        (0..self.shared.vcpus.len()).map(|cpu| self.stopped(cpu)).collect()
    }

    pub fn save(&self) -> Result<MachineState, DebugError> {
        let (shared, fds) = (&self.shared, self.all_stopped()?);
        if shared.loans.iter().any(|loan| loan.lock().is_some()) {
            return Err(SnapshotError::Lent.into());
        }
        let board = shared.board.save()?;
        let vcpus = fds.iter().map(|fd| VcpuState::save(fd, &shared.model));
        Ok(MachineState {
            vcpus: vcpus.collect::<Result<_, _>>()?,
            platform: Platform::save(&shared.vm.fd, &fds[0])?,
            cpuid: shared.model.cpuid.clone(),
            board,
        })
    }

    /// RAM is as `state` expects it.
    pub fn restore(&self, state: &MachineState) -> Result<(), DebugError> {
        let (shared, fds) = (&self.shared, self.all_stopped()?);
        same_count("vCPUs", &fds, &state.vcpus)?;
        // Devices raise their lines. The controllers' own state then replaces what that did to them.
        shared.board.restore(&state.board)?;
        // The timers of the local APICs go by the clocks.
        state.platform.restore_clocks(&shared.vm.fd, fds.iter().map(|fd| &**fd))?;
        for (fd, vcpu) in zip(&fds, &state.vcpus) {
            vcpu.restore(fd, &shared.model, &state.platform)?;
        }
        state.platform.restore_controllers(&shared.vm.fd)?;
        shared.board.go_on();
        Ok(())
    }

    /// Replaces `checkpoint` with one of this moment.
    pub fn checkpoint(&self, checkpoint: &mut Option<Checkpoint>) -> Result<(), DebugError> {
        if !self.shared.breakpoints.is_empty() {
            return Err(SnapshotError::Breakpoints.into());
        }
        let state = self.save()?;
        let journal = match checkpoint.take() {
            Some(Checkpoint { mut journal, .. }) => journal.advance().map(|()| journal)?,
            None => Journal::start(&self.shared.vm)?,
        };
        *checkpoint = Some(Checkpoint { state, journal });
        Ok(())
    }

    /// Counts the pages that had changed.
    pub fn reset(&self, Checkpoint { state, journal }: &mut Checkpoint) -> Result<u64, DebugError> {
        let is_shadowed =
            self.shared.model.may_shadow(self.all_stopped()?.iter().map(|fd| &**fd))?;
        self.shared.breakpoints.clear_all();
        let pages = journal.revert()?;
        if is_shadowed {
            journal.drop_shadow_pages()?;
        }
        self.restore(state)?;
        self.shared.run_control.forget_traps();
        self.shared.loans.iter().for_each(|loan| *loan.lock() = None);
        Ok(pages)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Of a machine with one vCPU and each kind of device.
    const VERSION_1: &[u8] = include_bytes!("../tests/data/state-1");

    #[test]
    fn version_1_opens_whole() {
        let state: MachineState = postcard::from_bytes(VERSION_1).unwrap();
        assert!(state.vcpus.len() == 1 && postcard::to_stdvec(&state).unwrap() == VERSION_1);
    }
}
