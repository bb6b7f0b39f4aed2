// SPDX-License-Identifier: MIT OR Apache-2.0

//! What every virtine gets: the system calls without which allocators, stdio and common libraries
//! fail. None of them tells anything about the host, or changes it.

use std::io;
use std::mem::offset_of;

use super::{Request, clock, files, memory};
use crate::abi::{Hypercall, syscall_result};
use crate::{Error, Result};

const MAX_MESSAGE: u64 = 4096;
/// The time limit does not interrupt the host, so it never works for long on one request.
const MAX_RANDOM_BYTES: u64 = 64 << 10;
/// Of the process, and of its thread.
pub const THREAD_ID: i64 = 1;
const NOBODY: i64 = 65534;

pub fn answer(request: &mut Request<'_>) -> Result<i64> {
    let [first, second, third, ..] = request.args;
    let message = || {
        let bytes = request.bytes(first, second.min(MAX_MESSAGE));
        bytes.map(|bytes| String::from_utf8_lossy(bytes).into())
    };
    match request.hypercall {
        Hypercall::PANIC => return Err(Error::Panicked(message()?)),
        Hypercall::CANNOT_COPY => return Err(Error::Encoding(message()?)),
        _ => {}
    }
    if let Some(result) = memory::answer(request)? {
        return Ok(result);
    }
    if let Some(result) = files::answer(request)? {
        return Ok(result);
    }
    Ok(match request.number() {
        libc::SYS_getrandom => fill_at_random(request, first, second)?,
        libc::SYS_clock_gettime if request.vm.has_clock && clock::is_monotonic(request.int(0)) => {
            clock::answer(request)?
        }
        // glibc's `qsort` asks whether it can afford a buffer.
        libc::SYS_sysinfo => describe_memory(request, first)?,
        // There is one CPU, and no other thread.
        libc::SYS_sched_getaffinity if second >= 8 => put(request, third, &1u64.to_le_bytes(), 8)?,
        libc::SYS_getcpu => {
            put(request, first, &[0; 4], 0).and(put(request, second, &[0; 4], 0))?
        }
        libc::SYS_sched_yield => 0,
        libc::SYS_futex if request.int(1) & libc::FUTEX_CMD_MASK == libc::FUTEX_WAKE => 0,
        libc::SYS_gettid | libc::SYS_getpid => THREAD_ID,
        libc::SYS_getuid | libc::SYS_geteuid | libc::SYS_getgid | libc::SYS_getegid => NOBODY,
        libc::SYS_tgkill if request.int(2) == libc::SIGABRT => return Err(Error::Aborted),
        libc::SYS_rt_sigprocmask if is_abort(request) => return Err(Error::Aborted),
        // No signal ever comes.
        libc::SYS_rt_sigprocmask => put(request, third, &[0; 8], 0)?,
        libc::SYS_exit | libc::SYS_exit_group => return Err(Error::Exited(request.int(0))),
        _ => return Err(Error::SystemCall(request.hypercall.number())),
    })
}

/// Writes `bytes` unless `address` is null, and gives `result`.
fn put(request: &mut Request<'_>, address: u64, bytes: &[u8], result: i64) -> Result<i64> {
    if address != 0 {
        request.vm.memory.write(address, bytes)?;
    }
    Ok(result)
}

/// Fills in a `struct sysinfo` in which the heap is all the memory, counted in bytes.
fn describe_memory(request: &mut Request<'_>, to: u64) -> Result<i64> {
    let heap = &request.vm.memory.layout.heap;
    let mut words = [0; size_of::<libc::sysinfo>() / 8];
    words[offset_of!(libc::sysinfo, totalram) / 8] = heap.end - heap.start;
    words[offset_of!(libc::sysinfo, mem_unit) / 8] = 1;
    request.vm.memory.write(to, words.map(u64::to_le_bytes).as_flattened()).map(|()| 0)
}

/// Before glibc 2.41, `abort` begins by unblocking SIGABRT.
fn is_abort(request: &Request<'_>) -> bool {
    let signals = request.vm.memory.word(request.args[1]);
    request.int(0) == libc::SIG_UNBLOCK && signals.is_ok_and(|set| set == 1 << (libc::SIGABRT - 1))
}

pub fn fill_at_random(request: &mut Request<'_>, address: u64, length: u64) -> Result<i64> {
    Ok(syscall_result(random(request.bytes_mut(address, length.min(MAX_RANDOM_BYTES))?)))
}

pub fn random(buffer: &mut [u8]) -> io::Result<usize> {
    // SAFETY: the buffer is writable, and this long.
    let count = unsafe { libc::getrandom(buffer.as_mut_ptr().cast(), buffer.len(), 0) };
    count.try_into().map_err(|_| io::Error::last_os_error())
}
