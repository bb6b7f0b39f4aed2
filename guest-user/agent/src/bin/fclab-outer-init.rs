// SPDX-License-Identifier: MIT OR Apache-2.0

//! The init of the outer machine of `emulated-kvm`. It prepares that machine, and becomes the VMM.
//!
//! When it ends, the kernel panics and QEMU ends too.

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::{fs, io};

use fclab_agent::{AgentError, Context, mount_kernel_file_systems, open_port};
use fclab_protocol::outer::{VMM, VMM_PORT, pmem_bar};

const TIME_SLICE_NS: u64 = 100_000;
/// The host reads the guest's memory where this machine has it, so no locked page may move.
const PAGES_STAY: [(&str, &str); 2] = [
    ("/proc/sys/vm/compact_unevictable_allowed", "0"),
    ("/sys/kernel/mm/transparent_hugepage/khugepaged/scan_sleep_millisecs", "4294967295"),
];

fn main() -> Result<(), String> {
    start_vmm().map_err(|error| error.to_string())
}

fn start_vmm() -> Result<(), AgentError> {
    mount_kernel_file_systems()?;
    shorten_time_slice().doing("shorten the time slice")?;
    for (setting, value) in PAGES_STAY {
        fs::write(setting, value).doing(format!("set {setting}"))?;
    }
    // No driver enables the device.
    if pmem_bar().exists() {
        fs::write(pmem_bar().with_file_name("enable"), "1")
            .doing("enable the persistent memory")?;
    }
    Err(Command::new(VMM).stdin(open_port(VMM_PORT)?).exec()).doing("start the VMM")
}

/// Lets a thread of this process that wakes up run at once. A vCPU that sends an IPI spins until the
/// other has taken it, and on one CPU would otherwise do so until the next tick.
fn shorten_time_slice() -> io::Result<()> {
    let attributes = libc::sched_attr {
        size: size_of::<libc::sched_attr>().try_into().map_err(io::Error::other)?,
        sched_policy: libc::SCHED_OTHER.cast_unsigned(),
        sched_flags: 0,
        sched_nice: 0,
        sched_priority: 0,
        sched_runtime: TIME_SLICE_NS,
        sched_deadline: 0,
        sched_period: 0,
    };
    // SAFETY: the kernel only reads the struct, whose size it is told.
    match unsafe { libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
