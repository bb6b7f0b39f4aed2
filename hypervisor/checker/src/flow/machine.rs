// SPDX-License-Identifier: MIT OR Apache-2.0

//! What is known of the registers at one step.

use std::collections::HashMap;

use fclab_probe::solo::{Operand, RecordedStep};
use iced_x86::Register;
use itertools::Itertools;

use super::form::{Atom, Form, Pointee};
use super::record::{
    Comparison, Field, Flow, Frame, Origin, RESULT, Surroundings, TrackedAccess, Use,
};
use super::sources::{Node, Source};
use super::value::{Value, mask};
use crate::code::{ARGUMENTS, Decoded, RAX, RDI, RSP, index_of};
use crate::{Function, Trace};

/// A byte of memory that the call has written.
#[derive(Clone, Copy)]
pub struct Byte {
    pub number: u8,
    pub source: Node,
    pub undefined: u8,
}

pub struct Machine<'a> {
    pub function: &'a Function,
    pub trace: &'a Trace,
    pub surroundings: Surroundings<'a>,
    /// The number of the current step.
    pub index: usize,
    pub registers: [Value; 16],
    /// One value stands for all the arithmetic flags.
    pub flags: Value,
    /// What has set them. It counts once something looks at them.
    pub compared: Option<Comparison>,
    pub memory: HashMap<u64, Byte>,
    /// Of the values in `memory`, by their first byte.
    pub forms: HashMap<u64, Form>,
    /// The stores that count as effects, unless the call overwrites them.
    pub effects: HashMap<u64, Node>,
    /// The bytes of the process's that the call has read.
    pub fetched: std::collections::HashSet<u64>,
    /// Where the accesses of the current step start in the flow.
    pub first_access: usize,
    pub frame: usize,
    stack: Form,
    /// How often each instruction runs in the whole call.
    counts: HashMap<u64, usize>,
    pub flow: Flow,
}

impl<'a> Machine<'a> {
    pub fn at_start(
        function: &'a Function,
        trace: &'a Trace,
        surroundings: Surroundings<'a>,
    ) -> Option<Self> {
        let general = trace.steps.first()?.general;
        let mut machine = Self {
            function,
            trace,
            surroundings,
            index: 0,
            registers: Default::default(),
            flags: Value::default(),
            compared: None,
            memory: HashMap::new(),
            forms: HashMap::new(),
            effects: HashMap::new(),
            fetched: Default::default(),
            first_access: 0,
            frame: 0,
            stack: Form::default(),
            counts: trace.steps.iter().map(|step| step.rip).counts(),
            flow: Flow::default(),
        };
        for (index, number) in general.into_iter().enumerate() {
            machine.registers[index] = match (index, ARGUMENTS.iter().position(|&it| it == index)) {
                (_, Some(argument)) => machine.input(Origin::Argument(argument), number, 8, false),
                (RDI, _) => machine.address(number, Pointee::Unknown),
                (RSP, _) => machine.address(number, Pointee::Stack),
                _ => Value { form: machine.variable(number), ..Value::constant(number, 8) },
            };
        }
        machine.stack = machine.registers[RSP].form.clone();
        machine.flow.frames.push(Frame { top: general[RSP].wrapping_add(8), caller: None });
        machine.write_return_address(general[RSP]);
        Some(machine)
    }

