// SPDX-License-Identifier: MIT OR Apache-2.0

//! The defects that one call can show.

mod arrays;
mod bounds;
mod fetches;
mod values;

use itertools::Itertools;

pub use self::fetches::DoubleFetch;
use crate::{Analysis, Defect};

impl Analysis<'_> {
    /// Accesses out of bounds, uses of stack that was not written, and addresses that reach the
    /// process. They are in the order of their steps, and each instruction has at most one of a kind.
    pub fn defects(&self) -> Vec<Defect> {
        let all = self.out_of_bounds().into_iter().chain(self.uninitialised()).chain(self.leaks());
        all.sorted_by_key(|defect| defect.step).collect()
    }
}

/// Such as "4 bytes".
fn bytes(count: u64) -> String {
    format!("{count} byte{}", if count == 1 { "" } else { "s" })
}
