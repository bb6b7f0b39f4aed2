// SPDX-License-Identifier: MIT OR Apache-2.0

//! What the guest's tools share.

pub mod cost;

use std::io;
use std::process::ExitCode;

use rustix::process::Pid;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

/// The status for the end of a tool. An error goes to stderr.
pub fn exit_code(result: io::Result<()>) -> ExitCode {
    result.map_err(|error| eprintln!("{error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

/// Starts a child that runs `work`, and ends with 0 if that gives `true`.
///
/// # Safety
///
/// This process must have one thread, so that the child finds no lock taken.
pub unsafe fn fork(work: impl FnOnce() -> bool) -> io::Result<Pid> {
    // SAFETY: the caller promises that there is no other thread.
    let pid = unsafe { libc::fork() };
    if pid == 0 {
        let status = i32::from(!work());
        // SAFETY: it only ends the child, without the parent's clean-up.
        unsafe { libc::_exit(status) }
    }
    Pid::from_raw(pid.max(0)).ok_or_else(io::Error::last_os_error)
}

/// The CPUs that this thread may run on.
pub fn cpus() -> io::Result<Vec<usize>> {
    let allowed = sched_getaffinity(None)?;
    Ok((0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).collect())
}

/// Pins this thread to `cpu`.
pub fn move_to(cpu: usize) -> io::Result<()> {
    let mut only = CpuSet::new();
    only.set(cpu);
    Ok(sched_setaffinity(None, &only)?)
}

/// Whether page-table isolation is on.
pub fn has_kpti() -> io::Result<bool> {
    if cfg!(target_arch = "x86_64") {
        return Ok(std::fs::read_to_string("/proc/cpuinfo")?
            .split_whitespace()
            .any(|flag| flag == "pti"));
    }
    // On a CPU without Meltdown, only the log says so.
    const READ_ALL: i32 = 3;
    let mut log = vec![0_u8; 1 << 20];
    // SAFETY: the kernel writes at most that many bytes.
    let size = unsafe { libc::klogctl(READ_ALL, log.as_mut_ptr().cast(), 1 << 20) };
    log.truncate(size.try_into().map_err(|_| io::Error::last_os_error())?);
    Ok(String::from_utf8_lossy(&log).contains("detected: Kernel page table isolation"))
}
