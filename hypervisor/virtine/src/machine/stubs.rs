// SPDX-License-Identifier: MIT OR Apache-2.0

//! The code that every call enters and leaves through. The guest can read and run it, not write it.

use std::arch::naked_asm;
use std::slice;

use crate::address::{STUBS, index};

/// The one I/O port that is open to ring 3. The address of the `out` tells what it means.
pub const PORT: u8 = 0xe0;
/// `out PORT, al`
pub const OUT: [u8; 2] = [0xe6, PORT];

/// Resets the state that the general registers do not cover, and calls `r11`. The third and fourth
/// arguments come in `r12` and `r13`. `r14` is the thread pointer. `rbx` says whether the CPU has
/// protection keys, and `r15` whether it has `wrfsbase`.
pub const ENTER: u64 = STUBS.start;
pub const RETURNED: u64 = STUBS.start + 0x60;
/// Where [`ENTER`] gives up if the last call has left another code segment, as PVM allows.
pub const WRONG_MODE: u64 = STUBS.start + 0x68;
/// The target of `syscall`: in ring 0 on hardware, but still in ring 3 under PVM.
pub const SYSCALL: u64 = STUBS.start + 0x70;
pub const SYSRET: u64 = STUBS.start + 0x78;
/// Jumps to `r11`.
pub const JUMP: u64 = STUBS.start + 0x80;
/// Makes a system call, with 1 in `rdi` if the guest can use protection keys, as it can under PVM
/// whatever CR4 says.
pub const PROBE: u64 = STUBS.start + 0x88;
const CODE_SIZE: usize = 0xb0;
/// Linux's, which is the only one that PVM runs natively.
pub const USER_CS: u16 = 0x33;

/// An XSAVE area that names no component, so that XRSTOR gives each its initial value. It
/// shares the page of the code, which saves each call a miss in the TLB.
const VECTOR_STATE: usize = 0x100;
const MXCSR: usize = VECTOR_STATE + 24;
const DEFAULT_MXCSR: u32 = 0x1f80;
/// All of MXCSR but the flags of exceptions.
const MXCSR_MODES: u32 = 0xffc0;
const DEFAULT_X87_CONTROL: u32 = 0x37f;
/// The bits that name the area's components, of which the lowest is x87.
const COMPONENTS: usize = VECTOR_STATE + 512;

/// Never called: only copied.
#[unsafe(naked)]
extern "C" fn code() {
    naked_asm!(
        "2:",
        "mov eax, cs", // These three mean the same in every mode.
        "cmp al, {user_cs}",
        "jne 5f",
        "xor eax, eax",
        "test ebx, ebx",
        "jz 3f",
        "xor ecx, ecx",
        "xor edx, edx",
        "wrpkru", // First, since the last call may have locked all memory.
        "3:",
        "mov ds, eax",
        "mov es, eax",
        "test r15, r15",
        "jz 4f",
        "mov fs, eax",
        "mov gs, eax",
        "wrfsbase r14",
        "wrgsbase rax",
        "4:",
        "fninit", // Some AMD CPUs keep the x87 error pointers across XRSTOR.
        "dec eax",
        "mov edx, eax",
        "xrstor64 [{vector_state}]",
        "mov rdx, r12",
        "mov rcx, r13",
        "xor eax, eax",
        "jmp 6f",
        ".org 2b + {returned} - 3, 0xcc",
        "6: call r11",
        "out {port}, al",
        ".org 2b + {wrong_mode}, 0xcc",
        "5: out {port}, al",
        ".org 2b + {syscall}, 0xcc",
        "out {port}, al",
        ".org 2b + {sysret}, 0xcc",
        "sysretq",
        ".org 2b + {jump}, 0xcc",
        "jmp r11",
        ".org 2b + {probe}, 0xcc",
        "mov eax, 7",
        "xor ecx, ecx",
        "cpuid",
        "xor edi, edi",
        "bt ecx, 4", // OSPKE
        "setc dil",
        "syscall",
        ".org 2b + {size}, 0xcc",
        port = const PORT,
        vector_state = const index(STUBS.start) + VECTOR_STATE,
        returned = const RETURNED - ENTER,
        syscall = const SYSCALL - ENTER,
        sysret = const SYSRET - ENTER,
        wrong_mode = const WRONG_MODE - ENTER,
        jump = const JUMP - ENTER,
        probe = const PROBE - ENTER,
        user_cs = const USER_CS,
        size = const CODE_SIZE,
    )
}

/// Puts the stubs into a VM's memory.
pub fn install(memory: &mut [u8]) {
    let stubs = &mut memory[index(STUBS.start)..index(STUBS.end)];
    // SAFETY: the last `.org` makes the function this long, and code is readable.
    let code = unsafe { slice::from_raw_parts(code as *const u8, CODE_SIZE) };
    stubs[..VECTOR_STATE].fill(0xcc);
    stubs[..CODE_SIZE].copy_from_slice(code);
    stubs[MXCSR..][..4].copy_from_slice(&DEFAULT_MXCSR.to_le_bytes());
}

/// Makes every call start with the floating-point modes that the words of an XSAVE area have.
pub fn keep_modes(stubs: &mut [u8], xsave: &[u32]) {
    let (x87, mxcsr) = (xsave[0] & 0xffff, xsave[(MXCSR - VECTOR_STATE) / 4] & MXCSR_MODES);
    if x87 != DEFAULT_X87_CONTROL {
        stubs[VECTOR_STATE..][..4].copy_from_slice(&x87.to_le_bytes());
        stubs[COMPONENTS] = 1;
    }
    stubs[MXCSR..][..4].copy_from_slice(&mxcsr.to_le_bytes());
}
