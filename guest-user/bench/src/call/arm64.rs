// SPDX-License-Identifier: MIT OR Apache-2.0

//! A [`Call`] on arm64.

use std::arch::asm;

use fastcall::abi::FASTCALL_NR_DEFAULT;

use super::Call;

/// Runs the instructions with this in X8 and the arguments from X0 up, and gives X0. They may use X20.
macro_rules! make {
    ($x8:expr, $arguments:expr, $($instruction:literal),+) => {{
        let (result, [first, second, third, fourth]): (u64, [u64; 4]);
        [first, second, third, fourth] = $arguments;
        // SAFETY: whoever made the `Call` vouched for it. Neither a function, a system call nor a
        // fastcall clobbers more than the C ABI allows.
        unsafe {
            asm!(
                $($instruction),+,
                in("x8") $x8, in("x0") first, in("x1") second, in("x2") third, in("x3") fourth,
                out("x20") _, lateout("x0") result, clobber_abi("C"),
            );
        }
        result
    }};
}

macro_rules! ticks {
    ($x8:expr, $arguments:expr, $instruction:literal) => {
        make!(
            $x8,
            $arguments,
            "mrs x20, cntvct_el0",
            $instruction,
            "mrs x0, cntvct_el0",
            "sub x0, x0, x20"
        )
    };
}

impl Call {
    /// No system call has this number on arm64.
    fn is_fastcall(self) -> bool {
        self.is_syscall && self.target == FASTCALL_NR_DEFAULT
    }

    /// X8 and the arguments.
    fn registers(self) -> (u64, [u64; 4]) {
        let [a, b, c, d, e] = self.arguments;
        if self.is_fastcall() { (a, [b, c, d, e]) } else { (self.target, [a, b, c, d]) }
    }

    /// Makes it that often, and gives the last result.
    #[inline(never)]
    pub fn repeat(self, times: u64) -> u64 {
        let (x8, arguments) = self.registers();
        match (self.is_fastcall(), self.is_syscall) {
            (true, _) => (0..times).fold(0, |_, _| make!(x8, arguments, "svc 0xfc")),
            (_, true) => (0..times).fold(0, |_, _| make!(x8, arguments, "svc 0")),
            _ => (0..times).fold(0, |_, _| make!(x8, arguments, "blr x8")),
        }
    }

    /// The timer's ticks that follow from the one instruction. A NOP stands in for its own.
    pub fn ticks(self) -> u64 {
        let (x8, arguments) = self.registers();
        let with = match (self.is_fastcall(), self.is_syscall) {
            (true, _) => ticks!(x8, arguments, "svc 0xfc"),
            (_, true) => ticks!(x8, arguments, "svc 0"),
            _ => ticks!(x8, arguments, "blr x8"),
        };
        // An interrupt beside the NOP would make the call look cheap.
        with.saturating_sub(ticks!(x8, arguments, "nop").min(ticks!(x8, arguments, "nop")))
    }
}
