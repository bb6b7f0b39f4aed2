// SPDX-License-Identifier: MIT OR Apache-2.0

//! Libraries that `dlopen` has loaded, and that `dlclose` may take away again.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::mem;
use std::os::unix::ffi::OsStringExt;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::objects::{self, Object};

/// The end of the header of a note that holds a build ID, and its name.
const BUILD_ID: &[u8; 8] = b"\x03\0\0\0GNU\0";

/// The library that a snapshot was taken for, as the host had it loaded then.
pub struct Plugin {
    library: Object,
    /// All that start-up has opened for it.
    opened: Vec<Object>,
    /// What [`objects::unloads`] said when all were last seen unchanged.
    unloads: AtomicU64,
}

impl Plugin {
    pub fn new(library: Object, opened: Vec<Object>, unloads: u64) -> Self {
        Self { library, opened, unloads: unloads.into() }
    }

    /// Whether the host still has the same libraries, and `pointer` lies in the plugin's code.
    pub fn has(&self, pointer: *const ()) -> bool {
        if self.library.code_address(pointer).is_none() {
            return false;
        }
        let unloads = objects::unloads();
        if unloads != self.unloads.load(Relaxed) {
            let now = objects::all();
            if !self.opened.iter().all(|then| now.iter().any(|object| is_same(then, object))) {
                return false;
            }
            self.unloads.store(unloads, Relaxed);
        }
        true
    }
}

/// Without a build ID, two builds of a library can look alike.
fn is_same(then: &Object, now: &Object) -> bool {
    let has_build_id = then.head.windows(BUILD_ID.len()).any(|bytes| bytes == BUILD_ID);
    has_build_id && (then.bias, &then.head) == (now.bias, &now.head)
}

/// A function of the dynamic loader, or null. Naming it would make a static link print a warning.
pub fn loader_function(name: &CStr) -> *const () {
    // SAFETY: the name is a C string.
    unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) }.cast_const().cast()
}

/// Keeps `dlclose` from unloading the library that has the function at `pointer`.
pub fn keep_loaded(pointer: *const ()) {
    type Open = unsafe extern "C" fn(*const c_char, c_int) -> *mut c_void;
    let mut libraries = objects::all().into_iter().skip(1);
    if let Some(library) = libraries.find(|library| library.code_address(pointer).is_some())
        && let Ok(path) = CString::new(library.path.into_os_string().into_vec())
        // SAFETY: it is null, or `dlopen`.
        && let Some(dlopen) = unsafe { mem::transmute::<*const (), Option<Open>>(loader_function(c"dlopen")) }
    {
        // SAFETY: the library is loaded already, so no constructor runs.
        unsafe { dlopen(path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE) };
    }
}
