// SPDX-License-Identifier: MIT OR Apache-2.0

//! Loads and stores.

use fclab_probe::Role;

use super::form::{Form, Pointee};
use super::machine::{Byte, Machine};
use super::record::{Leak, Origin};
use super::sources::Source;
use super::value::{Value, mask};
use crate::Access;
use crate::trace::byte_at;

/// A number this close to an address that it was computed from still gives that address away.
const LEAK_DISTANCE: u64 = 16 << 20;

impl Machine<'_> {
    fn role(&self, address: u64) -> Option<&Role> {
        self.surroundings.region(address).map(|region| &region.role)
    }

    /// The current step's access that reads, or else the one that writes, with its address's form.
    fn access(&self, is_wanted: fn(&Access) -> bool) -> Option<(Access, Form)> {
        let found = self.flow.accesses[self.first_access..].iter().find(|it| is_wanted(&it.access));
        found.map(|it| (Access { size: it.access.size.min(8), ..it.access }, it.form.clone()))
    }

    /// What the current step has found in memory, and what it has left there. A device's registers
    /// give 0.
    fn contents(&self, access: Access) -> (u64, u64) {
        let bytes = access.bytes().map(|address| byte_at(self.step(), address).unwrap_or_default());
        (0..).zip(bytes).fold((0, 0), |(before, after), (index, (old, new, _))| {
            (before | u64::from(old) << (8 * index), after | u64::from(new) << (8 * index))
        })
    }

    pub fn stored_number(&self) -> u64 {
        self.access(|it| it.writes).map_or(0, |(access, _)| self.contents(access).1)
    }

    pub fn load(&mut self) -> Value {
        let Some((access, place)) = self.access(|it| it.reads) else {
            return Value::constant(0, 8);
        };
        let (number, size) = (self.contents(access).0, access.size.to_le_bytes()[0]);
        let role = self.role(access.address).cloned();
        if role == Some(Role::Shared) {
            let is_read_back = access.bytes().any(|address| self.memory.contains_key(&address));
            self.fetched.extend(access.bytes());
            return self.input(Origin::Shared(access.address), number, size, is_read_back);
        }
        let mut value = Value { step: self.index, ..Value::constant(number, size.into()) };
        let mut is_pointer = size == 8;
        for (index, address) in access.bytes().enumerate() {
            let (source, undefined) = match self.memory.get(&address) {
                Some(byte) => (byte.source, byte.undefined),
                None if role == Some(Role::Stack) => {
                    (self.flow.sources.add(Source::Unwritten { step: self.index, address }), 0xff)
                }
                None => {
                    let word = byte_at(self.step(), address).map_or(0, |(.., word)| word);
                    // The process has no say in the constants.
                    let is_constant_pointer =
                        role == Some(Role::Table) && self.role(word).is_some();
                    if is_constant_pointer || (self.surroundings.is_address)(word) {
                        value.sources[index] = self
                            .flow
                            .sources
                            .add(Source::Pointer { step: self.index, value: word });
                        continue;
                    }
                    Default::default()
                }
            };
            (value.sources[index], is_pointer) = (source, false);
            value.undefined |= u64::from(undefined) << (8 * index);
        }
        let stored =
            self.forms.get(&access.address).filter(|_| self.memory.contains_key(&access.address));
        value.form = match (stored, self.surroundings.region_of(number)) {
            (Some(form), _) if (form.value() ^ number) & mask(value.size) == 0 => form.clone(),
            (_, Some(region)) if is_pointer => Form::pointer(number, region, self.pointee(&place)),
            _ => self.variable(number),
        };
        value
    }

    /// What the pointer that is stored at `place` leads to.
    fn pointee(&self, place: &Form) -> Pointee {
        let find = || {
            let base = place.base()?;
            let (Pointee::Declared(id) | Pointee::Cast(id)) = base.pointee else { return None };
            let offset = place.value().wrapping_sub(base.address).cast_signed();
            self.function.debug.as_ref()?.types.pointee_at(id, offset)
        };
        find().map_or(Pointee::Unknown, Pointee::Declared)
    }

    pub fn store(&mut self, value: &Value) {
        let Some((access, _)) = self.access(|it| it.writes) else { return };
        let size = usize::from(access.size.to_le_bytes()[0]);
        let mut value = Value { number: self.contents(access).1, ..value.part(0, size) };
        self.settle(&mut value);
        self.remember(access.address, &value);
        let role = self.role(access.address).cloned();
        if role == Some(Role::Stack) {
            return;
        }
        let name = role.as_ref().map_or("kernel", Role::name);
        self.require_defined(&value, self.index, || format!("is stored in {name} memory"));
        for (address, source) in access.bytes().zip(value.sources) {
            match role {
                Some(Role::Mmio) => self.flow.used.push(source),
                // The process could as well have written its own field itself.
                _ if self.fetched.contains(&address) => {}
                _ => _ = self.effects.insert(address, source),
            }
        }
        if let Some(Role::Shared | Role::SharedReadOnly) = role {
            const SINK: &str = "memory that the process can read";
            self.look_for_leak(&value, self.index, SINK);
            // An address may be copied in pieces.
            for start in (access.address.saturating_sub(7)
                ..access.address.saturating_add(access.size))
                .filter(|_| size < 8)
            {
                if let Some(word) = self.written_word(start) {
                    self.look_for_leak(&word, self.index, SINK);
                }
            }
        }
    }

    fn remember(&mut self, start: u64, value: &Value) {
        for index in 0..value.size {
            let (number, undefined) =
                (value.number.to_le_bytes()[index], value.undefined.to_le_bytes()[index]);
            let byte = Byte { number, source: value.sources[index], undefined };
            self.memory.insert(start.wrapping_add(index as u64), byte);
        }
        self.forms.insert(start, value.form.clone());
    }

    /// The `call` that has put it at `place` is not always among the steps.
    pub fn write_return_address(&mut self, place: u64) {
        let mut words = self.trace.steps[self.index..].iter().flat_map(|step| &step.words);
        let value = words.find(|word| word.virtual_address == place).map_or(0, |word| word.after);
        let address = self.address(value, Pointee::Unknown);
        self.remember(place, &address);
    }

    fn written_word(&self, start: u64) -> Option<Value> {
        let mut word = Value::constant(0, 8);
        for index in 0..8 {
            let byte = self.memory.get(&start.wrapping_add(index as u64))?;
            word.number |= u64::from(byte.number) << (8 * index);
            word.sources[index] = byte.source;
        }
        Some(word)
    }

    /// `value` has reached the process at `step`.
    pub fn look_for_leak(&mut self, value: &Value, step: usize, sink: &'static str) {
        let sources = &self.flow.sources;
        if value.size < 4 || !value.sources.iter().any(|&node| sources.has_pointer(node)) {
            return;
        }
        let whole = value.form.value();
        let is_lower_half = (whole ^ value.number) & mask(4) == 0
            && value
                .form
                .base()
                .is_some_and(|base| self.surroundings.region_of(whole) == Some(base.region));
        let address = if is_lower_half { whole } else { value.number };
        let from = sources.of(value.sources).find_map(|source| match source {
            Source::Pointer { step, value } if value.abs_diff(address) < LEAK_DISTANCE => {
                Some(step)
            }
            _ => None,
        });
        let is_whole = address == value.number;
        self.flow.leaks.extend(from.filter(|_| address >> 63 == 1).map(|from| Leak {
            step,
            from,
            address,
            is_whole,
            sink,
        }));
    }
}
