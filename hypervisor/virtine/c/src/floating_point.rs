// SPDX-License-Identifier: MIT OR Apache-2.0

//! The state behind `<fenv.h>`. No code of the runtime computes with floating-point numbers.

use std::arch::asm;

/// The flags of exceptions, which MXCSR and the x87 status word have in the same bits.
const FLAGS: u32 = 0x3f;

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Environment {
    /// With the x87's flags too, since `fetestexcept` tests both.
    mxcsr: u32,
    x87_control: u32,
}

impl Environment {
    pub fn current() -> Self {
        let mut now = Self::default();
        let x87_status: u32;
        // SAFETY: it only stores into the two fields.
        unsafe {
            asm!(
                "stmxcsr [{}]",
                "fnstcw [{}]",
                "fnstsw ax",
                in(reg) &raw mut now.mxcsr,
                in(reg) &raw mut now.x87_control,
                out("eax") x87_status,
                options(nostack),
            );
        }
        Self { mxcsr: now.mxcsr | x87_status & FLAGS, ..now }
    }

    /// Setting a flag in MXCSR never traps.
    pub fn install(self) {
        // SAFETY: the modes are from `current`, so no reserved bit is set.
        unsafe {
            asm!(
                "fnclex",
                "ldmxcsr [{}]",
                "fldcw [{}]",
                in(reg) &raw const self.mxcsr,
                in(reg) &raw const self.x87_control,
                options(nostack),
            );
        }
    }

    /// Takes over a virtine's flags. It has no say in the host's modes, which could unmask a trap.
    pub fn adopt_flags(self) {
        let now = Self::current();
        if (now.mxcsr ^ self.mxcsr) & FLAGS != 0 {
            Self { mxcsr: now.mxcsr & !FLAGS | self.mxcsr & FLAGS, ..now }.install();
        }
    }
}
