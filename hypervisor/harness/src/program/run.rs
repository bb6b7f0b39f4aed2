// SPDX-License-Identifier: MIT OR Apache-2.0

//! Runs an input from the baseline, and keeps it if a probe sees something new.

use core::hint::black_box;

use fclab_harness::*;

use crate::cpu::{self, CallFrame, End};

pub struct Runner<'a> {
    pub workspace: &'a mut Workspace,
}

/// How an input has ended.
#[derive(Clone, Copy)]
pub enum Outcome {
    /// With this much fuel used.
    Returned(u64),
    Faulted(u64),
    OutOfFuel,
}

/// The part of an input that has run, with the repetitions of its last call.
struct Progress<'a> {
    ops: &'a [Op],
    repeat: u32,
    cost: u64,
}

/// What the baseline has in a field of up to 8 bytes, which must lie in a writable region.
pub fn baseline(field: Span) -> u64 {
    let byte = |index: u32| {
        // SAFETY: the host maps a baseline for each writable region.
        unsafe { ((BASELINE + u64::from(field.offset + index)) as *const u8).read_volatile() }
    };
    (0..field.size.min(8)).rev().fold(0, |value, index| value << 8 | u64::from(byte(index)))
}

impl<'a> Runner<'a> {
    pub fn new(workspace: &'a mut Workspace) -> Self {
        Self { workspace }
    }

    /// Unless `is_judged`, the corpus stays as it is.
    pub fn run(&mut self, input: &[Op], fuel: u64, is_judged: bool) -> Outcome {
        self.undo();
        let mut left = fuel;
        for (index, op) in input.iter().enumerate() {
            if !op.is_call() {
                match left.checked_sub(self.store(op) / 8) {
                    Some(rest) => left = rest,
                    None => return Outcome::OutOfFuel,
                }
                continue;
            }
            let function = self.workspace.plan.functions.get(usize::from(op.function)).copied();
            let Some(function) = function.filter(|it| it.entry != 0) else { continue };
            for repetition in 0..op.repeat {
                if left < 2 {
                    return Outcome::OutOfFuel;
                }
                let before = left;
                let end = self.call(&function, op.arguments(repetition), &mut left);
                let so_far =
                    Progress { ops: &input[..=index], repeat: repetition + 1, cost: fuel - left };
                let is_whole = !matches!(end, End::OutOfFuel);
                self.collect(&function, (is_judged && is_whole).then_some(&so_far));
                match end {
                    End::Returned(_) => {}
                    End::Faulted(_) => return Outcome::Faulted(so_far.cost),
                    End::OutOfFuel => {
                        if is_judged && before > FUEL_MAX / 2 {
                            self.keep(2 * (function.first_probe + HANG_PROBE) + 1, &so_far);
                        }
                        return Outcome::OutOfFuel;
                    }
                }
            }
        }
        Outcome::Returned(fuel - left)
    }

    fn call(&mut self, function: &Function, arguments: [u64; 4], fuel: &mut u64) -> End {
        let Settings { space, stack_top, .. } = self.workspace.plan.settings;
        let Function { entry, constants, first_probe, .. } = *function;
        let log = WORKSPACE + (self.workspace.logged * size_of::<Span>()) as u64;
        let mut frame = CallFrame { entry, stack_top, constants, arguments, fuel: *fuel - 1, log };
        // SAFETY: the host has instrumented the function. `black_box` stands for its writes.
        let end = unsafe { cpu::call(&mut frame) };
        let workspace = black_box(&mut *self.workspace);
        workspace.report.calls += 1;
        workspace.logged = usize::try_from(frame.log % 0x10000).unwrap_or(0) / size_of::<Span>();
        *fuel = frame.fuel;

        self.hit(first_probe + ENTRY_PROBE, 0);
        match end {
            End::Returned(result) if result >> 32 == space >> 32 => {
                self.hit(first_probe + ADDRESS_RESULT_PROBE, result);
            }
            End::Faulted(at) => {
                let which = usize::try_from(at).unwrap_or(0) % FAULT_PROBES.len();
                self.hit(first_probe + FAULT_PROBES.start + which, at);
                self.forget_failed_store();
            }
            _ => {}
        }
        end
    }

    fn hit(&mut self, probe: usize, value: u64) {
        self.workspace.hits.as_flattened_mut()[probe] = 1;
        self.workspace.values[probe] = value;
    }

