// SPDX-License-Identifier: MIT OR Apache-2.0

//! The kernel that the worker runs on.

use std::fs;
use std::path::Path;

use fclab_protocol::bench::System;

use crate::error::{Doing, Result, checked};

pub fn describe() -> System {
    let text = |path: &Path| fs::read_to_string(path).unwrap_or_default().trim().to_owned();
    let cpuinfo = text("/proc/cpuinfo".as_ref());
    let cpu = |key| {
        let mut fields = cpuinfo.lines().filter_map(|line| line.split_once(':'));
        fields.find(|(name, _)| name.trim() == key).map_or("", |(_, value)| value.trim())
    };
    let files = fs::read_dir("/sys/devices/system/cpu/vulnerabilities").into_iter().flatten();
    let state = |it: fs::DirEntry| (it.file_name().to_string_lossy().into(), text(&it.path()));
    System {
        kernel_release: rustix::system::uname().release().to_string_lossy().into(),
        kernel_arguments: text("/proc/cmdline".as_ref()),
        mitigations: files.flatten().map(state).collect(),
        cpu_model: cpu("model name").into(),
        cpu_flags: cpu("flags").split(' ').map(Into::into).collect(),
        has_kpti: fclab_tools::has_kpti().ok(),
    }
}

/// Lets nothing else run while this process can, and its children only when it waits.
pub fn set_realtime_priority() -> Result {
    let priority = libc::sched_param { sched_priority: 1 };
    // SAFETY: the kernel only reads the struct.
    let result = unsafe { libc::sched_setscheduler(0, libc::SCHED_FIFO, &raw const priority) };
    checked(result).map(drop).doing("take a real-time priority")
}
