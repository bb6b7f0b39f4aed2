// SPDX-License-Identifier: MIT OR Apache-2.0

//! `control`: what it costs to get and lose a fastcall, and what fastcalls cost everything else.

use std::arch::asm;
use std::os::unix::process::parent_id;
use std::time::Duration;
use std::{fs, thread};

use fastcall::abi::{self, fastcall_test_args};
use rustix::io::Errno;
use rustix::process::{Pid, WaitOptions, waitpid};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use crate::providers::{Examples, PAGE, Registered};
use crate::system::set_realtime_priority;
use crate::{Call, Doing, Meter, Result, checked};

/// Much of a dead process is freed by RCU. Without a pause for that, each fork takes fresh slabs, and
/// which of its allocations are slow depends on all that came before it.
const GRACE_PERIOD: Duration = Duration::from_millis(20);

/// What [`start_child`] takes for fork and vfork: system calls, or on arm64 the flags of `clone`.
#[cfg(target_arch = "x86_64")]
const FORKS: [libc::c_long; 2] = [libc::SYS_fork, libc::SYS_vfork];
#[cfg(target_arch = "aarch64")]
const FORKS: [libc::c_long; 2] =
    [libc::SIGCHLD as _, (libc::SIGCHLD | libc::CLONE_VM | libc::CLONE_VFORK) as _];

pub fn getppid(meter: &mut Meter, name: &str) -> Result {
    meter.call(name, Call::harmless(libc::SYS_getppid, 0), parent_id().into()).map(drop)
}

pub fn register(meter: &mut Meter) -> Result {
    let examples = Examples::open()?;
    for (case, request) in
        [("plain", abi::FASTCALL_EXAMPLES_NOOP), ("mappings", abi::FASTCALL_EXAMPLES_ARRAY)]
    {
        meter.iter_custom(&format!("register/{case}"), |clock| {
            let (made, cost) = clock.span(|| examples.register(request));
            made?.remove().doing("remove a fastcall").map(|()| cost)
        })?;
        meter.iter_custom(&format!("remove/{case}"), |clock| {
            let made = examples.register(request)?;
            let (outcome, cost) = clock.span(|| made.remove());
            outcome.doing("remove a fastcall").map(|()| cost)
        })?;
    }
    Ok(())
}

pub fn fork(meter: &mut Meter, case: &str, fastcalls: usize) -> Result {
    // Two private pages, as in the papers. A shared page is a mapping that fork must skip.
    let shared_size = if case.ends_with("-shared") { PAGE } else { 0 };
    let private_size = 2 * PAGE - shared_size;
    let regions = fastcall_test_args { private_size, shared_size, ..Default::default() };
    (0..fastcalls).try_for_each(|_| Registered::with_regions(regions).map(drop))?;
    keep_own_data_from_children()?;
    // The child must not run before fork has returned in the parent. That of vfork must.
    let (allowed, mut first) = (sched_getaffinity(None).doing("list the CPUs")?, CpuSet::new());
    first.set((0..CpuSet::MAX_CPU).find(|&cpu| allowed.is_set(cpu)).unwrap_or_default());
    sched_setaffinity(None, &first).doing("pin to a CPU")?;
    set_realtime_priority()?;
    let is_counted = meter.is_counting;
    for (name, number) in [("fork", FORKS[0]), ("vfork", FORKS[1])] {
        meter.iter_custom(&format!("{name}/{case}"), |clock| {
            let (child, cost) = clock.span(|| start_child(number));
            if child < 0 {
                return Err(Errno::from_raw_os_error(-child)).doing(name);
            }
            let end = waitpid(Pid::from_raw(child), WaitOptions::empty()).doing("reap a child")?;
            if end.and_then(|(_, status)| status.exit_status()) != Some(0) {
                return Err(format!("the child ended with {end:?}").into());
            }
            if is_counted {
                thread::sleep(GRACE_PERIOD);
            }
            Ok(cost)
        })?;
    }
    Ok(())
}

/// Leaves fork the C library and the stack to copy. This program's data and heap change with each of
/// its builds, and one page table more would look like a regression of the kernel.
fn keep_own_data_from_children() -> Result {
    // A static program's heap has the area for rseq, which the kernel writes in each child.
    if cfg!(target_feature = "crt-static") {
        return Ok(());
    }
    // SAFETY: this only asks where the heap ends. The program lies below that, and the rest above.
    let heap_end = unsafe { libc::sbrk(0) }.addr();
    for line in fs::read_to_string("/proc/self/maps").doing("list the mappings")?.lines() {
        let mut fields = line.split(['-', ' ']);
        let mut address = || usize::from_str_radix(fields.next()?, 16).ok();
        let is_code = line.contains(" r-xp ");
        if let Some((start, end)) =
            address().zip(address()).filter(|it| it.0 < heap_end && !is_code)
        {
            // SAFETY: this process keeps the memory, and its children touch none.
            checked(unsafe { libc::madvise(start as _, end - start, libc::MADV_DONTFORK) })
                .doing("keep memory from children")?;
        }
    }
    Ok(())
}

/// Forks or vforks a child that exits at once. Gives its PID, or a negated `errno`.
#[inline]
fn start_child(number: libc::c_long) -> i32 {
    let result;
    #[cfg(target_arch = "aarch64")]
    // SAFETY: the child touches no memory and never leaves this block, so it may share the stack.
    unsafe {
        asm!(
            "svc 0", "cbnz w0, 2f", "mov x8, {exit}", "svc 0", "2:",
            exit = const libc::SYS_exit,
            in("x8") libc::SYS_clone, in("x0") number, lateout("x0") result, in("x1") 0,
            options(nostack),
        );
    }
    #[cfg(target_arch = "x86_64")]
    // SAFETY: the child touches no memory and never leaves this block, so it may share the stack.
    unsafe {
        asm!(
            "syscall; test eax, eax; jnz 2f",
            "mov eax, {exit}; syscall",
            "2:",
            exit = const libc::SYS_exit,
            in("rax") number, lateout("eax") result, in("rdi") 0, out("rcx") _, out("r11") _,
            options(nostack),
        );
    }
    result
}
