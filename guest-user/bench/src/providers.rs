// SPDX-License-Identifier: MIT OR Apache-2.0

//! The bundled providers, with nothing between the caller and the kernel.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

use fastcall::abi::{self, fastcall_examples_array_args, fastcall_test_args};

use crate::call::Call;
use crate::error::{Doing, Result, checked};

pub const PAGE: u64 = 4096;

/// Opens a provider's device.
pub fn open(path: &str) -> Result<File> {
    File::open(path).doing(&format!("open {path}, which needs the bundled providers"))
}

/// The system call number that fastcalls are made with.
pub fn number() -> Result<u64> {
    Ok(fastcall::number().ok_or("fastcalls are off")?)
}

/// A registered fastcall. It stays until it is removed, or the process ends.
pub struct Registered {
    index: u32,
    handle: u64,
    pub shared: u64,
}

pub struct Examples(File);

impl Examples {
    pub fn open() -> Result<Self> {
        open(abi::FASTCALL_EXAMPLES_PATH).map(Self)
    }

    #[inline]
    pub fn register(&self, request: u32) -> Result<Registered> {
        let mut made = fastcall_examples_array_args::default();
        // SAFETY: each request of this device writes this struct or a shorter one.
        checked(unsafe { libc::ioctl(self.0.as_raw_fd(), request.into(), &raw mut made) })
            .doing("register a fastcall")?;
        Ok(match request {
            abi::FASTCALL_EXAMPLES_ARRAY | abi::FASTCALL_EXAMPLES_ARRAY_NT => {
                Registered { index: made.index, handle: made.fn_addr, shared: made.shared_addr }
            }
            #[allow(clippy::cast_possible_truncation, reason = "a shorter struct's index is here")]
            _ => Registered { index: made.shared_addr as u32, handle: made.fn_addr, shared: 0 },
        })
    }
}

impl Registered {
    /// Registers the test provider's `constant`, with the regions that `request` asks for.
    pub fn with_regions(request: fastcall_test_args) -> Result<Self> {
        Self::of_test_provider("constant", request)
    }

    /// Registers an empty light function.
    pub fn light() -> Result<Self> {
        let request = fastcall_test_args { flags: abi::FASTCALL_TEST_LIGHT, ..Default::default() };
        Self::of_test_provider("empty", request)
    }

    fn of_test_provider(name: &str, mut request: fastcall_test_args) -> Result<Self> {
        request.function[..name.len()].copy_from_slice(name.as_bytes());
        let device = open(abi::FASTCALL_TEST_PATH)?;
        let command = abi::FASTCALL_TEST_REGISTER.into();
        // SAFETY: the request reads and writes this struct.
        checked(unsafe { libc::ioctl(device.as_raw_fd(), command, &raw mut request) })
            .doing("register a fastcall")?;
        Ok(Self { index: request.index, handle: request.handle, shared: request.shared_addr })
    }

    pub fn call(&self, [first, second]: [u64; 2]) -> Result<Call> {
        // SAFETY: none of these fastcalls writes user memory, and a removed one gives an error.
        Ok(unsafe { Call::syscall(number()?, [self.index.into(), first, second]) })
    }

    #[inline]
    pub fn remove(self) -> io::Result<()> {
        // SAFETY: the handle is this value's, and no reference to a shared page exists.
        checked(unsafe { libc::munmap(self.handle as *mut _, abi::FASTCALL_HANDLE_LEN) }).map(drop)
    }
}
