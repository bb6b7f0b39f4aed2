// SPDX-License-Identifier: MIT OR Apache-2.0

//! What the entries of arm64's page tables mean.

use crate::arch::access::{Access, Meaning};

/// Above the lowest level, a table. At that level, a page.
const TABLE_OR_PAGE: u64 = 1 << 1;
const AP_USER: u64 = 1 << 6;
const AP_READ_ONLY: u64 = 1 << 7;
const NOT_GLOBAL: u64 = 1 << 11;
/// The CPU may clear `AP_READ_ONLY` at the first write.
const DBM: u64 = 1 << 51;
const PXN: u64 = 1 << 53;
const UXN: u64 = 1 << 54;
const PXN_TABLE: u64 = 1 << 59;
const UXN_TABLE: u64 = 1 << 60;
const AP_TABLE_NO_USER: u64 = 1 << 61;
const AP_TABLE_READ_ONLY: u64 = 1 << 62;
pub const FRAME: u64 = 0x0000_ffff_ffff_f000;

/// A page counts as the user's if EL0 can read it or run it, and as executable if either level can.
pub fn meaning(entry: u64, level: u32) -> Meaning {
    let has_all = |bits: u64| entry & bits == bits;
    match (has_all(TABLE_OR_PAGE), level) {
        (true, 2..) => Meaning::Table(Access {
            user: !has_all(AP_TABLE_NO_USER | UXN_TABLE),
            writable: !has_all(AP_TABLE_READ_ONLY),
            executable: !has_all(PXN_TABLE | UXN_TABLE),
            global: false,
        }),
        (true, _) | (false, 2 | 3) => Meaning::Page(Access {
            user: has_all(AP_USER) || !has_all(UXN),
            writable: !has_all(AP_READ_ONLY) || has_all(DBM),
            executable: !has_all(PXN | UXN),
            global: !has_all(NOT_GLOBAL),
        }),
        (false, _) => Meaning::Invalid,
    }
}
