// SPDX-License-Identifier: MIT OR Apache-2.0

//! Builds the guest's root: the host's files beneath a throw-away overlay.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use fclab_protocol::agent::{PACKED_TOOLS, Setup, TOOLS};
use rustix::mount::{mount_bind, mount_move};

use crate::files::{Files, NEW_ROOT, PASSED_ON};
use crate::mount::{KERNEL_FILE_SYSTEMS, mount};
use crate::{AgentError, Context};

/// Mounts all that needs nothing of the host.
pub fn prepare() -> Result<Files, AgentError> {
    for folder in [PACKED_TOOLS, TOOLS] {
        fs::create_dir_all(folder).doing(format!("create {folder}"))?;
    }
    mount_bind(PACKED_TOOLS, TOOLS).doing(format!("mount {TOOLS}"))?;
    add_usual_mounts()?;
    Files::mount()
}

/// Moves those mounts and this process into the new root.
pub fn enter(files: &Files, setup: &Setup) -> Result<(), AgentError> {
    files.connect(&setup.writable)?;
    for folder in setup.writable.iter().map(Path::new) {
        let under = |root| Path::new(root).join(folder.strip_prefix("/").unwrap_or(folder));
        mount_bind(under(PASSED_ON), under(NEW_ROOT))
            .doing(format!("mount {} for writing", folder.display()))?;
    }

    for (_, path) in KERNEL_FILE_SYSTEMS {
        mount_move(path, format!("{NEW_ROOT}{path}")).doing(format!("move {path}"))?;
    }
    std::env::set_current_dir(NEW_ROOT).doing("enter the new root")?;
    mount_move(".", "/").doing("move the new root")?;
    rustix::process::chroot(".").doing("change the root")
}

/// Adds what programs expect of a booted system.
fn add_usual_mounts() -> Result<(), AgentError> {
    mount("devpts", "devpts", "/dev/pts", "mode=620,ptmxmode=666")?;
    mount("tmpfs", "tmpfs", "/dev/shm", "")?;
    for (link, target) in [("fd", ""), ("stdin", "/0"), ("stdout", "/1"), ("stderr", "/2")] {
        symlink(format!("/proc/self/fd{target}"), format!("/dev/{link}"))
            .doing(format!("create /dev/{link}"))?;
    }
    let extras = [
        ("debugfs", "/sys/kernel/debug"),
        ("tracefs", "/sys/kernel/tracing"),
        ("cgroup2", "/sys/fs/cgroup"),
    ];
    // sysfs has the mount point exactly if the kernel has the file system.
    let mut known = extras.into_iter().filter(|(_, path)| Path::new(path).exists());
    known.try_for_each(|(kind, path)| mount(kind, kind, path, ""))
}
