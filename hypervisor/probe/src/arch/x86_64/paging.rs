// SPDX-License-Identifier: MIT OR Apache-2.0

//! What the entries of x86-64's page tables mean.

use crate::arch::access::{Access, Meaning};

pub const WRITABLE: u64 = 1 << 1;
pub const USER: u64 = 1 << 2;
pub const DIRTY: u64 = 1 << 6;
pub const LARGE: u64 = 1 << 7;
pub const GLOBAL: u64 = 1 << 8;
pub const NO_EXECUTE: u64 = 1 << 63;
pub const FRAME: u64 = 0x000f_ffff_ffff_f000;

pub const CR0_PAGING: u64 = 1 << 31;
pub const CR4_LA57: u64 = 1 << 12;

pub fn meaning(entry: u64, level: u32) -> Meaning {
    let access = Access {
        user: entry & USER != 0,
        writable: entry & WRITABLE != 0,
        executable: entry & NO_EXECUTE == 0,
        global: entry & GLOBAL != 0,
    };
    match level {
        2.. if entry & LARGE == 0 => Meaning::Table(access),
        ..=3 => Meaning::Page(access),
        _ => Meaning::Invalid,
    }
}
