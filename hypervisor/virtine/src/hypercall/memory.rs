// SPDX-License-Identifier: MIT OR Apache-2.0

//! The system calls with which allocators get memory, and give it back.

use super::Request;
use crate::Result;
use crate::abi::failure;
use crate::address::PAGE;

/// Advice that may be ignored. `MADV_WIPEONFORK` is not among it: a random number generator that
/// relies on it would repeat itself in every call.
const HINTS: [i32; 10] = [
    libc::MADV_NORMAL,
    libc::MADV_RANDOM,
    libc::MADV_SEQUENTIAL,
    libc::MADV_WILLNEED,
    libc::MADV_FREE,
    libc::MADV_HUGEPAGE,
    libc::MADV_NOHUGEPAGE,
    libc::MADV_DONTDUMP,
    libc::MADV_DODUMP,
    libc::MADV_DONTFORK,
];

/// `None` if the request is not about the heap.
pub fn answer(request: &mut Request<'_>) -> Result<Option<i64>> {
    let ([address, length, ..], third) = (request.args, request.int(2));
    let number = request.number();
    if number == libc::SYS_mmap && is_anonymous(request) {
        return map(request).map(Some);
    }
    let operation = request.int(0);
    let vm = &mut *request.vm;
    Ok(Some(match number {
        libc::SYS_brk => {
            vm.memory.clear(&vm.heap.set_brk(address));
            vm.heap.brk().cast_signed()
        }
        libc::SYS_munmap if !address.is_multiple_of(PAGE) => failure(libc::EINVAL),
        libc::SYS_munmap => {
            vm.memory.clear(&vm.heap.unmap(address, length));
            0
        }
        // Page tables never change, so the heap stays readable and writable, and nothing else does.
        libc::SYS_mprotect => match vm.heap.allocated(address, length) {
            Some(_) if third & libc::PROT_EXEC == 0 => 0,
            _ => failure(libc::EACCES),
        },
        libc::SYS_madvise if HINTS.contains(&third) => 0,
        libc::SYS_madvise => match vm.heap.allocated(address, length) {
            Some(pages) if third == libc::MADV_DONTNEED => {
                vm.memory.clear(&pages);
                0
            }
            _ => failure(libc::EINVAL),
        },
        // `realloc` copies instead, and secrets do without a lock.
        libc::SYS_mremap | libc::SYS_mlock | libc::SYS_mlock2 | libc::SYS_munlock => {
            failure(libc::ENOSYS)
        }
        // It gives a mapping a name, or one of the hints.
        libc::SYS_prctl if is_about_memory(operation) => failure(libc::EINVAL),
        _ => return Ok(None),
    }))
}

fn is_about_memory(operation: i32) -> bool {
    [libc::PR_SET_VMA, libc::PR_GET_THP_DISABLE, libc::PR_SET_THP_DISABLE].contains(&operation)
}

pub fn is_anonymous(mmap: &Request<'_>) -> bool {
    mmap.int(3) & libc::MAP_ANONYMOUS != 0
}

fn map(request: &mut Request<'_>) -> Result<i64> {
    let ([address, length, ..], protection, flags) = (request.args, request.int(2), request.int(3));
    let vm = &mut *request.vm;
    let start = if length == 0 {
        return Ok(failure(libc::EINVAL));
    } else if protection & libc::PROT_EXEC != 0 {
        return Ok(failure(libc::EACCES));
    } else if flags & libc::MAP_HUGETLB != 0 {
        None
    } else if flags & libc::MAP_FIXED != 0 {
        vm.heap.allocated(address, length).inspect(|pages| vm.memory.clear(pages)).map(|_| address)
    } else if protection == libc::PROT_NONE || flags & libc::MAP_NORESERVE != 0 {
        // An allocator that is refused asks for less.
        vm.heap.reserve(length)
    } else {
        Some(vm.heap.map(length)?)
    };
    Ok(start.map_or(failure(libc::ENOMEM), u64::cast_signed))
}