    /// A store is logged before it is made.
    fn forget_failed_store(&mut self) {
        let Workspace { log, logged, plan, .. } = self.workspace;
        if let Some(last) = logged.checked_sub(1)
            && !plan.writable.iter().any(|region| region.covers(log[last]))
        {
            *logged = last;
        }
    }

    /// Clears the probes that a call has passed. With `so_far`, it keeps that for each new extreme.
    fn collect(&mut self, function: &Function, so_far: Option<&Progress>) {
        let first = function.first_probe / 8;
        for group in first..first + function.probe_count / 8 {
            let mut hits = u64::from_le_bytes(core::mem::take(&mut self.workspace.hits[group]));
            while hits != 0 {
                let probe = 8 * group + hits.trailing_zeros() as usize / 8;
                hits &= hits - 1;
                let value = core::mem::take(&mut self.workspace.values[probe]);
                let [lowest, highest] = self.workspace.extremes[probe];
                if let Some(so_far) = so_far
                    && (value < lowest || value > highest || self.workspace.is_seen[probe] == 0)
                {
                    self.note(probe - function.first_probe, probe, value, so_far);
                }
            }
        }
    }

    #[cold]
    fn note(&mut self, own_number: usize, probe: usize, value: u64, so_far: &Progress) {
        let is_first = core::mem::replace(&mut self.workspace.is_seen[probe], 1) == 0;
        let [lowest, highest] = self.workspace.extremes[probe];
        for (side, is_beyond) in [value < lowest, value > highest].into_iter().enumerate() {
            if is_first || is_beyond {
                self.workspace.extremes[probe][side] = value;
                self.keep(2 * probe + side, so_far);
            }
            if is_first && !FAULT_PROBES.contains(&own_number) {
                self.workspace.parents.push(u16::try_from(2 * probe + side).unwrap_or_default());
            }
        }
    }

    fn keep(&mut self, slot: usize, so_far: &Progress) {
        let Workspace { corpus, plan, report, is_reported, .. } = self.workspace;
        let entry = &mut corpus[slot];
        (entry.cost, entry.state) = (so_far.cost, plan.settings.state);
        entry.input.assign(so_far.ops);
        entry.input.last_mut().into_iter().for_each(|call| call.repeat = so_far.repeat);
        if core::mem::replace(&mut is_reported[slot], 1) == 0 {
            report.changed.push(u16::try_from(slot).unwrap_or_default());
        }
    }

    /// Does as much of a store as stays in shared memory, and counts the bytes.
    fn store(&mut self, op: &Op) -> u64 {
        let Workspace { plan, log, logged, .. } = self.workspace;
        let (size, offset) = (u32::from(op.size), u32::try_from(op.values[1]).unwrap_or(0));
        let region = plan.shared.iter().find(|region| region.covers(Span { offset, size }));
        let Some(region) = region.filter(|_| size <= 8) else { return 0 };
        let total = op.repeat.min((region.offset + region.size - offset) / size) * size;
        log[*logged] = Span { offset, size: total };
        *logged = (*logged + 1) % log.len();
        let (start, bytes) = (plan.settings.space + u64::from(offset), op.values[0].to_le_bytes());
        for (address, byte) in
            (start..start + u64::from(total)).zip(bytes[..size as usize].iter().cycle())
        {
            // SAFETY: it lies in a shared region, which the host has mapped and no reference covers.
            unsafe { (address as *mut u8).write_volatile(*byte) };
        }
        total.into()
    }

    /// Takes all regions back to the baseline.
    pub fn undo(&mut self) {
        let Workspace { plan, log, logged, .. } = self.workspace;
        let has_wrapped = core::mem::take(&mut log[log.len() - 1].size) != 0;
        let spans = if has_wrapped { &plan.writable } else { &log[..*logged] };
        for span in spans {
            let (mut offset, end) =
                (u64::from(span.offset & !7), u64::from(span.offset + span.size));
            while offset < end {
                // SAFETY: the span lies in a writable region, for which the host has mapped whole
                // pages at both addresses. No reference covers them.
                unsafe {
                    let word = ((BASELINE + offset) as *const u64).read_volatile();
                    ((plan.settings.space + offset) as *mut u64).write_volatile(word);
                }
                offset += 8;
            }
        }
        *logged = 0;
    }
}
