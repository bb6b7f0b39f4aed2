// SPDX-License-Identifier: MIT OR Apache-2.0

//! A [`Call`] on x86-64.

use std::arch::asm;

use super::Call;

/// Runs the instructions with the target in RAX and the arguments where both ABIs want them, between
/// `before` and `after`, and gives RAX. Those two may use R12.
macro_rules! make {
    ($call:expr, $before:literal, $instruction:literal, $after:literal) => {{
        let (result, [first, second, third, fourth, fifth]): (u64, _);
        [first, second, third, fourth, fifth] = $call.arguments;
        // SAFETY: whoever made the `Call` vouched for it. Neither a function, a system call nor a
        // fastcall clobbers more than the C ABI allows, and the stack is aligned for a call.
        unsafe {
            asm!(
                $before, "mov rax, r13", "mov rdx, r14", $instruction, $after,
                in("r13") $call.target, in("rdi") first, in("rsi") second, in("r14") third,
                in("rcx") fourth, in("r10") fourth, in("r8") fifth, out("r12") _,
                lateout("rax") result, clobber_abi("C"),
            );
        }
        result
    }};
}

macro_rules! ticks {
    ($call:expr, $instruction:literal) => {
        make!($call, "rdtsc; mov r12d, eax", $instruction, "rdtsc; sub eax, r12d")
    };
}

impl Call {
    /// Makes it that often, and gives the last result.
    #[inline(never)]
    pub fn repeat(self, times: u64) -> u64 {
        if self.is_syscall {
            (0..times).fold(0, |_, _| make!(self, "", "syscall", ""))
        } else {
            (0..times).fold(0, |_, _| make!(self, "", "call rax", ""))
        }
    }

    /// The TSC ticks that follow from the one instruction. A NOP stands in for its own.
    pub fn ticks(self) -> u64 {
        let with = if self.is_syscall { ticks!(self, "syscall") } else { ticks!(self, "call rax") };
        // An interrupt beside the NOP would make the call look cheap.
        with.saturating_sub(ticks!(self, "nop").min(ticks!(self, "nop")))
    }
}
