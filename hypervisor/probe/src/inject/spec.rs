// SPDX-License-Identifier: MIT OR Apache-2.0

//! A fault and its trigger, written as `KIND[,key=value…]`.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

use serde::{Serialize, Serializer};

use super::Kind;
use crate::arch::exception::INJECTABLE;
use crate::arch::instruction::INSTRUCTION_MAX;
use crate::bytes::parse_number;
use crate::fastcall::layout::{DISPATCHER, ENTRY_SIZE, SLOT_SIZE};
use crate::{Register, Role, STEPS_MAX, SpecError};

const TEXT_MAX: usize = 512;

#[derive(Clone, Debug, PartialEq, Eq)]
enum Value {
    Number(u64),
    Word(String),
    Place(String, u64),
}

/// A fault and its trigger. It displays in a form that parses to the same.
///
/// ```
/// let fault: fclab_probe::Fault = "register, bit=0x3,name=noop".parse()?;
/// assert_eq!(fault.to_string(), "register,bit=3,name=noop");
/// # Ok::<(), fclab_probe::SpecError>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    kind: Kind,
    values: BTreeMap<&'static str, Value>,
}

impl Fault {
    /// What it does.
    pub fn kind(&self) -> Kind {
        self.kind
    }

    /// Whether `key` was given.
    pub fn has(&self, key: &str) -> bool {
        self.values.contains_key(key)
    }

    /// The value of a key that takes a number, if it was given.
    pub fn number(&self, key: &str) -> Option<u64> {
        if let Value::Number(number) = self.values.get(key)? { Some(*number) } else { None }
    }

    pub(super) fn word(&self, key: &str) -> Option<&str> {
        if let Value::Word(word) = self.values.get(key)? { Some(word) } else { None }
    }

    /// The symbol and offset of `at`.
    pub(super) fn place(&self) -> Option<(&str, u64)> {
        let Value::Place(symbol, offset) = self.values.get("at")? else { return None };
        Some((symbol, *offset))
    }

    /// The same with one more key.
    pub fn with(mut self, key: &str, value: impl ToString) -> Result<Self, SpecError> {
        let (kind, text) = (self.kind, value.to_string());
        let Some(key) = keys(kind).find(|known| *known == key) else {
            let choices = keys(kind).collect::<Vec<_>>().join(", ");
            return Err(SpecError(format!("{kind} has no key {key:?}; choose from {choices}")));
        };
        let value = parse_value(kind, key, &text)
            .map_err(|choices| SpecError(format!("{key} cannot be {text:?}; give {choices}")))?;
        if self.values.insert(key, value).is_some() {
            return Err(SpecError(format!("{key} is given twice; keep one")));
        }
        if self.has("step") && self.has("at") {
            return Err(SpecError("step and at both name the instruction; keep one".into()));
        }
        Ok(self)
    }
}

fn keys(kind: Kind) -> impl Iterator<Item = &'static str> {
    kind.keys().iter().chain(kind.triggers()).copied()
}

/// The error is the choices.
fn parse_value(kind: Kind, key: &str, text: &str) -> Result<Value, String> {
    let within = |range: RangeInclusive<u64>| match parse_number(text) {
        Some(number) if range.contains(&number) => Ok(Value::Number(number)),
        _ => Err(format!("a number from {} to {}", range.start(), range.end())),
    };
    let one_of = |choices: Vec<&str>| match choices.contains(&text) {
        true => Ok(Value::Word(text.into())),
        false => Err(format!("one of {}", choices.join(", "))),
    };
    match (key, kind) {
        ("call" | "nth", _) => within(1..=u32::MAX.into()),
        ("step", _) => within(1..=STEPS_MAX as u64),
        ("cpu", _) => within(0..=1023),
        ("vector", _) => {
            let vector = parse_number(text).filter(|&it| INJECTABLE.map(u64::from).contains(&it));
            let choices = INJECTABLE.map(|it| it.to_string()).join(", ");
            vector.map(Value::Number).ok_or(format!(
                "one of {choices}, which real CPUs can inject too, or use the kind nmi"
            ))
        }
        ("bit", Kind::Text) => within(0..=8 * INSTRUCTION_MAX as u64 - 1),
        ("bit", _) => within(0..=63),
        ("offset", Kind::Table) => within(0..=ENTRY_SIZE - 8),
        ("offset", _) => within(0..=SLOT_SIZE - 8),
        ("reg", _) => one_of(Register::WRITABLE.iter().map(Into::into).collect()),
        ("page", _) => one_of(kind.pages().iter().map(Role::name).collect()),
        ("at", _) => {
            let (symbol, offset) = text.split_once('+').unwrap_or((text, "0"));
            let offset = parse_number(offset).filter(|&it| is_name(symbol) && it < SLOT_SIZE);
            let place = offset.map(|offset| Value::Place(symbol.into(), offset));
            place.ok_or(format!("SYMBOL or SYMBOL+OFFSET, as in {DISPATCHER}+0xa"))
        }
        _ if is_name(text) => Ok(Value::Word(text.into())),
        _ => Err("a fastcall's NAME or PROVIDER/NAME".into()),
    }
}

