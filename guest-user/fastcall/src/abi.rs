// SPDX-License-Identifier: MIT OR Apache-2.0

//! The definitions of `<linux/fastcall.h>` and `<linux/fastcall_examples.h>`, under the same names.
//!
//! The headers are the authority and have the documentation. `tests/abi.rs` compiles this file's
//! values against them.

#![allow(missing_docs, non_camel_case_types, reason = "these mirror the headers")]

pub const FASTCALL_NR_DEFAULT: u64 = 0xfca11;
pub const FASTCALL_NR_ORIGINAL: u64 = 442;
pub const FASTCALL_NR_PATH: &str = "/sys/kernel/fastcall/nr";
pub const FASTCALL_MAX: u64 = 128;
pub const FASTCALL_HANDLE_LEN: usize = 4096;

pub const FASTCALL_EXAMPLES_PATH: &str = "/dev/fastcall-examples";
pub const FASTCALL_EXAMPLES_SLOTS: u64 = 64;
pub const FASTCALL_EXAMPLES_SLOT_SIZE: u64 = 64;

pub const FASTCALL_EXAMPLES_NOOP: u32 = 0x8018_de00;
pub const FASTCALL_EXAMPLES_STACK: u32 = 0x8018_de01;
pub const FASTCALL_EXAMPLES_PRIVATE: u32 = 0x8018_de02;
pub const FASTCALL_EXAMPLES_ARRAY: u32 = 0x8020_de03;
pub const FASTCALL_EXAMPLES_ARRAY_NT: u32 = 0x8020_de04;
pub const FASTCALL_EXAMPLES_CS: u32 = 0x8018_de05;

#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct fastcall_examples_args {
    pub fn_addr: u64,
    pub fn_len: u64,
    pub index: u32,
    pub reserved: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct fastcall_examples_array_args {
    pub fn_addr: u64,
    pub fn_len: u64,
    pub shared_addr: u64,
    pub index: u32,
    pub reserved: u32,
}
