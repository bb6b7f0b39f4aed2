// SPDX-License-Identifier: MIT OR Apache-2.0
//! Devices, FIFOs, sockets, setuid files and owners.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};

use rustix::fs::{CWD, FileType, Mode, mknodat};
use rustix::io::Errno;

use crate::host::Host;
use crate::message::*;

#[test]
fn devices_fifos_and_sockets_are_not_opened() {
    let host = Host::new();
    let mut c = host.connect();
    let rw = c.at("rw");
    // Anyone may make device 0:0, and no driver is behind it.
    for (name, kind) in [
        ("fifo", FileType::Fifo),
        ("socket", FileType::Socket),
        ("device", FileType::CharacterDevice),
    ] {
        let made = mknodat(CWD, host.path("rw").join(name), kind, Mode::RWXU, 0);
        if made == Err(Errno::PERM) && kind == FileType::CharacterDevice {
            eprintln!("this file system takes no device node");
            continue;
        }
        let node = c.walk(rw, name).unwrap();
        for flags in [RDONLY, WRONLY, RDWR | TRUNC] {
            assert_eq!(c.open(node, flags), Err(Errno::PERM));
            assert_eq!(c.create(rw, name, flags, 0o644), Err(Errno::PERM));
        }
        assert_eq!(c.set(node, SET_SIZE, 0), Err(Errno::PERM));
        if kind == FileType::CharacterDevice {
            assert_eq!(c.link(node, rw, "again"), Err(Errno::PERM));
            assert_eq!(c.set(node, SET_MODE, 0o666), Err(Errno::PERM));
        }
    }
}

#[test]
fn no_device_node_is_made() {
    let host = Host::new();
    let mut c = host.connect();
    let dir = c.at("rw/dir");
    for mode in [0o020_666, 0o060_666] {
        assert_eq!(c.mknod(dir, "device", mode), Err(Errno::PERM));
    }
    assert_eq!(c.entries(dir), []);
}

#[test]
fn no_setuid_file_is_made() {
    let host = Host::new();
    let mut c = host.connect();
    let (rw, file) = (c.at("rw"), c.at("rw/file"));
    c.create(rw, "created", WRONLY, 0o6755).unwrap();
    c.mknod(rw, "node", 0o106_755).unwrap();
    c.set(file, SET_MODE, 0o6755).unwrap();
    assert_eq!(["rw/created", "rw/node", "rw/file"].map(|path| host.mode(path)), [0o755; 3]);
}

#[test]
fn an_existing_setuid_file_is_neither_rewritten_nor_linked() {
    let host = Host::new();
    let arm = || fs::set_permissions(host.path("rw/file"), Permissions::from_mode(0o6755)).unwrap();
    let mut c = host.connect();
    let (rw, file) = (c.at("rw"), c.at("rw/file"));
    arm();
    assert_eq!(c.link(file, rw, "kept"), Err(Errno::PERM));
    c.set(file, SET_SIZE, 1).unwrap();
    assert_eq!(host.mode("rw/file"), 0o755);
    arm();
    let open = c.open(file, WRONLY | TRUNC).unwrap();
    assert_eq!(host.mode("rw/file"), 0o755);
    arm();
    c.write(open, 0, b"x").unwrap();
    assert_eq!(host.mode("rw/file"), 0o755);
}

#[test]
fn files_are_not_given_away() {
    let host = Host::new();
    let owner = |path| (host.stat(path).uid(), host.stat(path).gid());
    let mut c = host.connect();
    let rw = c.at("rw");
    let file = c.create(rw, "new", WRONLY, 0o644).unwrap();
    c.set(file, SET_OWNER, 4242).unwrap();
    assert_eq!(owner("rw/new"), owner("rw/file"));
}
