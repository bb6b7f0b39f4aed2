// SPDX-License-Identifier: MIT OR Apache-2.0

//! What a fault has changed, as the host sees it.

use crate::{CallEnd, Registers, VirtAddr};

/// The CPU and the stepping set these by themselves.
const TRAP_AND_RESUME_FLAGS: u64 = 1 << 8 | 1 << 16;

/// Bits that differ.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flip {
    Register(&'static str, u64),
    Byte(VirtAddr, u8),
}

/// The state after a fault, held against the state that there would be without it.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Comparison {
    /// How the call or the registration ends without the fault. An NMI does not need to know.
    pub expected_end: Option<CallEnd>,
    /// What differs, apart from the bit that the fault flipped. It quotes no data but results.
    pub differences: Vec<String>,
    /// Whether the damage itself is still there, in a register, a page, the table or the text.
    pub is_latent: bool,
    /// Whether another thread, or the kernel, may have written to the pages meanwhile.
    pub is_exposed: bool,
}

impl Comparison {
    /// Whether no trace of the fault is left, so that nothing can follow from it.
    pub fn is_clean(&self) -> bool {
        self.differences.is_empty() && !self.is_latent
    }

    /// For a vCPU that is back from a handler.
    pub(super) fn of_return(before: &Registers, after: &Registers) -> Self {
        let named = |it: &Registers| {
            let flags = it.rflags & !TRAP_AND_RESUME_FLAGS;
            let others = [("rflags", flags), ("cr3", it.cr3), ("gs_base", it.gs_base)];
            Registers::GENERAL_NAMES.into_iter().zip(it.general).chain(others)
        };
        let changed = named(before).zip(named(after)).filter(|(old, new)| old != new);
        let describe = |((name, _), _)| format!("the handler returned with {name} changed");
        Self { differences: changed.map(describe).collect(), ..Self::default() }
    }

    /// Whether `change` is an effect of the fault, and not just its own `flip`.
    pub(super) fn is_more_than(&mut self, flip: Option<Flip>, change: Flip) -> bool {
        self.is_latent |= flip == Some(change);
        flip != Some(change) && !matches!(change, Flip::Register(_, 0) | Flip::Byte(_, 0))
    }
}

/// What a call did, such as "returned 42".
pub fn ending(end: CallEnd) -> String {
    match end {
        CallEnd::Returned(result) => match i32::try_from(result.cast_signed()) {
            Ok(small) => format!("returned {small}"),
            Err(_) => format!("returned {result:#x}"),
        },
        CallEnd::Killed(vector) => format!("raised vector {vector}"),
        CallEnd::Unknown => "left by no known way".into(),
    }
}
