// SPDX-License-Identifier: MIT OR Apache-2.0
//! Nothing outside the writable folders changes, whatever the guest sends.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, symlink};

use rustix::io::Errno;

use crate::client::{Client, ROOT};
use crate::host::Host;
use crate::message::*;

fn assert_file_refuses(c: &mut Client, file: u32, errno: Errno) {
    for flags in [WRONLY, RDWR, RDONLY | TRUNC, WRONLY | APPEND] {
        assert_eq!(c.open(file, flags), Err(errno), "flags {flags:o}");
    }
    for valid in [SET_MODE, SET_OWNER, SET_SIZE, SET_MTIME] {
        assert_eq!(c.set(file, valid, 1), Err(errno), "attributes {valid:#x}");
    }
}

fn assert_directory_refuses(c: &mut Client, dir: u32, name: &str, errno: Errno) {
    let (rw, inside) = (c.at("rw"), c.at("rw/file"));
    let outcomes = [
        c.create(dir, name, RDWR | TRUNC, 0o644).map(drop),
        c.mkdir(dir, name, 0o755),
        c.mknod(dir, name, 0o100_644),
        c.symlink(dir, name, "target"),
        c.link(inside, dir, name),
        c.unlink(dir, name, 0),
        c.unlink(dir, name, REMOVEDIR),
        c.rename(dir, name, rw, "taken"),
        c.rename(rw, "file", dir, name),
        c.send(t(RENAME).u32(inside).u32(dir).str(name)).map(drop),
    ];
    assert_eq!(outcomes, [Err(errno); 10], "name {name:?}");
}

#[test]
fn files_outside_cannot_be_changed() {
    let host = Host::new();
    let (before, mut c) = (host.outside(), host.connect());
    let file = c.at("ro/file");
    assert_file_refuses(&mut c, file, Errno::ROFS);
    let open = c.open(file, RDONLY).unwrap();
    assert_eq!(c.write(open, 0, b"x"), Err(Errno::BADF));
    assert_file_refuses(&mut c, open, Errno::ROFS);
    assert_eq!(c.send(t(REMOVE).u32(file)), Err(Errno::ROFS));
    assert_eq!(host.outside(), before);
}

#[test]
fn directories_outside_cannot_be_changed() {
    let host = Host::new();
    let (before, mut c) = (host.outside(), host.connect());
    for (path, name) in [("ro", "file"), ("ro", "dir"), ("rw-not", "new"), ("", "rw")] {
        let dir = c.at(path);
        assert_directory_refuses(&mut c, dir, name, Errno::ROFS);
        assert_file_refuses(&mut c, dir, Errno::ROFS);
    }
    assert_eq!(host.outside(), before);
}

#[test]
fn dot_dot_leaves_write_access_behind() {
    let host = Host::new();
    let (before, mut c) = (host.outside(), host.connect());
    let file = c.at("rw/dir/../../ro/file");
    assert_file_refuses(&mut c, file, Errno::ROFS);
    let above = c.at("rw/../../..");
    assert_eq!(c.attr(above), c.attr(ROOT));
    assert_directory_refuses(&mut c, above, "file", Errno::ROFS);
    assert_eq!(host.outside(), before);
}

#[test]
fn a_name_is_never_a_path() {
    let host = Host::new();
    let (before, mut c) = (host.outside(), host.connect());
    let (rw, absolute) = (c.at("rw"), host.path("ro/file"));
    for name in ["../ro/file", absolute.to_str().unwrap(), "dir/", "..\0", ""] {
        assert_directory_refuses(&mut c, rw, name, Errno::INVAL);
        assert_eq!(c.send(walk(rw, 999, &[name])), Err(Errno::INVAL));
    }
    for name in [".", ".."] {
        assert_directory_refuses(&mut c, rw, name, Errno::INVAL);
    }
    assert_eq!(host.outside(), before);
}

#[test]
fn symlinks_are_never_followed() {
    let host = Host::new();
    let (before, mut c) = (host.outside(), host.connect());
    let rw = c.at("rw");
    c.symlink(rw, "to-file", host.path("ro/file").as_os_str().as_bytes()).unwrap();
    c.symlink(rw, "to-dir", "../ro").unwrap();
    c.symlink(rw, "to-nothing", "../ro/new").unwrap();
    let (to_file, to_dir) = (c.at("rw/to-file"), c.at("rw/to-dir"));

    assert_eq!(c.walk(to_dir, "file"), Err(Errno::NOTDIR));
    assert_directory_refuses(&mut c, to_dir, "file", Errno::NOTDIR);
    assert_eq!(c.open(to_file, RDWR | TRUNC), Err(Errno::LOOP));
    assert_eq!(c.create(rw, "to-file", RDWR | TRUNC, 0o644), Err(Errno::LOOP));
    assert_eq!(c.create(rw, "to-nothing", RDWR, 0o644), Err(Errno::LOOP));
    assert_eq!(c.set(to_file, SET_SIZE, 0), Err(Errno::LOOP));
    assert_eq!(c.set(to_file, SET_MODE, 0o777), Err(Errno::OPNOTSUPP));
    c.set(to_file, SET_MTIME, 5).unwrap();
    assert_eq!(host.stat("rw/to-file").mtime(), 5);
    c.link(to_file, rw, "twin").unwrap();
    assert!(host.stat("rw/twin").is_symlink());
    assert_eq!(host.outside(), before);
}