    pub fn step(&self) -> &'a RecordedStep {
        &self.trace.steps[self.index]
    }

    /// The general registers after the current step.
    pub fn after(&self) -> [u64; 16] {
        *self.trace.registers_after(self.index).unwrap_or(&self.step().general)
    }

    pub fn variable(&mut self, number: u64) -> Form {
        self.flow.variables += 1;
        Form::of(Atom::Variable(self.flow.variables), number)
    }

    /// A value that the process has chosen.
    pub fn input(&mut self, origin: Origin, value: u64, size: u8, is_read_back: bool) -> Value {
        let field = self.flow.fields.len();
        self.flow.fields.push(Field { origin, size, value, step: self.index, is_read_back });
        let mut input = Value { form: self.variable(value), ..Value::constant(value, size.into()) };
        for (byte, source) in input.sources.iter_mut().enumerate().take(size.into()) {
            *source = self.flow.sources.add(Source::Input { field, byte });
        }
        input
    }

    /// A value that is known to be an address.
    pub fn address(&mut self, value: u64, pointee: Pointee) -> Value {
        let source = self.flow.sources.add(Source::Pointer { step: self.index, value });
        let form = match self.surroundings.region_of(value) {
            Some(region) => Form::pointer(value, region, pointee),
            None => self.variable(value),
        };
        Value { sources: [source; 8], form, step: self.index, ..Value::constant(value, 8) }
    }

    /// A form for `number`, which has come from `inputs` in a way that is no sum.
    pub fn opaque(&mut self, number: u64, inputs: &[&Form]) -> Form {
        let region = self.surroundings.region_of(number);
        let base =
            inputs.iter().filter_map(|form| form.base()).find(|it| Some(it.region) == region);
        match base {
            Some(base) => Form::pointer(number, base.region, Pointee::Unknown),
            None if inputs.iter().all(|form| form.is_constant()) && !inputs.is_empty() => {
                Form::constant(number)
            }
            None => self.variable(number),
        }
    }

    /// Gives `value` a form that agrees with its number. Only its own bytes must agree, so that a
    /// sum in 32 bits survives until its sign is extended.
    pub fn settle(&mut self, value: &mut Value) {
        let form = &value.form;
        if (form.value() ^ value.number) & mask(value.size) != 0 || form.is_too_long() {
            value.form = self.opaque(value.number, &[&form.clone()]);
        }
    }

    /// Adds a constant. In a loop, that may be what advances the loop.
    pub fn add_constant(&mut self, mut form: Form, constant: i64) -> Form {
        let rip = self.step().rip;
        if self.counts.get(&rip) < Some(&2) {
            return form.offset(constant.cast_unsigned());
        }
        if form.increment(rip, constant) {
            self.flow.inductions.insert(rip);
        }
        form
    }

    pub fn whole_register(&mut self, index: usize) -> Value {
        self.read_part(index, 0, 8)
    }

    pub fn read_register(&mut self, register: Register) -> Value {
        match index_of(register) {
            Some(index) => self.read_part(index.into(), start_of(register), register.size()),
            None => Value { form: self.variable(0), ..Value::constant(0, register.size().min(8)) },
        }
    }

    fn read_part(&mut self, index: usize, start: usize, size: usize) -> Value {
        self.registers[index].number = self.step().general[index];
        let mut value = self.registers[index].part(start, size);
        self.settle(&mut value);
        if start == 0 {
            self.registers[index].form = value.form.clone();
        }
        value
    }

    /// What the current step has left in `register`.
    pub fn result_in(&self, register: Register) -> u64 {
        let whole = index_of(register).map_or(0, |index| self.after()[usize::from(index)]);
        whole >> (8 * start_of(register)) & mask(register.size())
    }

    pub fn write_register(&mut self, register: Register, mut value: Value) {
        let Some(index) = index_of(register).map(usize::from) else { return };
        let (start, size) = (start_of(register), register.size());
        value = Value { number: self.result_in(register), step: self.index, ..value.part(0, size) };
        self.settle(&mut value);
        let old = &mut self.registers[index];
        if size >= 4 {
            *old = value.extended(8, false);
        } else {
            old.sources[start..start + size].copy_from_slice(&value.sources[..size]);
            old.undefined =
                old.undefined & !(mask(size) << (8 * start)) | value.undefined << (8 * start);
            // A constant stays one only if all of the register is.
            if !value.form.is_constant() || old.form.is_constant() {
                old.form = value.form;
            }
        }
    }

    /// The sum that an operand stands for, with all that has gone into it.
    pub fn effective_address(&mut self, operand: &Operand) -> Value {
        let mut sum = Value::constant(0, 8);
        for (register, factor) in [(operand.base, 1), (operand.index, operand.scale.into())] {
            let Some(register) = register else { continue };
            let part = self.whole_register(register.into());
            let form = sum.form.clone().plus(&part.form.clone().times(factor));
            sum = Value { form, ..sum.carried(&part, &mut self.flow.sources) };
        }
        sum
    }

    /// An address that the instruction itself holds.
    pub fn fixed_address(&mut self, address: u64) -> Value {
        let text = self.function.fastcall.text.0;
        let offset = address.wrapping_sub(text);
        if offset < self.function.fastcall.text_size {
            let start = self.address(text, Pointee::Blob);
            Value { number: address, form: start.form.clone().offset(offset), ..start }
        } else if self.surroundings.region_of(address).is_some() {
            self.address(address, Pointee::Unknown)
        } else {
            Value::constant(address, 8)
        }
    }

    /// Notes that `value` has had an effect.
    pub fn use_value(&mut self, value: &Value, effect: &str) {
        let sources = self.flow.sources.union(value.sources);
        self.flow.used.push(sources);
        self.require_defined(value, self.index, || effect.into());
    }

    pub fn require_defined(&mut self, value: &Value, step: usize, effect: impl FnOnce() -> String) {
        if value.undefined != 0 {
            let bytes = value.sources.into_iter().zip(value.undefined.to_le_bytes());
            let sources =
                self.flow.sources.union(bytes.filter(|(_, bits)| *bits != 0).map(|it| it.0));
            self.flow.undefined_uses.push(Use { step, sources, effect: effect() });
        }
    }

    pub fn begin_step(&mut self, index: usize, decoded: &Decoded) {
        self.index = index;
        self.flow.frame_of.push(self.frame);
        self.apply_casts();
        self.first_access = self.flow.accesses.len();
        for (used, access) in decoded.accesses(self.step()) {
            let operand = &used.operand;
            let mut address = match operand.base.or(operand.index) {
                Some(_) => self.effective_address(operand),
                None => self.fixed_address(access.address),
            };
            if operand.base.or(operand.index).is_some() {
                address.form = address.form.offset(operand.displacement.cast_unsigned());
            }
            if let Some(register) = operand.bit_number {
                let bit = self.whole_register(register.into());
                let words = access.address.wrapping_sub(address.form.value()).cast_signed()
                    / i64::from(operand.size);
                let words =
                    self.opaque(words.cast_unsigned(), &[&bit.form]).times(operand.size.into());
                address = Value {
                    form: address.form.clone().plus(&words),
                    ..address.carried(&bit, &mut self.flow.sources)
                };
            }
            self.use_value(&address, "is used in an address");
            let sources = self.flow.sources.union(address.sources);
            self.flow.accesses.push(TrackedAccess {
                step: index,
                access,
                form: address.form,
                sources,
            });
        }
    }

    /// A pointer without a type of its own takes that of a variable which holds it.
    fn apply_casts(&mut self) {
        let Some(debug) = &self.function.debug else { return };
        for (register, pointee) in
            debug.variables.pointers_at(self.function.offset(self.step().rip))
        {
            let value = self.whole_register(register);
            let Some(base) = value.form.base() else { continue };
            let is_untyped = match base.pointee {
                Pointee::Declared(id) => !debug.types.is_aggregate(id),
                other => other == Pointee::Unknown,
            };
            if is_untyped {
                let is_constants =
                    register == RDI && value.number == self.trace.steps[0].general[RDI];
                let pointee =
                    if is_constants { Pointee::Declared(pointee) } else { Pointee::Cast(pointee) };
                self.registers[register].form = Form::pointer(value.number, base.region, pointee);
            }
        }
    }

    /// Whatever has moved the stack pointer, it is no index. There is no red zone, so what it has
    /// passed upwards is gone.
    pub fn end_step(&mut self) {
        let (old, new) = (self.step().general[RSP], self.after()[RSP]);
        if old != new {
            let first = &self.trace.steps[0].general[RSP];
            self.registers[RSP].form = self.stack.clone().offset(new.wrapping_sub(*first));
            (old..new)
                .take(fclab_probe::PAGE_BYTES)
                .for_each(|address| _ = self.memory.remove(&address));
        }
    }

    pub fn give_result(&mut self) {
        let result = Value { number: self.after()[RAX], ..self.registers[RAX].clone() };
        self.flow.used.extend(result.sources);
        self.require_defined(&result, result.step, || "reaches the result".into());
        self.look_for_leak(&result, result.step, RESULT);
    }

    pub fn finish(mut self) -> Flow {
        self.flow.used.extend(self.effects.into_values());
        self.flow
    }
}

fn start_of(register: Register) -> usize {
    usize::from(matches!(register, Register::AH | Register::BH | Register::CH | Register::DH))
}
