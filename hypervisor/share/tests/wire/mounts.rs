// SPDX-License-Identifier: MIT OR Apache-2.0
//! Hidden directories, and hosts with several mounts.

use std::collections::HashSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;

use fclab_share::{Export, ExportError};
use rustix::io::Errno;
use rustix::mount::{MountFlags, mount, mount_bind, mount_bind_recursive};

use crate::client::{Client, ROOT};
use crate::host::in_own_process;

fn with_private_mounts(body: impl FnOnce(&Path)) {
    let unshare = ["unshare", "--map-root-user", "--mount"];
    if Command::new("env").args(unshare).arg("true").status().unwrap().success() {
        in_own_process(&unshare, body);
    } else {
        eprintln!("skipped: this host allows no user namespace");
    }
}

#[test]
fn proc_sys_and_dev_are_empty() {
    let mut c = Client::new(Export::new(&[]).unwrap());
    for (path, entry) in [("proc", "self"), ("sys", "kernel"), ("dev", "null"), ("dev", "shm")] {
        let dir = c.at(path);
        assert_eq!(c.attr(dir).unwrap().mode & 0o170_000, 0o040_000);
        assert_eq!(c.entries(dir), []);
        assert_eq!(c.walk(dir, entry), Err(Errno::NOENT));
    }
}

#[test]
fn their_file_systems_are_empty_wherever_they_are_mounted() {
    with_private_mounts(|root| {
        let mut sources = vec![("/proc", "self"), ("/sys", "kernel"), ("/dev/pts", "ptmx")];
        if fs::read_to_string("/proc/mounts").unwrap().contains(" /dev devtmpfs ") {
            sources.push(("/dev", "null"));
        }
        let mut c = Client::new(Export::rooted(root, &[]).unwrap());
        for (source, entry) in sources {
            let target = root.join(entry);
            fs::create_dir(&target).unwrap();
            let walked_before = c.at(entry);
            mount_bind_recursive(source, &target).unwrap();
            assert!(target.join(entry).exists());
            assert_eq!(c.walk(walked_before, entry), Err(Errno::NOENT));
            let dir = c.at(entry);
            assert_eq!(c.entries(dir), []);
            assert_eq!(c.walk(dir, entry), Err(Errno::NOENT));
            assert!(matches!(Export::rooted(root, &[target]), Err(ExportError::Hidden(_))));
        }
        fs::write(root.join("single"), "").unwrap();
        mount_bind("/proc/version", root.join("single")).unwrap();
        assert_eq!(c.walk(ROOT, "single"), Err(Errno::ACCESS));
    });
}

#[test]
fn qids_differ_across_mounts() {
    with_private_mounts(|root| {
        let mut c = Client::new(Export::rooted(root, &[]).unwrap());
        let (mut inodes, mut qids) = (HashSet::new(), HashSet::new());
        for name in ["a", "b"] {
            fs::create_dir(root.join(name)).unwrap();
            mount("tmpfs", root.join(name), "tmpfs", MountFlags::empty(), None).unwrap();
            inodes.insert(root.join(name).metadata().unwrap().ino());
            let dir = c.at(name);
            qids.insert(c.attr(dir).unwrap().qid);
        }
        assert_eq!((inodes.len(), qids.len()), (1, 2));
    });
}