fn is_name(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|it| it.is_ascii_alphanumeric() || "_.$-/".contains(it))
}

impl FromStr for Fault {
    type Err = SpecError;

    fn from_str(text: &str) -> Result<Self, SpecError> {
        if text.len() > TEXT_MAX {
            return Err(SpecError(format!("it is longer than {TEXT_MAX} bytes")));
        }
        let mut parts = text.split(',').map(str::trim);
        let kind: Kind = parts.next().unwrap_or_default().parse()?;
        parts.try_fold(Self { kind, values: BTreeMap::new() }, |fault, part| {
            let (key, value) = part.split_once('=').unwrap_or((part, ""));
            fault.with(key.trim(), value.trim())
        })
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(self.kind.name())?;
        keys(self.kind).try_for_each(|key| match self.values.get(key) {
            None => Ok(()),
            Some(Value::Number(number)) => write!(formatter, ",{key}={number}"),
            Some(Value::Word(word) | Value::Place(word, 0)) => write!(formatter, ",{key}={word}"),
            Some(Value::Place(symbol, offset)) => write!(formatter, ",{key}={symbol}+{offset:#x}"),
        })
    }
}

impl Serialize for Fault {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_mistake_is_named_with_the_choices() {
        for (text, wrong, choice) in [
            ("nmii", "\"nmii\"", "pte-write"),
            ("", "\"\"", "nmi"),
            ("nmi,vector=3", "\"vector\"", "call, name, cpu, step, at"),
            ("nmi,step", "step cannot be \"\"", "from 1 to"),
            ("nmi,call=0", "\"0\"", "from 1 to"),
            ("exception,vector=32", "\"32\"", "0, 1, 3, 6,"),
            ("exception,vector=2", "\"2\"", "kind nmi"),
            ("register,reg=eax", "\"eax\"", "rax, rcx"),
            ("pte-write,page=stack", "\"stack\"", "text, table"),
            ("nmi,at=f+g", "\"f+g\"", "SYMBOL+OFFSET"),
            ("nmi,at=f,step=1", "step and at", "keep one"),
            ("nmi,cpu=0,cpu=1", "cpu is given twice", "keep one"),
            ("alloc,step=1", "\"step\"", "nth, call"),
        ] {
            let message = text.parse::<Fault>().unwrap_err().to_string();
            assert!(message.contains(wrong) && message.contains(choice), "{text}: {message}");
        }
    }

    #[test]
    fn vectors_that_amd_v_refuses_are_refused() {
        for vector in [4, 5, 9, 15].into_iter().chain(20..32) {
            assert!(format!("exception,vector={vector}").parse::<Fault>().is_err(), "{vector}");
        }
    }

    proptest! {
        #[test]
        fn what_parses_prints_the_same_fault(
            text in "(nmi|data|text|alloc|.{0,3})(, ?(call|at|bit|page|name|.{0,2})=(0x1f|7|a\\+9|shared|.{0,4})){0,3}"
        ) {
            if let Ok(fault) = text.parse::<Fault>() {
                prop_assert_eq!(fault.to_string().parse::<Fault>().unwrap(), fault);
            }
        }
    }
}