#[test]
fn a_symlink_swapped_in_under_a_fid_is_not_followed() {
    let host = Host::new();
    fs::write(host.path("rw/dir/file"), "").unwrap();
    let (before, export) = (host.outside(), host.export());
    let (mut c, mut other) = (Client::new(export.clone()), Client::new(export));
    let (dir, file, rw) = (c.at("rw/dir"), c.at("rw/dir/file"), other.at("rw"));
    other.rename(rw, "dir", rw, "aside").unwrap();
    other.symlink(rw, "dir", "../ro").unwrap();
    assert_directory_refuses(&mut c, dir, "file", Errno::NOENT);
    assert_file_refuses(&mut c, file, Errno::NOTDIR);
    assert_eq!(host.outside(), before);
}

#[test]
fn a_directory_moved_out_takes_no_write_access_along() {
    let host = Host::new();
    fs::write(host.path("rw/dir/file"), "").unwrap();
    let mut c = host.connect();
    let (dir, file) = (c.at("rw/dir"), c.at("rw/dir/file"));
    let (open_dir, open_file) = (c.open(dir, RDONLY).unwrap(), c.open(file, RDONLY).unwrap());
    fs::rename(host.path("rw/dir"), host.path("ro/moved")).unwrap();
    let before = host.outside();
    assert_directory_refuses(&mut c, open_dir, "file", Errno::NOENT);
    assert_file_refuses(&mut c, open_dir, Errno::NOENT);
    assert_file_refuses(&mut c, open_file, Errno::NOENT);
    let rw = c.at("rw");
    assert_eq!(c.link(open_file, rw, "back"), Err(Errno::NOENT));
    assert_eq!(host.outside(), before);
}

#[test]
fn no_hard_link_is_made_to_a_file_outside() {
    let host = Host::new();
    symlink("file", host.path("ro/soft")).unwrap();
    let (before, mut c) = (host.outside(), host.connect());
    let rw = c.at("rw");
    for path in ["ro/file", "ro/soft"] {
        let outside = c.at(path);
        assert_eq!(c.link(outside, rw, "hard"), Err(Errno::XDEV));
    }
    assert_eq!(host.outside(), before);
}

#[test]
fn a_file_that_also_has_a_name_outside_is_read_only() {
    let host = Host::new();
    fs::hard_link(host.path("ro/file"), host.path("rw/shared")).unwrap();
    fs::hard_link(host.path("rw/file"), host.path("rw/dir/twin")).unwrap();
    let mut c = host.connect();
    let (rw, shared, twin) = (c.at("rw"), c.at("rw/shared"), c.at("rw/dir/twin"));
    c.set(twin, SET_SIZE, 2).unwrap();
    assert_eq!(host.text("rw/file"), "in");

    assert_file_refuses(&mut c, shared, Errno::ROFS);
    c.link(shared, rw, "more").unwrap();
    assert_file_refuses(&mut c, shared, Errno::ROFS);
    c.unlink(rw, "more", 0).unwrap();
    // With its last name inside gone, the open file has one link, like any plain file.
    let open = c.open(shared, RDONLY).unwrap();
    c.unlink(rw, "shared", 0).unwrap();
    assert_file_refuses(&mut c, open, Errno::NOENT);
    assert_eq!(host.text("ro/file"), "outside");
}

#[test]
fn extended_attributes_are_not_served() {
    let host = Host::new();
    let mut c = host.connect();
    for path in ["ro/file", "rw/file"] {
        let file = c.at(path);
        let set = t(XATTRCREATE).u32(file).str("user.note").u64(1).u32(0);
        assert_eq!(c.send(set), Err(Errno::OPNOTSUPP));
        assert_eq!(c.write(file, 0, b"x"), Err(Errno::BADF));
        assert_eq!(c.send(t(XATTRWALK).u32(file).u32(999).str("")), Err(Errno::OPNOTSUPP));
    }
}
