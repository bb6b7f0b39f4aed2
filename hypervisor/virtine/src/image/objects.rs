// SPDX-License-Identifier: MIT OR Apache-2.0

//! The program and its libraries, as the host has them loaded.

use std::arch::asm;
use std::ffi::{CStr, OsStr, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::{ptr, slice};

use libc::{Elf64_Phdr, dl_phdr_info};

use crate::address::{PAGE, index};

#[derive(Clone)]
pub struct Object {
    pub path: PathBuf,
    pub bias: u64,
    /// The loadable ones.
    pub segments: Vec<Elf64_Phdr>,
    /// Where its thread-local variables are, from the thread pointer and wrapping, and their size.
    pub thread_locals: Option<(u64, u64)>,
    pub(super) headers: Vec<u8>,
    /// Up to a page from the start of the file, which has its build ID. Empty unless that page is
    /// mapped for reading alone.
    pub(super) head: Vec<u8>,
}

impl Object {
    /// The address of its first page, as linked.
    pub fn start(&self) -> u64 {
        self.segments.first().map_or(0, |first| first.p_vaddr & !(PAGE - 1))
    }

    /// The address as linked, if `pointer` lies in its code.
    pub fn code_address(&self, pointer: *const ()) -> Option<u64> {
        let address = (pointer.addr() as u64).wrapping_sub(self.bias);
        let mut code = self.segments.iter().filter(|it| it.p_flags & libc::PF_X != 0);
        code.any(|it| (it.p_vaddr..it.p_vaddr + it.p_memsz).contains(&address)).then_some(address)
    }

    /// # Safety
    ///
    /// `info` must be what `dl_iterate_phdr` is passing to its callback.
    unsafe fn new(info: &dl_phdr_info) -> Self {
        // SAFETY: the record has a name, and that many program headers, which have no padding.
        let (name, headers, bytes) = unsafe {
            let headers = slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into());
            let bytes = slice::from_raw_parts(info.dlpi_phdr.cast::<u8>(), size_of_val(headers));
            (CStr::from_ptr(info.dlpi_name), headers, bytes)
        };
        let of_type = |kind| headers.iter().filter(move |header| header.p_type == kind);
        let first = of_type(libc::PT_LOAD).next();
        let head = first.filter(|it| it.p_offset == 0 && it.p_flags == libc::PF_R).map(|first| {
            let start = index(info.dlpi_addr.wrapping_add(first.p_vaddr));
            let size = index(first.p_filesz.min(PAGE));
            // SAFETY: the segment is loaded, readable and at least this long.
            unsafe { slice::from_raw_parts(ptr::with_exposed_provenance::<u8>(start), size) }
        });
        let block = info.dlpi_tls_data.addr() as u64;
        let thread_locals = of_type(libc::PT_TLS).next().filter(|_| block != 0);
        Self {
            path: OsStr::from_bytes(name.to_bytes()).into(),
            bias: info.dlpi_addr,
            segments: of_type(libc::PT_LOAD).copied().collect(),
            thread_locals: thread_locals
                .map(|it| (block.wrapping_sub(thread_pointer()), it.p_memsz)),
            headers: bytes.to_vec(),
            head: head.unwrap_or_default().to_vec(),
        }
    }
}

/// The program, and then its libraries in the order of their loading.
pub fn all() -> Vec<Object> {
    let mut objects = Vec::new();
    for_each(|object| objects.push(object));
    objects
}

/// The same, under the loader's lock. It leaves out the vDSO, which no virtine has.
pub fn for_each<F: FnMut(Object)>(mut visit: F) {
    unsafe extern "C" fn next<F: FnMut(Object)>(
        info: *mut dl_phdr_info,
        _: usize,
        visit: *mut c_void,
    ) -> c_int {
        // SAFETY: the C library passes a valid record, and `visit` is the closure from below.
        unsafe {
            let object = Object::new(&*info);
            if object.bias.wrapping_add(object.start()) != libc::getauxval(libc::AT_SYSINFO_EHDR) {
                (*visit.cast::<F>())(object);
            }
        }
        0
    }
    // SAFETY: `next` takes the closure that it is given here.
    unsafe { libc::dl_iterate_phdr(Some(next::<F>), (&raw mut visit).cast()) };
}

/// How many objects the process has unloaded so far.
pub fn unloads() -> u64 {
    unsafe extern "C" fn first(info: *mut dl_phdr_info, _: usize, count: *mut c_void) -> c_int {
        // SAFETY: the C library passes a valid record, and `count` is the variable from below.
        unsafe { *count.cast() = (*info).dlpi_subs };
        1
    }
    let mut count = 0u64;
    // SAFETY: `first` takes the variable that it is given here.
    unsafe { libc::dl_iterate_phdr(Some(first), (&raw mut count).cast()) };
    count
}

#[inline]
pub fn thread_pointer() -> u64 {
    let address;
    // SAFETY: by the ABI, a thread's control block begins with its own address.
    unsafe { asm!("mov {}, fs:0", out(reg) address, options(nostack, readonly)) };
    address
}
