// SPDX-License-Identifier: MIT OR Apache-2.0

//! A registered fastcall's code, and the names of its parts.

use std::rc::Rc;

use fclab_probe::Fastcall;
use fclab_probe::solo::{RecordedStep, Watch};
use iced_x86::FlowControl;
use itertools::Itertools;

use crate::code::{self, ARGUMENTS, Code, Decoded, RDI, RSP};
use crate::debug::Line;
use crate::defect::CALLER;
use crate::{Access, DebugData, Defect, End, Kind, Place, Trace};

/// The last steps of a call that are taken for the loop that it is stuck in.
const LOOP_STEPS: usize = 200;
/// The last steps of a call among which its `return` is looked for.
const RETURN_STEPS: usize = 40;
const LOOP_PLACES_MAX: usize = 6;

/// A fastcall, at its address in fastcall space.
pub struct Function {
    /// The kernel's record of it.
    pub fastcall: Fastcall,
    pub(crate) code: Code,
    text: Rc<[u8]>,
    pub(crate) debug: Option<Rc<DebugData>>,
}

impl Function {
    /// `text` is what the guest has at [`Fastcall::text`].
    pub fn new(fastcall: Fastcall, text: &[u8], debug: Option<Rc<DebugData>>) -> Self {
        Self {
            code: code::decode(text, fastcall.text.0, [fastcall.function.0]),
            text: text.into(),
            fastcall,
            debug,
        }
    }

    /// The same function in another slot.
    #[must_use]
    pub fn moved_to(&self, fastcall: Fastcall) -> Self {
        Self::new(fastcall, &self.text, self.debug.clone())
    }

    /// The general registers with which the dispatcher calls a function. It leaves the others as the
    /// process had them.
    pub fn registers(constants: u64, arguments: [u64; 4], stack_pointer: u64) -> [u64; 16] {
        let mut general = [0; 16];
        (general[RDI], general[RSP]) = (constants, stack_pointer);
        ARGUMENTS.into_iter().zip(arguments).for_each(|(index, value)| general[index] = value);
        general
    }

    /// The first argument of a call, given its first step.
    pub fn constants(first: &RecordedStep) -> u64 {
        first.general[RDI]
    }

    /// Where its return address is, given its first step.
    pub fn stack_pointer(first: &RecordedStep) -> u64 {
        first.general[RSP]
    }

    /// What the VMM needs to record its memory.
    pub fn watch(&self, until: Vec<u64>, limit: usize) -> Watch {
        let of = |(&at, decoded): (&u64, &Decoded)| {
            decoded.memory.iter().map(move |it| (at, it.operand)).collect_vec()
        };
        Watch { operands: self.code.iter().flat_map(of).collect(), until, limit }
    }

    /// What a step has read and written.
    pub fn accesses<'a>(&'a self, step: &'a RecordedStep) -> impl Iterator<Item = Access> + 'a {
        self.code.get(&step.rip).into_iter().flat_map(|it| it.accesses(step)).map(|(_, it)| it)
    }

    /// The address after each instruction that reads a clock or a random number.
    pub fn after_unrepeatable(&self) -> impl Iterator<Item = u64> {
        self.code.values().filter(|it| it.is_unrepeatable()).map(|it| it.instruction.next_ip())
    }

    /// If `step` has read a clock or a random number, the value that it has left in `after`.
    pub fn unrepeatable_value(&self, step: &RecordedStep, after: &[u64; 16]) -> Option<u64> {
        Some(match self.unrepeatable_register(step)? {
            Some(register) => after[register],
            None => after[code::RDX] << 32 | after[code::RAX],
        })
    }

    /// Changes that value.
    pub fn set_unrepeatable_value(&self, step: &RecordedStep, after: &mut [u64; 16], value: u64) {
        match self.unrepeatable_register(step) {
            Some(Some(register)) => after[register] = value,
            Some(None) => (after[code::RDX], after[code::RAX]) = (value >> 32, value << 32 >> 32),
            None => {}
        }
    }

    /// The inner `None` stands for EDX:EAX.
    fn unrepeatable_register(&self, step: &RecordedStep) -> Option<Option<usize>> {
        let decoded = self.code.get(&step.rip).filter(|it| it.is_unrepeatable())?;
        Some(code::index_of(decoded.instruction.op0_register()).map(Into::into))
    }

    /// What `step` has loaded into a register, if it is a plain load.
    pub fn loaded(&self, step: &RecordedStep, after: &[u64; 16]) -> Option<(Access, u64)> {
        use iced_x86::Mnemonic::{Mov, Movzx};
        let it = self.code.get(&step.rip)?.instruction;
        let register =
            code::index_of(it.op0_register()).filter(|_| matches!(it.mnemonic(), Mov | Movzx))?;
        Some((self.accesses(step).next()?, after[usize::from(register)]))
    }

