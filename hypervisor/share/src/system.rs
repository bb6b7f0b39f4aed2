// SPDX-License-Identifier: MIT OR Apache-2.0

//! Another distribution's tree, which the guest gets as its root.

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::grafts::{Graft, Grafts};
use crate::options::Options;
use crate::privacy::Privacy;
use crate::root::Root;

/// A tree has at least one of these.
const SIGNS: [&str; 5] = ["bin", "etc", "lib", "sbin", "usr"];
/// The host's folder at any of these would hide the tree's programs or settings.
const NEVER_REPLACED: [&str; 11] = [
    "/bin",
    "/etc",
    "/lib",
    "/lib64",
    "/sbin",
    "/usr",
    "/usr/bin",
    "/usr/lib",
    "/usr/lib64",
    "/usr/sbin",
    "/var",
];
/// An unpacked container image may lack them.
const MOUNT_POINTS: [&str; 3] = ["/dev", "/proc", "/sys"];

#[derive(Clone)]
pub(crate) struct System {
    pub root: Root,
    pub fd: Arc<OwnedFd>,
    /// The same rules as on the host. The tree may be the disk of a real machine.
    pub privacy: Privacy,
}

impl System {
    pub fn is_one(path: &Path) -> bool {
        SIGNS.iter().any(|name| path.join(name).symlink_metadata().is_ok())
    }

    pub fn new(root: Root, fd: OwnedFd, options: &Options) -> Self {
        let inside = |paths: &[PathBuf]| {
            paths.iter().filter(|path| root.locate(path).is_some()).cloned().collect()
        };
        let own = Options {
            homes: inside(&options.homes),
            opened: inside(&options.opened),
            guarded: inside(&options.guarded),
            is_nested: options.is_nested,
            ..Options::default()
        };
        Self { privacy: Privacy::new(&root, &own), root, fd: fd.into() }
    }

    /// Keeps the host's `paths` where they are. The error is one that cannot be kept.
    pub fn share(grafts: &mut Grafts, mut paths: Vec<PathBuf>) -> Result<(), PathBuf> {
        MOUNT_POINTS.iter().for_each(|path| grafts.add_directory(path, 0o755));
        grafts.add_directory("/root", 0o700);
        grafts.add_directory("/tmp", 0o1777);
        paths.retain(|path| path.parent().is_some());
        paths.sort();
        paths.dedup_by(|inner, outer| inner.starts_with(outer));
        for path in paths {
            if NEVER_REPLACED.map(Path::new).contains(&path.as_path()) {
                return Err(path);
            }
            grafts.add(&path, Graft::Host);
        }
        Ok(())
    }
}
