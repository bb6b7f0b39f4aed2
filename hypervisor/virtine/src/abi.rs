// SPDX-License-Identifier: MIT OR Apache-2.0

//! The numbers and results of hypercalls, on which host and virtine agree.

use std::fmt;

/// The number of a request from a virtine to its host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "macros", derive(serde::Serialize, serde::Deserialize))]
pub struct Hypercall(pub(crate) u32);

impl Hypercall {
    /// `read(descriptor, pointer, length)`, which `readv` is turned into.
    pub const READ: Self = Self(0);
    /// `write(descriptor, pointer, length)`, which `writev` is turned into.
    pub const WRITE: Self = Self(1);
    const FIRST_CUSTOM: u32 = 0x100_0000;
    /// `(pointer, length)` of a message. It ends the call.
    pub(crate) const PANIC: Self = Self(Self::FIRST_CUSTOM - 1);
    /// The same, for a value that cannot be copied.
    pub(crate) const CANNOT_COPY: Self = Self(Self::FIRST_CUSTOM - 2);
    /// Calls another virtine in a VM of its own.
    pub(crate) const NEST: Self = Self(Self::FIRST_CUSTOM - 3);

    /// One that the program defines, numbered `0x1000000 + id`.
    pub const fn custom(id: u16) -> Self {
        Self(Self::FIRST_CUSTOM + id as u32)
    }

    /// The one that has a Linux system call's number.
    pub const fn system(number: u32) -> Self {
        Self(number)
    }

    /// What the guest puts in `eax`.
    pub const fn number(self) -> u32 {
        self.0
    }

    pub(crate) fn custom_id(self) -> Option<u16> {
        self.0.checked_sub(Self::FIRST_CUSTOM)?.try_into().ok()
    }
}

impl fmt::Display for Hypercall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = match self.0.into() {
            libc::SYS_read => return f.write_str("read"),
            libc::SYS_write => return f.write_str("write"),
            libc::SYS_close => "close",
            libc::SYS_mmap => "mmap",
            libc::SYS_rt_sigaction => "rt_sigaction",
            libc::SYS_ioctl => "ioctl",
            libc::SYS_socket => "socket",
            libc::SYS_clone => "clone",
            libc::SYS_execve => "execve",
            libc::SYS_gettimeofday => "gettimeofday",
            libc::SYS_time => "time",
            libc::SYS_futex => "futex",
            libc::SYS_clock_gettime => "clock_gettime",
            libc::SYS_clock_nanosleep => "clock_nanosleep",
            libc::SYS_openat => "openat",
            libc::SYS_clone3 => "clone3",
            _ => match self.custom_id() {
                Some(id) => return write!(f, "hypercall {id}"),
                None => return write!(f, "system call {}", self.0),
            },
        };
        write!(f, "system call {} ({name})", self.0)
    }
}

/// An entry that only a virtine's auxiliary vector has.
pub(crate) const AT_VIRTINE: u64 = u32::from_be_bytes(*b"virt") as u64;

pub(crate) fn low_half(register: u64) -> u32 {
    (register & 0xffff_ffff) as u32
}

/// The result that tells the guest `errno`.
pub(crate) fn failure(errno: i32) -> i64 {
    -i64::from(errno)
}

/// The result that tells the guest a count or an error.
pub(crate) fn syscall_result(result: std::io::Result<usize>) -> i64 {
    match result {
        Ok(count) => count.try_into().unwrap_or(i64::MAX),
        Err(error) => failure(error.raw_os_error().unwrap_or(libc::EIO)),
    }
}
