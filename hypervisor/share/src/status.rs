// SPDX-License-Identifier: MIT OR Apache-2.0
//! A file's status as the guest sees it: with a unique number, and with the guest's owners.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use fclab_protocol::files::Attr;
use rustix::fs::Stat;
use rustix::io::{Errno, Result};
use rustix::process::{getegid, geteuid};
use serde::{Deserialize, Serialize};

use crate::options::Options;
use crate::root::Root;

/// The low bits of an inode number, which an id carries unchanged.
const INODE_BITS: u32 = 48;
/// The entries of `/` that hold the system.
const SYSTEM_FOLDERS: [&str; 15] = [
    "bin", "boot", "etc", "lib", "lib32", "lib64", "libx32", "nix", "opt", "run", "sbin", "snap",
    "srv", "usr", "var",
];
/// Directories that belong to the system, while what is in them belongs to users.
const SHARED_FOLDERS: [&str; 7] = ["/", "/home", "/media", "/mnt", "/run/user", "/tmp", "/var/tmp"];
/// Places of the system's beneath which a working directory is a project.
const PROJECT_PARENTS: [&str; 5] = ["/opt", "/srv", "/usr/local/src", "/usr/src", "/var"];

/// Gives the host user's files to a user of the guest.
#[derive(Clone)]
pub(crate) struct Owners {
    host: (u32, u32),
    guest: (u32, u32),
    /// Folders that are the user's even among the system's.
    own: Vec<PathBuf>,
}

impl Owners {
    pub fn new(root: &Root, options: &Options, writable: &[PathBuf]) -> Self {
        let is_project = |path: &PathBuf| {
            PROJECT_PARENTS.iter().any(|place| path.starts_with(place) && path != Path::new(place))
        };
        let projects = options.working_directory.iter().chain(&options.homes);
        let projects = projects.filter_map(|path| root.locate(path)).filter(is_project);
        Self {
            host: (geteuid().as_raw(), getegid().as_raw()),
            guest: options.owner,
            own: projects.chain(writable.iter().cloned()).collect(),
        }
    }

    fn of(&self, path: &Path, stat: &Stat) -> (u32, u32) {
        // If the host user is root, the owner alone does not tell their files from the system's.
        let is_users = |id| id != 0 || !self.is_systems(path);
        let map =
            |id, host, guest| if id == host && id != guest && is_users(id) { guest } else { id };
        (map(stat.st_uid, self.host.0, self.guest.0), map(stat.st_gid, self.host.1, self.guest.1))
    }

    fn is_systems(&self, path: &Path) -> bool {
        if self.own.iter().any(|folder| path.starts_with(folder)) {
            return false;
        }
        match SHARED_FOLDERS.iter().rfind(|place| path.starts_with(place)) {
            Some(place) if path == Path::new(place) => true,
            Some(&"/") => SYSTEM_FOLDERS.iter().any(|top| path.iter().nth(1) == Some(top.as_ref())),
            _ => false,
        }
    }
}

/// Fits a device and an inode number into 64 bits without collisions, by numbering the few
/// combinations of device and high inode bits that occur.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Ids {
    prefixes: HashMap<(u64, u64), u16>,
}

impl Ids {
    pub fn of(&mut self, stat: &Stat) -> Result<u64> {
        let key = (stat.st_dev, stat.st_ino >> INODE_BITS);
        let prefix = match self.prefixes.get(&key) {
            Some(&prefix) => prefix,
            None => {
                // The last prefix is for the files that the guest makes in its overlay.
                let next = u16::try_from(self.prefixes.len()).ok().filter(|&next| next < u16::MAX);
                *self.prefixes.entry(key).or_insert(next.ok_or(Errno::OVERFLOW)?)
            }
        };
        Ok(u64::from(prefix) << INODE_BITS | stat.st_ino & ((1 << INODE_BITS) - 1))
    }

    pub fn attr(&mut self, owners: &Owners, path: &Path, stat: &Stat) -> Result<Attr> {
        let (uid, gid) = owners.of(path, stat);
        Ok(Attr { id: self.of(stat)?, uid, gid, ..stat.into() })
    }
}
