// SPDX-License-Identifier: MIT OR Apache-2.0

//! The definitions of `<linux/fastcall.h>` and of the bundled providers, under the same names.
//!
//! The headers are the authority and have the documentation. `tests/abi.rs` compiles this file's
//! values against them.

#![allow(missing_docs, non_camel_case_types, reason = "these mirror the headers")]

const IS_ARM64: bool = cfg!(target_arch = "aarch64");

pub const FASTCALL_NR_DEFAULT: u64 = if IS_ARM64 { 0xfc } else { 0xfca11 };
pub const FASTCALL_PROBE_INDEX: u64 = 0xfca11;
pub const FASTCALL_NR_ORIGINAL: u64 = 442;
pub const FASTCALL_NR_PATH: &str = "/sys/kernel/fastcall/nr";
pub const FASTCALL_MAX: u64 = 128;
pub const FASTCALL_HANDLE_LEN: usize = 4096;

pub const FASTCALL_EXAMPLES_PATH: &str = "/dev/fastcall-examples";
pub const FASTCALL_EXAMPLES_SLOTS: u64 = 64;
pub const FASTCALL_EXAMPLES_SLOT_SIZE: u64 = 64;
pub const FASTCALL_EXAMPLES_MAX_ROUNDS: u64 = 1 << 20;

pub const FASTCALL_EXAMPLES_NOOP: u32 = 0x8018_de00;
pub const FASTCALL_EXAMPLES_STACK: u32 = 0x8018_de01;
pub const FASTCALL_EXAMPLES_PRIVATE: u32 = 0x8018_de02;
pub const FASTCALL_EXAMPLES_ARRAY: u32 = 0x8020_de03;
pub const FASTCALL_EXAMPLES_ARRAY_NT: u32 = 0x8020_de04;
pub const FASTCALL_EXAMPLES_CS: u32 = 0x8018_de05;
pub const FASTCALL_EXAMPLES_WORK: u32 = 0x8018_de06;

pub const FASTCALL_EVENTFD_PATH: &str = "/dev/fastcall-eventfd";
pub const FASTCALL_EVENTFD_MAX: u64 = u64::MAX >> 1;
pub const FASTCALL_EVENTFD_MWAIT: u32 = 0x1;
pub const FASTCALL_EVENTFD_SIGNAL: u32 = 0x8010_de60;
pub const FASTCALL_EVENTFD_WAIT: u32 = 0x8010_de61;

pub const FASTCALL_TWINS_PATH: &str = "/dev/fastcall-twins";
pub const FASTCALL_TWIN_NR_NOOP: u64 = if IS_ARM64 { 256 } else { 181 };
pub const FASTCALL_TWIN_NR_ARRAY: u64 = FASTCALL_TWIN_NR_NOOP + 1;
pub const FASTCALL_TWIN_NR_ARRAY_NT: u64 = FASTCALL_TWIN_NR_NOOP + 2;
pub const FASTCALL_TWIN_NR_WORK: u64 = FASTCALL_TWIN_NR_NOOP + 3;
pub const FASTCALL_TWIN_NOOP: u32 = 0xde40;
pub const FASTCALL_TWIN_ARRAY: u32 = 0x4010_de41;
pub const FASTCALL_TWIN_ARRAY_NT: u32 = 0x4010_de42;

pub const FASTCALL_TEST_PATH: &str = "/dev/fastcall-test";
pub const FASTCALL_TEST_DEVICE: u32 = 0x1;
pub const FASTCALL_TEST_LIGHT: u32 = 0x4;
pub const FASTCALL_TEST_REGISTER: u32 = 0xc060_de80;

pub const FASTCALL_VERIFIED_PATH: &str = "/dev/fastcall-verified";
pub const FASTCALL_VERIFIED_SOCKET: &str = "/run/fastcall-verified.sock";
pub const FASTCALL_VERIFIED_VERSION: u32 = 1;
pub const FASTCALL_VERIFIED_NAME_LEN: usize = 32;
pub const FASTCALL_VERIFIED_REGIONS: usize = 8;
pub const FASTCALL_VERIFIED_PRIVATE: u64 = 1;
pub const FASTCALL_VERIFIED_SHARED: u64 = 2;
pub const FASTCALL_VERIFIED_SHARED_RO: u64 = 3;
pub const FASTCALL_VERIFIED_MMIO: u64 = 4;
pub const FASTCALL_VERIFIED_STAGE: u32 = 0x4278_dec0;
pub const FASTCALL_VERIFIED_STAGE_LIGHT: u32 = 0x4278_dec2;
pub const FASTCALL_VERIFIED_CLAIM: u32 = 0x81d0_dec1;

pub use self::devices::*;

mod devices;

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

#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct fastcall_twin_copy {
    pub from: u64,
    pub slot: u32,
    pub size: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct fastcall_test_args {
    pub function: [u8; 16],
    pub constant: u64,
    pub private_size: u64,
    pub shared_size: u64,
    pub shared_ro_size: u64,
    pub mmio_phys: u64,
    pub mmio_size: u64,
    pub flags: u32,
    pub index: u32,
    pub handle: u64,
    pub shared_addr: u64,
    pub shared_ro_addr: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct fastcall_verified_region {
    pub name: [u8; FASTCALL_VERIFIED_NAME_LEN],
    pub role: u64,
    pub offset: u64,
    pub size: u64,
    pub source: u64,
    pub source_size: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct fastcall_verified_stage {
    pub name: [u8; FASTCALL_VERIFIED_NAME_LEN],
    pub uid: u32,
    pub pid: i32,
    pub code: u64,
    pub code_size: u64,
    pub regions: [fastcall_verified_region; FASTCALL_VERIFIED_REGIONS],
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct fastcall_verified_view {
    pub name: [u8; FASTCALL_VERIFIED_NAME_LEN],
    pub role: u64,
    pub addr: u64,
    pub size: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct fastcall_verified_claim {
    pub index: u64,
    pub handle: u64,
    pub views: [fastcall_verified_view; FASTCALL_VERIFIED_REGIONS],
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct fastcall_verified_request {
    pub version: u32,
    pub name: [u8; FASTCALL_VERIFIED_NAME_LEN],
}

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct fastcall_verified_reply {
    pub error: i32,
    pub reason: [u8; 124],
}

impl Default for fastcall_verified_reply {
    fn default() -> Self {
        Self { error: 0, reason: [0; _] }
    }
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct fastcall_eventfd_instance {
    pub handle: u64,
    pub index: u32,
    pub flags: u32,
}
