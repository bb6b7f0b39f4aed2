// SPDX-License-Identifier: MIT OR Apache-2.0

//! Steps a vCPU on its own thread, and notes the registers and memory of each instruction.

use std::collections::HashMap;

use fclab_arch::solo::{RECORDED_MAX, RecordedStep, SoloEnd, Watch, Word};
use kvm_ioctls::VcpuFd;

use super::run_control::ParkReason;
use crate::KvmError;
use crate::arch::layout::PAGE_SIZE;
use crate::arch::{self, Breakpoints};

const WORD: u64 = 8;

pub struct Recorder {
    watch: Watch,
    pub steps: Vec<RecordedStep>,
    pub end: Result<SoloEnd, KvmError>,
    /// By virtual page. Code that is recorded does not change its page tables.
    frames: HashMap<u64, Option<u64>>,
}

impl Recorder {
    pub fn new(watch: Watch) -> Self {
        Self { watch, steps: Vec::new(), end: Ok(SoloEnd::Limit), frames: HashMap::new() }
    }

    /// Calls `step` for each instruction, until it gives anything but [`ParkReason::Stepped`].
    pub fn record(
        &mut self,
        fd: &mut VcpuFd,
        memory: &Breakpoints,
        mut step: impl FnMut(&mut VcpuFd) -> Result<ParkReason, KvmError>,
    ) -> Result<SoloEnd, KvmError> {
        let mut state = arch::read_general(fd)?;
        // Brent's search for a cycle: the mark moves up whenever its age has doubled.
        let (mut mark, mut age) = (state, 0_usize);
        while self.steps.len() < self.watch.limit.min(RECORDED_MAX) {
            let (rip, _, general) = state;
            let mut words = self.words(fd, memory, rip, &general);
            let opcode = self.read(fd, memory, rip & !(WORD - 1)).unwrap_or_default();
            let reason = step(fd)?;
            state = arch::read_general(fd)?;
            if reason == ParkReason::Kicked && (state.0, state.2) == (rip, general) {
                break;
            }
            if reason == ParkReason::Stepped {
                arch::finish_step(fd, memory, &(opcode >> (rip % WORD * 8)).to_le_bytes());
            }
            for word in &mut words {
                word.after = self.read(fd, memory, word.virtual_address).unwrap_or(word.before);
            }
            let has_written = words.iter().any(|word| word.after != word.before);
            self.steps.push(RecordedStep { rip, general, words });
            match reason {
                ParkReason::Trapped => return Ok(SoloEnd::Trapped),
                _ if self.watch.until.contains(&state.0) => return Ok(SoloEnd::Arrived),
                ParkReason::Kicked => break,
                ParkReason::Stepped if state == mark && !has_written => {
                    return Ok(SoloEnd::Spinning);
                }
                ParkReason::Stepped => age = if has_written { 1 } else { age + 1 },
            }
            if age.is_power_of_two() {
                mark = state;
            }
        }
        Ok(SoloEnd::Limit)
    }

    fn words(
        &mut self,
        fd: &VcpuFd,
        memory: &Breakpoints,
        rip: u64,
        general: &[u64; 16],
    ) -> Vec<Word> {
        let first = self.watch.operands.partition_point(|(at, _)| *at < rip);
        let operands = self.watch.operands[first..].iter().take_while(|(at, _)| *at == rip);
        let covered = operands.flat_map(|(_, operand)| {
            let start = operand.address(general);
            let count = (start % WORD + u64::from(operand.size)).div_ceil(WORD);
            (0..count).map(move |index| (start & !(WORD - 1)).wrapping_add(index * WORD))
        });
        let covered: Vec<u64> = covered.collect();
        let word = |virtual_address| {
            let before = self.read(fd, memory, virtual_address)?;
            Some(Word { virtual_address, before, after: before })
        };
        covered.into_iter().filter_map(word).collect()
    }

    fn read(&mut self, fd: &VcpuFd, memory: &Breakpoints, address: u64) -> Option<u64> {
        let (page, mut bytes) = (address & !(PAGE_SIZE - 1), [0; 8]);
        let frame = (*self.frames.entry(page).or_insert_with(|| arch::translate(fd, page)))?;
        memory.read(frame + address % PAGE_SIZE, &mut bytes).ok()?;
        Some(u64::from_le_bytes(bytes))
    }
}
