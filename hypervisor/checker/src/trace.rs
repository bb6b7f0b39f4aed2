// SPDX-License-Identifier: MIT OR Apache-2.0

//! The record of one call.

use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};

use fclab_probe::solo::RecordedStep;

const PAGE_FAULT: u64 = 14;

/// How a call has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    /// With this result.
    Returned(u64),
    /// With an exception.
    Faulted {
        /// Which one.
        vector: u64,
        /// The address of the instruction.
        instruction: u64,
        /// CR2.
        address: u64,
    },
    /// It has not.
    Unfinished,
}

/// What the call does, such as "returns 42".
impl fmt::Display for End {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self::Returned(result) => write!(formatter, "returns {}", number(result)),
            Self::Faulted { vector: PAGE_FAULT, address, .. } => {
                write!(formatter, "raises a page fault at address {address:#x}")
            }
            Self::Faulted { vector, .. } => formatter.write_str(&match vector {
                0 => "raises a divide error".into(),
                3 => "runs into an int3".into(),
                6 => "raises an invalid-opcode exception".into(),
                8 => "raises a double fault".into(),
                12 => "raises a stack fault".into(),
                13 => "raises a general protection fault".into(),
                _ => format!("raises exception {vector}"),
            }),
            Self::Unfinished => formatter.write_str("does not return"),
        }
    }
}

/// Small numbers in decimal, and the rest in hexadecimal.
pub fn number(value: u64) -> String {
    match value.cast_signed() {
        small @ -4095..=99_999 => small.to_string(),
        _ => format!("{value:#x}"),
    }
}

/// The instructions of a function, from its first to its `ret`.
#[derive(Clone, Debug)]
pub struct Trace {
    /// If the call is long, these are only the first.
    pub steps: Vec<RecordedStep>,
    /// The general registers after the last step. There are none if that has raised an exception.
    pub after: Option<[u64; 16]>,
    /// How the steps end.
    pub end: End,
}

impl Trace {
    /// One without a step.
    pub fn empty() -> Self {
        Self { steps: Vec::new(), after: None, end: End::Unfinished }
    }

    /// A number that is the same for calls that take the same branches, however often.
    pub fn path(&self) -> u64 {
        let mut jumps: Vec<_> = self.steps.windows(2).map(|it| (it[0].rip, it[1].rip)).collect();
        jumps.sort_unstable();
        jumps.dedup();
        let mut hasher = DefaultHasher::new();
        jumps.hash(&mut hasher);
        hasher.finish()
    }

    pub(crate) fn registers_after(&self, step: usize) -> Option<&[u64; 16]> {
        self.steps.get(step + 1).map(|next| &next.general).or(self.after.as_ref())
    }
}

/// The byte at `address` before and after a step, and the word that held it before.
pub fn byte_at(step: &RecordedStep, address: u64) -> Option<(u8, u8, u64)> {
    let word = step.words.iter().find(|word| word.virtual_address == address & !7)?;
    let index = usize::try_from(address % 8).ok()?;
    Some((word.before.to_le_bytes()[index], word.after.to_le_bytes()[index], word.before))
}
