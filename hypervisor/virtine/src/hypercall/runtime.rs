// SPDX-License-Identifier: MIT OR Apache-2.0

//! What every virtine gets: the few system calls without which `malloc`, `printf` and `HashMap`
//! fail. None of them tells anything about the host, or changes it.

use std::io;
use std::mem::{self, offset_of};
use std::ops::Range;

use super::Request;
use crate::abi::{Hypercall, failure, low_half, syscall_result};
use crate::address::PAGE;
use crate::machine::Vm;
use crate::{Error, Result};

const MAX_MESSAGE: u64 = 4096;
/// What Linux gives without ever blocking or being interrupted.
const MAX_RANDOM_BYTES: u64 = 256;
pub const THREAD_ID: i64 = 1;

pub fn answer(request: &mut Request<'_>) -> Result<i64> {
    let [first, second, ..] = request.args;
    let message = || {
        let bytes = request.bytes(first, second.min(MAX_MESSAGE));
        bytes.map(|bytes| String::from_utf8_lossy(bytes).into())
    };
    match request.hypercall {
        Hypercall::PANIC => return Err(Error::Panicked(message()?)),
        Hypercall::CANNOT_COPY => return Err(Error::Encoding(message()?)),
        _ => {}
    }
    let number = request.number();
    let follows_gettid = mem::replace(&mut request.vm.follows_gettid, number == libc::SYS_gettid);
    Ok(match number {
        libc::SYS_brk => {
            let freed = request.vm.heap.set_brk(first);
            clear(request.vm, &freed);
            request.vm.heap.brk().cast_signed()
        }
        libc::SYS_mmap if is_plain_memory(request) => request.vm.heap.map(second)?.cast_signed(),
        libc::SYS_munmap if !first.is_multiple_of(PAGE) => failure(libc::EINVAL),
        libc::SYS_munmap => {
            let freed = request.vm.heap.unmap(first, second);
            clear(request.vm, &freed);
            0
        }
        // Allocators do without.
        libc::SYS_mremap | libc::SYS_madvise => failure(libc::ENOSYS),
        libc::SYS_getrandom => {
            syscall_result(random(request.bytes_mut(first, second.min(MAX_RANDOM_BYTES))?))
        }
        // glibc's `qsort` asks whether it can afford a buffer.
        libc::SYS_sysinfo => describe_memory(request, first)?,
        // stdio asks, to choose a buffer.
        libc::SYS_fstat => failure(libc::ENOSYS),
        libc::SYS_newfstatat if request.bytes(second, 1)? == [0] => failure(libc::ENOSYS),
        // `dprintf`, `perror`, `isatty` and `fdopen` ask. To them every descriptor is a pipe.
        libc::SYS_lseek => failure(libc::ESPIPE),
        libc::SYS_dup => failure(libc::EMFILE),
        libc::SYS_ioctl if u64::from(low_half(second)) == libc::TCGETS => failure(libc::ENOTTY),
        libc::SYS_fcntl if request.int(1) == libc::F_GETFL => libc::O_RDWR.into(),
        // There is no other thread to wake.
        libc::SYS_futex if request.int(1) & libc::FUTEX_CMD_MASK == libc::FUTEX_WAKE => 0,
        libc::SYS_gettid => THREAD_ID,
        // glibc's `raise` asks for both, and then calls `tgkill`. From 2.41, `abort` begins with it.
        libc::SYS_getpid if follows_gettid => THREAD_ID,
        libc::SYS_tgkill if request.int(2) == libc::SIGABRT => return Err(Error::Aborted),
        libc::SYS_rt_sigprocmask if is_abort(request) => return Err(Error::Aborted),
        libc::SYS_exit | libc::SYS_exit_group => return Err(Error::Exited(request.int(0))),
        _ => return Err(Error::SystemCall(request.hypercall.number())),
    })
}

/// Fills in a `struct sysinfo` in which the heap is all the memory, counted in bytes.
fn describe_memory(request: &mut Request<'_>, to: u64) -> Result<i64> {
    let heap = &request.vm.memory.layout.heap;
    let mut words = [0; size_of::<libc::sysinfo>() / 8];
    words[offset_of!(libc::sysinfo, totalram) / 8] = heap.end - heap.start;
    words[offset_of!(libc::sysinfo, mem_unit) / 8] = 1;
    request.vm.memory.write(to, words.map(u64::to_le_bytes).as_flattened()).map(|()| 0)
}

/// Whether an `mmap` asks for zeroed data, anywhere.
pub fn is_plain_memory(request: &Request<'_>) -> bool {
    request.int(2) == libc::PROT_READ | libc::PROT_WRITE
        && request.int(3) & (libc::MAP_ANONYMOUS | libc::MAP_FIXED) == libc::MAP_ANONYMOUS
}

/// Before glibc 2.41, `abort` begins by unblocking SIGABRT.
fn is_abort(request: &Request<'_>) -> bool {
    let signals = request.vm.memory.word(request.args[1]);
    request.int(0) == libc::SIG_UNBLOCK && signals.is_ok_and(|set| set == 1 << (libc::SIGABRT - 1))
}

fn clear(vm: &mut Vm, freed: &Range<u64>) {
    vm.memory.clear(freed, |address| vm.first_heap.is_allocated(address));
}

pub fn random(buffer: &mut [u8]) -> io::Result<usize> {
    // SAFETY: the buffer is writable, and this long.
    let count = unsafe { libc::getrandom(buffer.as_mut_ptr().cast(), buffer.len(), 0) };
    count.try_into().map_err(|_| io::Error::last_os_error())
}
