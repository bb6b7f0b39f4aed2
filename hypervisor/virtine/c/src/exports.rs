// SPDX-License-Identifier: MIT OR Apache-2.0

//! The C names of the functions that have state, and the one runtime of a process.
//!
//! The program and each of its libraries may have a copy of this runtime. A `virtine_try` in one must
//! cover the calls in another, but a version script or `dlopen` keeps their symbols apart. So each
//! copy points to its functions from an ELF note, and all of them call those of the first.

use std::arch::global_asm;
use std::ffi::{c_char, c_int, c_uint, c_void};
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::{ptr, slice};

use crate::arrays::Buffer;
use crate::failure::{self, Code};
use crate::handlers::{self, CRequest, Handler, Server};
use crate::policy::{self, Policy};
use crate::{call, scope};

macro_rules! export {
    ($($name:ident($($argument:ident: $type:ty),*) $(-> $result:ty)? = $own:path;)*) => {
        /// Copies from other releases read it too, so it only ever grows at its end.
        #[repr(C)]
        struct Functions {
            size: usize,
            $($name: unsafe extern "C" fn($($type),*) $(-> $result)?,)*
        }

        static OWN: Functions = Functions { size: size_of::<Functions>(), $($name: $own,)* };

        $(
            #[unsafe(no_mangle)]
            unsafe extern "C" fn $name($($argument: $type),*) $(-> $result)? {
                // SAFETY: every copy asks the same of its C caller.
                unsafe { (shared().$name)($($argument),*) }
            }
        )*
    };
}

export! {
    __virtine_call(
        name: *const c_char, entry: *const (), frame: *mut u8, size: usize,
        buffers: *const Buffer, count: usize
    ) = call::generated;
    __virtine_enter(policy: Option<&Policy>, catches: c_int) = scope::enter;
    __virtine_leave() -> Code = scope::leave;
    virtine_message() -> *const c_char = failure::message;
    virtine_backtrace(text: *mut u8, room: usize) -> usize = failure::backtrace;
    virtine_policy_new() -> Box<Policy> = policy::new;
    virtine_policy_free(policy: Option<Box<Policy>>) = policy::free;
    virtine_set(policy: Option<&Policy>, setting: c_uint, value: usize) -> c_int = policy::set;
    virtine_reset(policy: Option<&Policy>) -> c_int = policy::reset;
    virtine_cancel(policy: Option<&Policy>) -> c_int = policy::cancel;
    virtine_grant_read(policy: Option<&Policy>, descriptor: c_int) -> c_int = policy::grant_read;
    virtine_grant_write(policy: Option<&Policy>, descriptor: c_int) -> c_int = policy::grant_write;
    virtine_grant_clock(policy: Option<&Policy>) -> c_int = policy::grant_clock;
    virtine_serve(
        policy: Option<&Policy>, id: c_uint, server: Option<Server>, data: *mut c_void
    ) -> c_int = policy::serve;
    virtine_handle(
        policy: Option<&Policy>, number: c_uint, handler: Option<Handler>, data: *mut c_void
    ) -> c_int = policy::handle;
    virtine_readable(
        request: &mut CRequest<'_, '_>, address: u64, length: u64
    ) -> *const u8 = handlers::readable;
    virtine_writable(
        request: &mut CRequest<'_, '_>, address: u64, length: u64
    ) -> *mut u8 = handlers::writable;
}

/// The sizes of the note's name and value, its type, and its name. The value is an offset from itself.
const NOTE: &[u8; 20] = b"\x08\0\0\0\x04\0\0\0\x01\0\0\0virtine\0";

global_asm!(
    ".pushsection .note.virtine, \"a\", @note",
    ".balign 4",
    ".long 8, 4, 1",
    ".asciz \"virtine\"",
    ".long {} - .",
    ".popsection",
    sym OWN,
);

fn shared() -> &'static Functions {
    static CHOSEN: AtomicPtr<Functions> = AtomicPtr::new(ptr::null_mut());
    if CHOSEN.load(Acquire).is_null() {
        CHOSEN.store(choose().cast_mut(), Release);
    }
    // SAFETY: it is a static of an object that stays loaded.
    unsafe { &*CHOSEN.load(Acquire) }
}

#[cold]
fn choose() -> *const Functions {
    if virtine::is_inside() {
        return &raw const OWN;
    }
    let errno = crate::errno();
    // Another thread may unload the first copy before it is kept.
    loop {
        let (found, code) = first();
        virtine::keep_loaded(code);
        if first().0 == found {
            crate::set_errno(errno);
            return found;
        }
    }
}

/// The first copy that has all the functions of this one, and an address in its code.
fn first() -> (*const Functions, *const ()) {
    type Found = (*const Functions, *const ());
    unsafe extern "C" fn visit(info: *mut libc::dl_phdr_info, _: usize, to: *mut c_void) -> c_int {
        // SAFETY: the C library passes a valid record and keeps its object loaded meanwhile, and
        // `to` is the variable from below. The search ends at this copy, before any object that
        // the loader may still be relocating.
        unsafe {
            match find(&*info).filter(|&other| other.cast::<usize>().read() >= OWN.size) {
                Some(other) => *to.cast::<Found>() = (other, (*other).__virtine_call as *const ()),
                None => return 0,
            }
        }
        1
    }
    let mut found: Found = (&raw const OWN, OWN.__virtine_call as *const ());
    // SAFETY: `visit` takes the variable that it is given here.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut found).cast()) };
    found
}

/// # Safety
///
/// `object` must be what `dl_iterate_phdr` is passing to its callback.
unsafe fn find(object: &libc::dl_phdr_info) -> Option<*const Functions> {
    // SAFETY: the record has that many program headers.
    let headers = unsafe { slice::from_raw_parts(object.dlpi_phdr, object.dlpi_phnum.into()) };
    let is_loaded = |notes: &libc::Elf64_Phdr| {
        let mut loaded = headers.iter().filter(|it| it.p_type == libc::PT_LOAD);
        loaded.any(|it| notes.p_vaddr.wrapping_sub(it.p_vaddr) < it.p_filesz)
    };
    headers.iter().filter(|it| it.p_type == libc::PT_NOTE && is_loaded(it)).find_map(|notes| {
        let start = usize::try_from(object.dlpi_addr.wrapping_add(notes.p_vaddr)).ok()?;
        let size = usize::try_from(notes.p_filesz).ok()?;
        // SAFETY: the segment is loaded, and nothing writes to notes.
        let bytes = unsafe { slice::from_raw_parts(ptr::with_exposed_provenance(start), size) };
        let value = bytes.windows(NOTE.len()).position(|here: &[u8]| here == NOTE)? + NOTE.len();
        let offset = i32::from_le_bytes(*bytes[value..].first_chunk()?);
        Some(ptr::with_exposed_provenance((start + value).wrapping_add_signed(offset as isize)))
    })
}
