// SPDX-License-Identifier: MIT OR Apache-2.0
//! The parts of the host that are kernel interfaces rather than files, and are never served.

use std::io;
use std::path::Path;

use rustix::fs::{self, FsWord};

use crate::host::HostFile;

const DIRECTORIES: [&str; 3] = ["/proc", "/sys", "/dev"];

/// `statfs` types of what is normally mounted at or under [`DIRECTORIES`].
const FILE_SYSTEMS: [FsWord; 18] = [
    0x0000_9fa0, // proc
    0x6265_6572, // sysfs
    0x0000_1cd1, // devpts
    0x0027_e0eb, // cgroup
    0x6367_7270, // cgroup2
    0x6462_6720, // debugfs
    0x7472_6163, // tracefs
    0x7363_6673, // securityfs
    0xf97c_ff8c, // selinuxfs
    0x4341_5d53, // smackfs
    0xcafe_4a11, // bpf
    0x6265_6570, // configfs
    0xde5e_81e4, // efivarfs
    0x6165_676c, // pstore
    0x4249_4e4d, // binfmt_misc
    0x6573_5543, // fusectl
    0x1980_0202, // mqueue
    0x6e73_6673, // nsfs
];

/// Whether `path` is at or under one of the directories that are served empty.
pub(crate) fn is_hidden_path(path: &Path) -> bool {
    DIRECTORIES.iter().any(|directory| path.starts_with(directory))
}

/// Recognises the hidden file systems wherever they are mounted.
#[derive(Clone, Copy)]
pub(crate) struct HiddenMounts {
    /// devtmpfs reports the type of tmpfs, so only its device number gives it away. A kernel
    /// has one instance, which later mounts share.
    devtmpfs: Option<u64>,
}

impl HiddenMounts {
    pub fn find() -> io::Result<Self> {
        let table = std::fs::read("/proc/self/mountinfo")?;
        Ok(Self { devtmpfs: String::from_utf8_lossy(&table).lines().find_map(devtmpfs_device) })
    }

    pub fn contain(&self, file: &HostFile) -> rustix::io::Result<bool> {
        Ok(self.devtmpfs == Some(file.stat.st_dev)
            || FILE_SYSTEMS.contains(&fs::fstatfs(&file.fd)?.f_type))
    }
}

fn devtmpfs_device(mountinfo_line: &str) -> Option<u64> {
    let (mount, _) = mountinfo_line.split_once(" - devtmpfs ")?;
    let (major, minor) = mount.split(' ').nth(2)?.split_once(':')?;
    Some(fs::makedev(major.parse().ok()?, minor.parse().ok()?))
}