    pub(crate) fn offset(&self, address: u64) -> u64 {
        address.wrapping_sub(self.fastcall.text.0)
    }

    pub(crate) fn lines(&self, address: u64) -> Vec<Line> {
        self.debug.as_ref().map(|debug| debug.lines(self.offset(address))).unwrap_or_default()
    }

    /// The line of the instruction at `address`, and then the lines from which that was inlined.
    pub fn places(&self, address: u64, role: &str) -> Vec<Place> {
        self.places_of(address, &self.lines(address), role)
    }

    /// The `return` statement by which a call has ended. Its `ret` is often at the closing brace.
    pub fn return_places(&self, trace: &Trace, role: &str) -> Vec<Place> {
        let find = |step: &RecordedStep| {
            Some((step.rip, self.debug.as_ref()?.return_at(self.offset(step.rip))?))
        };
        match trace.steps.iter().rev().take(RETURN_STEPS).find_map(find) {
            Some((address, line)) => self.places_of(address, &[line], role),
            None => self.places_in(trace, trace.steps.len().saturating_sub(1), role),
        }
    }

    fn places_of(&self, address: u64, lines: &[Line], role: &str) -> Vec<Place> {
        let label = self.debug.as_ref().and_then(|debug| debug.label(self.offset(address)));
        let Fastcall { name, function, .. } = &self.fastcall;
        let instruction =
            label.unwrap_or(format!("{name}+{:#x}", address.wrapping_sub(function.0)));
        let bare = Place { file: None, line: None, instruction, role: role.into(), source: None };
        let place = |(depth, line): (usize, &Line)| Place {
            file: Some(line.file.clone()),
            line: Some(line.number),
            role: if depth == 0 { role } else { CALLER }.into(),
            source: self.debug.as_ref().and_then(|debug| debug.files.text(line)),
            ..bare.clone()
        };
        if lines.is_empty() { vec![bare] } else { lines.iter().enumerate().map(place).collect() }
    }

    /// The same for a step, with the lines of the calls that have led there.
    pub fn places_in(&self, trace: &Trace, step: usize, role: &str) -> Vec<Place> {
        let mut calls = Vec::new();
        for earlier in trace.steps.iter().take(step) {
            match self.code.get(&earlier.rip).map(|it| it.instruction.flow_control()) {
                Some(FlowControl::Call) => calls.push(earlier.rip),
                Some(FlowControl::Return) => _ = calls.pop(),
                _ => {}
            }
        }
        let own = trace.steps.get(step).map(|it| self.places(it.rip, role));
        let callers = calls.into_iter().rev().unique().map(|at| self.places(at, CALLER));
        own.into_iter().chain(callers).flatten().collect()
    }

    /// For a call that has ended with an exception. The instruction may lie beyond its steps.
    pub fn fault(&self, trace: &Trace, end: End) -> Option<Defect> {
        let End::Faulted { instruction, .. } = end else { return None };
        let step = trace.steps.iter().rposition(|step| self.code.contains_key(&step.rip))?;
        let is_recorded = trace.end == end || !self.code.contains_key(&instruction);
        let role = "faults here";
        let places = if is_recorded {
            self.places_in(trace, step, role)
        } else {
            self.places(instruction, role)
        };
        let message = format!("the call {end}, which kills its process");
        Some(Defect { kind: Kind::Fault, message, places, step })
    }

    /// The lines of the loop that `trace` ends in. That of the jump which closes it comes first.
    pub fn loop_places(&self, trace: &Trace) -> Vec<Place> {
        let tail = &trace.steps[trace.steps.len().saturating_sub(LOOP_STEPS)..];
        let counts = tail.iter().map(|step| step.rip).counts();
        let most = counts.values().copied().max().unwrap_or(0).min(2);
        let repeated = counts.into_iter().filter(|(_, count)| *count >= most).map(|(at, _)| at);
        let goes_back =
            |at: &u64| self.code.get(at).and_then(Decoded::target).is_some_and(|to| to <= *at);
        let ordered = repeated
            .filter(|at| self.code.contains_key(at))
            .sorted_by_key(|at| (!goes_back(at), *at));
        let places = ordered.flat_map(|at| self.places(at, "loops here"));
        places.unique_by(ToString::to_string).take(LOOP_PLACES_MAX).collect()
    }

    /// For a call that has gone on for `time` after its steps, or else can only repeat them.
    pub fn hang(&self, trace: &Trace, time: Option<std::time::Duration>) -> Defect {
        Defect {
            kind: Kind::Hang,
            message: match time {
                Some(time) => {
                    format!("the call is still running after {time:?}, with interrupts off")
                }
                None => "the call is in a loop that changes nothing, with interrupts off".into(),
            },
            places: self.loop_places(trace),
            step: trace.steps.len(),
        }
    }
}
