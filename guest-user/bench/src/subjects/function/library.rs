// SPDX-License-Identifier: MIT OR Apache-2.0

//! gcc's build of a function, in this process. `gcc/calls.h` in `fclab-bench` declares its calls.

use std::ffi::{CStr, CString, c_void};
use std::mem::transmute;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::Result;

type Function = extern "C" fn(u64, u64, u64, u64) -> u64;

/// It stays loaded.
#[derive(Clone, Copy)]
pub struct Library {
    pub function: Function,
    /// Reads as many bytes as the function's inputs have.
    pub store: unsafe extern "C" fn(*const u8),
    /// Writes as many as its outputs have.
    pub load: unsafe extern "C" fn(*mut u8),
}

impl Library {
    /// # Safety
    ///
    /// The file must be fclab's build of a function that touches only its own variables.
    pub unsafe fn open(path: &Path) -> Result<Self> {
        let path = CString::new(path.as_os_str().as_bytes())?;
        // SAFETY: the path is terminated, and the library has no constructor.
        let library = found(unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_NOW) })?;
        // SAFETY: the handle is open, and the name is terminated.
        let symbol = |name: &CStr| found(unsafe { libc::dlsym(library, name.as_ptr()) });
        let [function, store, load] =
            [c"fclab_function", c"fclab_store", c"fclab_load"].map(symbol);
        // SAFETY: these are the types of `calls.h`.
        unsafe {
            Ok(Self {
                function: transmute::<*mut c_void, Function>(function?),
                store: transmute::<*mut c_void, unsafe extern "C" fn(*const u8)>(store?),
                load: transmute::<*mut c_void, unsafe extern "C" fn(*mut u8)>(load?),
            })
        }
    }

    pub fn call(self, [a, b, c, d]: [u64; 4]) -> u64 {
        (self.function)(a, b, c, d)
    }
}

fn found(address: *mut c_void) -> Result<*mut c_void> {
    if !address.is_null() {
        return Ok(address);
    }
    // SAFETY: the call before has failed, so there is a message, and no other thread to replace it.
    let message = unsafe { CStr::from_ptr(libc::dlerror()) }.to_string_lossy();
    Err(format!("cannot load gcc's build: {message}; set TMPDIR to a folder that allows programs")
        .into())
}
