// SPDX-License-Identifier: MIT OR Apache-2.0

//! One instruction that calls a function or the kernel, made the same way for every mechanism.

#[cfg(target_arch = "aarch64")]
mod arm64;
#[cfg(target_arch = "x86_64")]
mod x86_64;

/// A call with its arguments.
#[derive(Clone, Copy)]
pub struct Call {
    is_syscall: bool,
    /// The system call's number, or the function's address.
    target: u64,
    /// Only a fastcall has the last, since its index comes first.
    arguments: [u64; 5],
}

impl Call {
    /// A system call, or a fastcall with its index first.
    ///
    /// # Safety
    ///
    /// Making it any number of times must be sound for as long as this value lives.
    pub unsafe fn syscall<const N: usize>(number: u64, arguments: [u64; N]) -> Self {
        let arguments = std::array::from_fn(|index| arguments.get(index).copied().unwrap_or(0));
        Self { is_syscall: true, target: number, arguments }
    }

    /// A C function of up to four integers.
    ///
    /// # Safety
    ///
    /// As for [`Self::syscall`].
    pub unsafe fn function<const N: usize>(address: *const (), arguments: [u64; N]) -> Self {
        // SAFETY: the caller's promise is the same.
        Self { is_syscall: false, ..unsafe { Self::syscall(address as u64, arguments) } }
    }

    /// A system call that takes no pointer and changes nothing.
    pub fn harmless(number: libc::c_long, argument: u64) -> Self {
        assert!(
            [libc::SYS_getpid, libc::SYS_getppid].contains(&number)
                || (number, argument) == (libc::SYS_close, u64::MAX)
        );
        // SAFETY: as just checked.
        unsafe { Self::syscall(number.cast_unsigned(), [argument]) }
    }
}
