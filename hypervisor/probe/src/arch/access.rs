// SPDX-License-Identifier: MIT OR Apache-2.0

//! What a page table entry allows, in terms that suit both architectures.

use serde::Serialize;

/// What the entries on the way to a page allow, taken together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Access {
    /// User mode can reach it.
    pub user: bool,
    /// It can be written.
    pub writable: bool,
    /// It can be run.
    pub executable: bool,
    /// Its TLB entry outlives a switch to another process.
    pub global: bool,
}

impl Access {
    pub(super) const ALL: Self =
        Self { user: true, writable: true, executable: true, global: false };

    pub(super) fn through(self, own: Self) -> Self {
        Self {
            user: self.user && own.user,
            writable: self.writable && own.writable,
            executable: self.executable && own.executable,
            global: false,
        }
    }
}

/// What a present entry says by itself.
pub(crate) enum Meaning {
    Table(Access),
    Page(Access),
    Invalid,
}
