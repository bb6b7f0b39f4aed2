// SPDX-License-Identifier: MIT OR Apache-2.0

//! The call itself, and whether the kernel has it.

use std::arch::asm;
use std::fs;
use std::io;
use std::os::fd::AsRawFd;
use std::sync::LazyLock;

use crate::abi::{FASTCALL_NR_DEFAULT, FASTCALL_NR_PATH, FASTCALL_PROBE_INDEX};

/// Results from here up are negated `errno` values.
const FIRST_ERROR: u64 = 4095u64.wrapping_neg();

static NUMBER: LazyLock<Option<u64>> = LazyLock::new(|| {
    let published = fs::read_to_string(FASTCALL_NR_PATH).ok();
    published.and_then(|text| text.trim().parse().ok()).or_else(|| {
        // There may just be no sysfs. Only the default number can be probed, since the original's
        // belongs to `mount_setattr` on other kernels.
        // SAFETY: no system call has this number, and no fastcall this index.
        let result = unsafe { invoke(FASTCALL_NR_DEFAULT, FASTCALL_PROBE_INDEX, [0; 4]) };
        let is_refused = result.is_err_and(|error| error.raw_os_error() == Some(libc::EINVAL));
        is_refused.then_some(FASTCALL_NR_DEFAULT)
    })
});

/// The system call number of fastcalls, or `None` if the kernel has none or they are off. On arm64
/// it is the immediate of `SVC`.
pub fn number() -> Option<u64> {
    *NUMBER
}

/// Whether this kernel makes fastcalls.
pub fn is_available() -> bool {
    number().is_some()
}

/// Calls whatever is in slot `index`. An empty slot gives `EINVAL`.
///
/// # Safety
///
/// `number` must come from [`number`] or be harmless as a system call, and the function in the slot
/// must not change memory that Rust code takes to be unchanging.
#[inline]
pub unsafe fn invoke(number: u64, index: u64, arguments: [u64; 4]) -> io::Result<u64> {
    let result: u64;
    #[cfg(target_arch = "aarch64")]
    if number == FASTCALL_NR_DEFAULT {
        // SAFETY: a fastcall clobbers x1 to x17. The caller vouches for the effects on memory.
        unsafe {
            asm!(
                "svc {}",
                const FASTCALL_NR_DEFAULT,
                inout("x0") arguments[0] => result,
                inout("x1") arguments[1] => _,
                inout("x2") arguments[2] => _,
                inout("x3") arguments[3] => _,
                inout("x8") index => _,
                out("x4") _, out("x5") _, out("x6") _, out("x7") _, out("x9") _, out("x10") _,
                out("x11") _, out("x12") _, out("x13") _, out("x14") _, out("x15") _, out("x16") _,
                out("x17") _,
                options(nostack, preserves_flags),
            );
        }
    } else {
        return Err(io::Error::from_raw_os_error(libc::ENOSYS));
    }
    #[cfg(target_arch = "x86_64")]
    // SAFETY: the operands cover every register that the fastcall ABI clobbers, which unlike a
    // system call's includes the arguments. The caller vouches for the effects on memory.
    unsafe {
        asm!(
            "syscall",
            inout("rax") number => result,
            inout("rdi") index => _,
            inout("rsi") arguments[0] => _,
            inout("rdx") arguments[1] => _,
            inout("r10") arguments[2] => _,
            inout("r8") arguments[3] => _,
            out("rcx") _,
            out("r9") _,
            out("r11") _,
            options(nostack, preserves_flags),
        );
    }
    #[allow(clippy::cast_possible_truncation, reason = "an errno is at most 4095")]
    match result {
        FIRST_ERROR.. => Err(io::Error::from_raw_os_error(result.wrapping_neg() as i32)),
        value => Ok(value),
    }
}

/// # Safety
///
/// `T` must be what `request` reads or fills.
#[inline]
pub(crate) unsafe fn ioctl<T>(
    file: &impl AsRawFd,
    request: u32,
    argument: &mut T,
) -> io::Result<u64> {
    // SAFETY: the kernel touches one `T`, as the caller promised. The C library's wrapper would cut
    // the result to an `int`.
    let result = unsafe {
        libc::syscall(libc::SYS_ioctl, file.as_raw_fd(), request, std::ptr::from_mut(argument))
    };
    result.try_into().map_err(|_| io::Error::last_os_error())
}
