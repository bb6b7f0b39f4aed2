// SPDX-License-Identifier: MIT OR Apache-2.0

//! `<linux/fastcall_devices.h>`.

pub const FASTCALL_GRANT_DIR: &str = "/dev/fastcall";
pub const FASTCALL_GRANT_NAME_LEN: usize = 32;
pub const FASTCALL_GRANT_READ_ONLY: u32 = 0x1;
pub const FASTCALL_GRANT_SEND_ONLY: u32 = 0x2;

pub const FASTCALL_KIND_NET: u32 = 1;
pub const FASTCALL_NET_SLOTS: u64 = 8;
pub const FASTCALL_NET_SLOT_SIZE: usize = 2048;
pub const FASTCALL_NET_MIN_FRAME: usize = 42;
pub const FASTCALL_NET_MAX_FRAME: usize = 1514;
pub const FASTCALL_NET_BATCH: u64 = 32;
pub const FASTCALL_NET_FRAGMENTS: u64 = 0x1;
pub const FASTCALL_NET_DROPS_ETHERTYPE: u16 = 0x88b5;
pub const FASTCALL_NET_DROPS_OFFSET: usize = 16;

pub const FASTCALL_KIND_BLK: u32 = 2;
pub const FASTCALL_BLK_READ: u64 = 0;
pub const FASTCALL_BLK_WRITE: u64 = 1;
pub const FASTCALL_BLK_FLUSH: u64 = 2;
pub const FASTCALL_BLK_COMPLETE: u64 = 3;
pub const FASTCALL_BLK_SECTOR_SIZE: usize = 512;
pub const FASTCALL_BLK_DEPTH: u64 = 8;
pub const FASTCALL_BLK_BUFFER_SIZE: usize = 256 << 10;

pub const FASTCALL_KIND_PMEM: u32 = 3;
pub const FASTCALL_PMEM_READ: u64 = 0;
pub const FASTCALL_PMEM_UPDATE: u64 = 1;
pub const FASTCALL_PMEM_RECORD_SIZE: usize = 56;
pub const FASTCALL_PMEM_SLOTS: u64 = 64;
pub const FASTCALL_PMEM_SLOT_SIZE: usize = 64;
pub const FASTCALL_PMEM_GRANT_RECORDS: u64 = 65536;
pub const FASTCALL_PMEM_MAGIC: u64 = u64::from_le_bytes(*b"fcrecord");
pub const FASTCALL_PMEM_VERSION: u64 = 1;

pub const FASTCALL_KIND_WAKE: u32 = 4;
pub const FASTCALL_WAKE_SLOTS: u64 = 32;
pub const FASTCALL_WAKE_SLOT_SIZE: usize = 128;

pub const FASTCALL_DEVICE_MAP_REGISTERS: u64 = 0;
pub const FASTCALL_DEVICE_MAP_MEMORY: u64 = 4096;

pub const FASTCALL_DEVICE_INFO: u32 = 0x8030_de20;
pub const FASTCALL_DEVICE_GRANT: u32 = 0x4080_de21;
pub const FASTCALL_DEVICE_REVOKE: u32 = 0x4020_de22;
pub const FASTCALL_GRANT_REGISTER: u32 = 0x8098_de23;
pub const FASTCALL_GRANT_CALL: u32 = 0x4020_de24;
pub const FASTCALL_GRANT_TERMS: u32 = 0x8080_de25;
pub const FASTCALL_NET_SENDER: u32 = 0x8098_de26;
pub const FASTCALL_NET_RECEIVER: u32 = 0x8098_de27;
pub const FASTCALL_NET_COUNTERS: u32 = 0x8010_de28;
pub const FASTCALL_NET_NEXT_HOP: u32 = 0xc00c_de29;

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct fastcall_pmem_cell {
    pub updates: u64,
    pub even: [u64; 7],
    pub reserved: u64,
    pub odd: [u64; 7],
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct fastcall_net_policy {
    pub source: [u8; 4],
    pub destination: [u8; 4],
    pub source_ports: [u16; 2],
    pub destination_ports: [u16; 2],
    pub rate: u32,
    pub burst: u32,
    pub source_mac: [u8; 6],
    pub next_hop: [u8; 6],
    pub prefix_len: u8,
    pub reserved: [u8; 3],
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct fastcall_net_counters {
    pub received: u64,
    pub dropped: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct fastcall_net_neighbour {
    pub address: [u8; 4],
    pub next_hop: [u8; 6],
    pub reserved: [u8; 2],
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct fastcall_grant {
    pub name: [u8; FASTCALL_GRANT_NAME_LEN],
    pub kind: u32,
    pub flags: u32,
    pub first: u64,
    pub count: u64,
    pub net: fastcall_net_policy,
    pub reserved: [u64; 4],
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct fastcall_grant_instance {
    pub handle: u64,
    pub buffer: u64,
    pub buffer_size: u32,
    pub index: u32,
    pub terms: fastcall_grant,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct fastcall_device_info {
    pub capacity: u64,
    pub memory_phys: u64,
    pub memory_size: u64,
    pub buffers_offset: u32,
    pub queue_size: u32,
    pub queue_number: u32,
    pub doorbell_offset: u32,
    pub kind: u32,
    pub reserved: u32,
}
