// SPDX-License-Identifier: MIT OR Apache-2.0

//! One input of the fuzzer: what a process does, starting from a known state.

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::List;

/// The most operations in an input.
pub const OPS_MAX: usize = 64;

/// Calls, and stores to shared memory between them.
pub type Input = List<Op, OPS_MAX>;

/// A call or a store.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, FromBytes, IntoBytes, Immutable)]
pub struct Op {
    /// The bytes of a store: 1, 2, 4 or 8. It is 0 for a call.
    pub size: u8,
    /// A bit for each argument that grows by one with each repetition of a call.
    pub counting: u8,
    /// Which of [`Plan::functions`](crate::Plan::functions) is called.
    pub function: u16,
    /// How often. A store moves on by its size each time.
    pub repeat: u32,
    /// The arguments of a call. A store has its value, and then its offset in fastcall space.
    pub values: [u64; 4],
}

impl Op {
    /// One call.
    pub fn call(function: u16, arguments: [u64; 4]) -> Self {
        Self { function, repeat: 1, values: arguments, ..Self::default() }
    }

    /// One store.
    pub fn store(offset: u64, size: u8, value: u64) -> Self {
        Self { size, repeat: 1, values: [value, offset, 0, 0], ..Self::default() }
    }

    /// Whether it is no store.
    pub fn is_call(&self) -> bool {
        self.size == 0
    }

    /// The arguments of a repetition, from 0.
    pub fn arguments(&self, repetition: u32) -> [u64; 4] {
        let grown = |index: usize| u64::from(self.counting >> index & 1) * u64::from(repetition);
        [0, 1, 2, 3].map(|index| self.values[index].wrapping_add(grown(index)))
    }
}
