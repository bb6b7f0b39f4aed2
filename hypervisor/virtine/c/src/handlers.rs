// SPDX-License-Identifier: MIT OR Apache-2.0

//! Hypercalls that the program answers itself.

use std::ffi::c_void;
use std::ptr;

use virtine::{Error, Request, Result};

pub type Server = unsafe extern "C" fn(*mut c_void, *const u8, usize, *mut u8, usize) -> i64;
pub type Handler = unsafe extern "C" fn(*mut c_void, *mut CRequest<'_, '_>, *const u64) -> i64;

/// `virtine_request`.
pub struct CRequest<'a, 'b> {
    request: &'a mut Request<'b>,
    error: Option<Error>,
}

/// The first argument of a `read` or `write`.
#[allow(clippy::cast_possible_truncation, reason = "the argument is an int")]
pub fn descriptor(request: &Request<'_>) -> i32 {
    request.args()[0] as i32
}

pub fn serve(server: Server, data: usize, request: &mut Request<'_>) -> Result<i64> {
    let [input, length, output, room, ..] = request.args();
    // A copy, since the guest may make the two overlap.
    let input = request.bytes(input, length)?.to_vec();
    let output = request.bytes_mut(output, room)?;
    let data = ptr::with_exposed_provenance_mut(data);
    // SAFETY: the program gave this function and its data, and both buffers are this long.
    let reply =
        unsafe { server(data, input.as_ptr(), input.len(), output.as_mut_ptr(), output.len()) };
    Ok(if reply > room.cast_signed() { -i64::from(libc::ERANGE) } else { reply })
}

pub fn handle(handler: Handler, data: usize, request: &mut Request<'_>) -> Result<i64> {
    let (args, data) = (request.args(), ptr::with_exposed_provenance_mut(data));
    let mut call = CRequest { request, error: None };
    // SAFETY: the program gave this function and its data, and the rest outlives the call.
    let result = unsafe { handler(data, &raw mut call, args.as_ptr()) };
    call.error.map_or(Ok(result), Err)
}

pub extern "C" fn readable(call: &mut CRequest<'_, '_>, address: u64, length: u64) -> *const u8 {
    let bytes = call.request.bytes(address, length).map(<[u8]>::as_ptr);
    bytes.map_err(|error| call.error = Some(error)).unwrap_or(ptr::null())
}

pub extern "C" fn writable(call: &mut CRequest<'_, '_>, address: u64, length: u64) -> *mut u8 {
    let bytes = call.request.bytes_mut(address, length).map(<[u8]>::as_mut_ptr);
    bytes.map_err(|error| call.error = Some(error)).unwrap_or(ptr::null_mut())
}
