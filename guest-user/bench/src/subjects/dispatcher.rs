// SPDX-License-Identifier: MIT OR Apache-2.0

//! `dispatcher`: the kernel's dispatcher and the paper's, as code of this process.
//!
//! A jump with the return address in RCX stands in for `syscall`, and a jump to RCX for `sysretq`.

use std::arch::global_asm;
use std::time::Instant;
use std::{mem, ptr, slice};

use fastcall::abi::{FASTCALL_MAX, FASTCALL_NR_ORIGINAL};
use fclab_protocol::bench::Dispatcher;
use rustix::mm::{MapFlags, MprotectFlags, ProtFlags, mmap_anonymous, mprotect};

use crate::{Doing, Meter, Result};

/// One mapping has all, so that no side has farther jumps than another. The code comes first.
const SIZE: usize = 3 << 20;
const CODE_SIZE: usize = 0x4_0000;
const KERNEL_CODE: usize = 0x1000;
const BARE_TABLE: usize = CODE_SIZE;
const ENTRIES: usize = BARE_TABLE + 0x1040;
/// The kernel keeps all of one CPU's pages within 1 MiB of this.
const STACK_TOP: usize = 2 << 20;
const FULL_SLOT: usize = 0;
const LIGHT_SLOT: usize = 1;

/// A turn has this many batches of calls for each side. The fastest had no interrupt in it.
const BATCHES: usize = 5;
const BATCH: u64 = 2000;

// This is only copied. The bare dispatcher and its function are Figure 5 of the paper on fastcall
// space. The other function is what the build makes of the example `noop`.
global_asm!(
    ".pushsection .rodata",
    ".balign 256",
    ".globl ring3_repeat, ring3_jump, ring3_bare, ring3_bare_table, ring3_bare_function",
    ".globl ring3_function, ring3_end",
    "ring3_repeat:",
    "    push %rbx; push %r12; push %r13; push %r14",
    "    mov %rdi, %rbx; mov %rsi, %r12; mov %rdx, %r13; mov %rcx, %r14",
    "    .balign 64, 0x90",
    // As with SYSCALL, a call does not overlap the one before.
    "2:  lfence",
    "    mov %r12, %rax; mov %r13, %rdi; lea 3f(%rip), %rcx",
    "    jmp *%rbx",
    "3:  dec %r14; jnz 2b",
    "    pop %r14; pop %r13; pop %r12; pop %rbx",
    "    ret",
    ".balign 256, 0xcc",
    "ring3_jump:",
    "    jmp *%rcx",
    ".balign 256, 0xcc",
    "ring3_bare:",
    "    cmpq ${number}, %rax",
    "    je 4f",
    "    ud2",
    ".balign 256, 0xcc",
    "4:  cmpq ${slots}, %rdi",
    "    jae 5f",
    "    movabsq $0, %rax",
    ".set ring3_bare_table, . - 8",
    "    imulq $64, %rdi",
    "    addq %rdi, %rax",
    "    jmpq *(%rax)",
    "5:  ud2",
    ".balign 256, 0xcc",
    "ring3_bare_function:",
    "    movq $0, %rax",
    "    jmp *%rcx",
    ".balign 256, 0xcc",
    "ring3_function:",
    "    endbr64",
    "    xorl %eax, %eax",
    "    ret",
    "ring3_end:",
    ".popsection",
    number = const FASTCALL_NR_ORIGINAL,
    slots = const FASTCALL_MAX,
    options(att_syntax),
);

unsafe extern "C" {
    static ring3_repeat: u8;
    static ring3_jump: u8;
    static ring3_bare: u8;
    static ring3_bare_table: u8;
    static ring3_bare_function: u8;
    static ring3_function: u8;
    static ring3_end: u8;
}

/// Where a label of the code above is in the mapping.
fn offset(label: *const u8) -> usize {
    label.addr() - (&raw const ring3_repeat).addr()
}

/// Makes the call `times` times, which must not be 0, and gives the last result.
type Repeat = unsafe extern "C" fn(entry: usize, number: u64, index: usize, times: u64) -> u64;

/// One way to make an empty call.
#[derive(Clone, Copy)]
struct Side {
    repeat: Repeat,
    entry: usize,
    number: u64,
    index: usize,
}

impl Side {
    fn call(self, times: u64) -> u64 {
        // SAFETY: `load` has put a dispatcher at the entry, with the memory that it uses. Each keeps
        // RSP and the registers that C preserves, and comes back through RCX.
        unsafe { (self.repeat)(self.entry, self.number, self.index, times.max(1)) }
    }

