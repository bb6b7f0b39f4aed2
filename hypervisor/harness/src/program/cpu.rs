// SPDX-License-Identifier: MIT OR Apache-2.0

//! The ways into and out of the harness and a function, and the tables that catch exceptions.

use core::arch::{asm, global_asm};

use fclab_harness::{LANDING, NO_EXCEPTION};

const VECTORS: usize = 32;
const VECTOR_STUB_SIZE: u64 = 16;
/// The vCPU comes with this in CS.
const CODE_SELECTOR: u64 = 0x10;
const TSS_SELECTOR: u16 = 0x20;
const CODE_AND_DATA: [u64; 2] = [0x00af_9b00_0000_ffff, 0x00cf_9300_0000_ffff];
/// Present, and on the first stack of the TSS. A function may have lost its own.
const INTERRUPT_GATE: u64 = 0x8e01 << 32;
const AVAILABLE_TSS: u64 = 0x89 << 40;
const OUT_OF_FUEL: u64 = NO_EXCEPTION - 1;

global_asm!(
    include_str!("cpu.s"),
    main = sym crate::main,
    no_exception = const NO_EXCEPTION.cast_signed(),
    out_of_fuel = const OUT_OF_FUEL.cast_signed(),
    landing = const LANDING,
    vectors = const VECTORS,
    vector_stub_size = const VECTOR_STUB_SIZE,
    options(att_syntax),
);

unsafe extern "sysv64" {
    safe static harness_out_of_fuel: u8;
    safe static harness_vectors: u8;
    fn harness_call(frame: *mut CallFrame) -> Exit;
}

/// What `harness_call` loads. It stores the last two again.
#[repr(C)]
pub struct CallFrame {
    pub entry: u64,
    pub stack_top: u64,
    pub constants: u64,
    pub arguments: [u64; 4],
    pub fuel: u64,
    pub log: u64,
}

#[repr(C)]
struct Exit {
    value: u64,
    reason: u64,
}

/// How a call has ended.
pub enum End {
    Returned(u64),
    /// At this address.
    Faulted(u64),
    OutOfFuel,
}

/// # Safety
///
/// `frame` must be that of an instrumented function. That writes to the probes and the log in the
/// workspace, so nothing may be assumed of those across the call.
pub unsafe fn call(frame: &mut CallFrame) -> End {
    // SAFETY: however the function ends, the assembly restores what the calling convention keeps.
    match unsafe { harness_call(frame) } {
        Exit { value, reason: NO_EXCEPTION } => End::Returned(value),
        Exit { reason: OUT_OF_FUEL, .. } => End::OutOfFuel,
        Exit { value, .. } => End::Faulted(value),
    }
}

#[repr(C, packed)]
struct TaskState {
    unused: [u32; 9],
    exception_stack: u64,
    rest: [u32; 15],
}

#[repr(C, align(16))]
struct Tables {
    stack: [u8; 256],
    gates: [[u64; 2]; VECTORS],
    segments: [u64; 6],
    task: TaskState,
}

#[repr(C, packed)]
struct TablePointer(u16, u64);

impl TablePointer {
    fn of<T>(table: &T) -> Self {
        Self(u16::try_from(size_of::<T>() - 1).unwrap_or_default(), address(table))
    }
}

fn address<T>(of: &T) -> u64 {
    core::ptr::from_ref(of).expose_provenance() as u64
}

/// The vCPUs of a sandbox take turns, so they share one set of tables. Gives the address at which a
/// call ends for lack of fuel.
pub fn catch_exceptions() -> u64 {
    // SAFETY: it is all plain numbers.
    static mut TABLES: Tables = unsafe { core::mem::zeroed() };
    let place = &raw mut TABLES;
    // SAFETY: no other code refers to it, and no other vCPU runs now.
    let tables = unsafe { &mut *place };

    for (vector, gate) in (0..).zip(&mut tables.gates) {
        let stub = address(&harness_vectors) + vector * VECTOR_STUB_SIZE;
        *gate =
            [stub >> 16 << 48 | INTERRUPT_GATE | CODE_SELECTOR << 16 | stub & 0xffff, stub >> 32];
    }
    tables.task.exception_stack = address(&tables.stack) + tables.stack.len() as u64;
    let (task, limit) = (address(&tables.task), size_of::<TaskState>() as u64 - 1);
    let low = task >> 24 << 56 | AVAILABLE_TSS | (task & 0xff_ffff) << 16 | limit;
    tables.segments = [0, 0, CODE_AND_DATA[0], CODE_AND_DATA[1], low, task >> 32];

    let pointers = [TablePointer::of(&tables.segments), TablePointer::of(&tables.gates)];
    // SAFETY: the tables are static, and describe the segments that are loaded already.
    unsafe {
        asm!("lgdt [{}]", "lidt [{}]", "ltr {:x}",
            in(reg) &pointers[0], in(reg) &pointers[1], in(reg) TSS_SELECTOR);
    }
    address(&harness_out_of_fuel)
}