    /// Nanoseconds for one call.
    fn time(self) -> f64 {
        let batch = |_| {
            let start = Instant::now();
            self.call(BATCH);
            start.elapsed()
        };
        (0..BATCHES).map(batch).min().unwrap_or_default().as_secs_f64() * 1e9 / BATCH as f64
    }
}

/// Gives an empty jump, the bare dispatcher, and the two paths of the kernel's. They are never freed.
///
/// # Safety
///
/// As for [`measure`].
unsafe fn load(kernel: &Dispatcher) -> Result<[Side; 4]> {
    let writable = ProtFlags::READ | ProtFlags::WRITE;
    // SAFETY: the kernel chooses an address that nothing uses.
    let start = unsafe { mmap_anonymous(ptr::null_mut(), SIZE, writable, MapFlags::PRIVATE) };
    let start = start.doing("map memory for the dispatcher")?;
    // SAFETY: the mapping is new and this large. The labels enclose bytes of one read-only section.
    let (memory, own) = unsafe {
        let own = slice::from_raw_parts(&raw const ring3_repeat, offset(&raw const ring3_end));
        (slice::from_raw_parts_mut(start.cast::<u8>(), SIZE), own)
    };
    let (base, entry) = (start.addr(), KERNEL_CODE + usize::try_from(kernel.page_offset)?);
    memory[..own.len()].copy_from_slice(own);
    memory[entry..CODE_SIZE][..kernel.bytes.len()].copy_from_slice(&kernel.bytes);

    let mut store = |at: usize, word: usize| memory[at..][..8].copy_from_slice(&word.to_le_bytes());
    store(offset(&raw const ring3_bare_table), base + BARE_TABLE);
    store(BARE_TABLE, base + offset(&raw const ring3_bare_function));
    store(entry + kernel.stack_top_at, base + STACK_TOP);
    let header =
        |distance: i64| isize::try_from(distance).map(|it| STACK_TOP.wrapping_add_signed(it));
    let slots = usize::try_from(FASTCALL_MAX)?;
    store(header(kernel.limit)?, slots);
    store(header(kernel.full_limits)? + 8 * FULL_SLOT, slots);
    store(ENTRIES, base + offset(&raw const ring3_function));
    for slot in [FULL_SLOT, LIGHT_SLOT] {
        store(header(kernel.constants)? + 8 * slot, base + ENTRIES + 8);
    }

    // SAFETY: nothing writes to the code any more.
    unsafe { mprotect(start, CODE_SIZE, MprotectFlags::READ | MprotectFlags::EXEC) }
        .doing("make the dispatcher executable")?;
    // SAFETY: the mapping starts with `ring3_repeat`, which has this signature and runs anywhere.
    let repeat = unsafe { mem::transmute::<*mut _, Repeat>(start) };
    let side = |at, number, index| Side { repeat, entry: base + at, number, index };
    Ok([
        side(offset(&raw const ring3_jump), 0, 0),
        side(offset(&raw const ring3_bare), FASTCALL_NR_ORIGINAL, 0),
        side(entry, kernel.number.into(), FULL_SLOT),
        side(entry, kernel.number.into(), LIGHT_SLOT),
    ])
}

/// # Safety
///
/// `kernel` must describe a real dispatcher, whose bytes this runs.
pub unsafe fn measure(meter: &mut Meter, kernel: &Dispatcher) -> Result {
    // SAFETY: the caller vouches for it.
    let sides @ [jump, bare, full, light] = unsafe { load(kernel) }?;
    for (name, side) in ["jump", "bare", "full", "light"].into_iter().zip(sides) {
        meter.iter_batch(&format!("ring3/{name}"), |times| match side.call(times) {
            0 => Ok(()),
            result => Err(format!("the call gave {}, not 0", result.cast_signed()).into()),
        })?;
    }
    for (name, side) in [("full", full), ("light", light)] {
        meter.ratio(&format!("ring3/{name}-to-bare"), || {
            let [jump, bare, ours] = [jump, bare, side].map(Side::time);
            // An emulator may show no difference. The least is a tick of the clock in a batch.
            let over_jump = |time: f64| (time - jump).max(1.0 / BATCH as f64);
            Ok(over_jump(ours) / over_jump(bare))
        })?;
    }
    Ok(())
}
