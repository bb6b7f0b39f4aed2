// SPDX-License-Identifier: MIT OR Apache-2.0
//! Nothing outside the writable folders changes, whatever the guest sends.

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};

use rustix::io::Errno;

use crate::client::*;
use crate::host::Host;

#[track_caller]
fn assert_file_refuses(c: &mut Client, target: &Target, errno: Errno) {
    for (access, truncate) in
        [(Access::Write, false), (Access::ReadWrite, false), (Access::Read, true)]
    {
        let open = Request::Open { target: target.clone(), access, truncate, head: 0 };
        assert_eq!(c.ask(open), fails(errno), "{access:?}");
    }
    for update in [mode(1), size(1), mtime(1)] {
        assert_eq!(c.ask(Request::Set(target.clone(), update)), fails(errno), "{update:?}");
    }
}

#[track_caller]
fn assert_entry_refuses(c: &mut Client, path: &str, errno: Errno) {
    let outcomes = [
        c.create(path, 0o644).map(drop),
        c.make(path, DIRECTORY),
        c.make(path, 0o100_644),
        c.symlink(path, "target"),
        c.link("rw/file", path),
        c.remove(path, false),
        c.remove(path, true),
        c.rename(path, "rw/taken", 0),
        c.rename("rw/file", path, 0),
        c.rename("rw/file", path, EXCHANGE),
    ];
    assert_eq!(outcomes.to_vec(), vec![fails(errno); 10], "{path:?}");
}

#[test]
fn files_outside_cannot_be_changed() {
    let host = Host::new();
    let (before, mut c) = (host.outside(), host.connect());
    let (file, handle) = (c.target("ro/file"), c.open("ro/file", Access::Read).unwrap());
    assert_file_refuses(&mut c, &file, Errno::ROFS);
    assert_file_refuses(&mut c, &Target::Handle(handle), Errno::ROFS);
    assert_eq!(c.write(handle, None, "x"), fails(Errno::BADF));
    assert_eq!(
        c.ask(Request::Allocate { handle, mode: 0, offset: 0, length: 9 }),
        fails(Errno::BADF)
    );
    assert_eq!(host.outside(), before);
}

#[test]
fn directories_outside_cannot_be_changed() {
    let host = Host::new();
    let (before, mut c) = (host.outside(), host.connect());
    for path in ["ro/file", "ro/dir", "rw-not/new", "rw"] {
        assert_entry_refuses(&mut c, path, Errno::ROFS);
    }
    for path in ["", "ro", "rw-not"] {
        assert_file_refuses(&mut c, &Target::Path(at(path), 0), Errno::ROFS);
        let unnamed =
            Request::CreateUnnamed { directory: at(path), mode: 0o600, access: Access::Write };
        assert_eq!(c.ask(unnamed), fails(Errno::ROFS));
    }
    assert_eq!(host.outside(), before);
}

#[test]
fn a_path_has_only_plain_names() {
    let host = Host::new();
    let (before, mut c) = (host.outside(), host.connect());
    let id = c.attr("ro/file").unwrap().id;
    for path in
        ["rw/../ro/file", "../file", "rw/..", "rw/.", "rw//file", "rw/dir/", "/rw", "rw/..\0"]
    {
        assert_entry_refuses(&mut c, path, Errno::INVAL);
        assert_file_refuses(&mut c, &Target::Path(at(path), id), Errno::INVAL);
        assert_eq!(c.attr(path), fails(Errno::INVAL));
    }
    for relative in ["", "rw/file"] {
        assert_eq!(
            c.ask(Request::Lookup(relative.as_bytes().to_vec().into())),
            fails(Errno::INVAL)
        );
    }
    assert_eq!(host.outside(), before);
}

#[test]
fn symlinks_are_never_followed() {
    let host = Host::new();
    let (before, mut c) = (host.outside(), host.connect());
    c.symlink("rw/to-file", host.path("ro/file").to_str().unwrap()).unwrap();
    c.symlink("rw/to-dir", "../ro").unwrap();
    c.symlink("rw/to-nothing", "../ro/new").unwrap();

    assert_eq!(c.attr("rw/to-dir/file"), fails(Errno::NOENT));
    assert_eq!(c.list("rw/to-dir"), fails(Errno::LOOP));
    assert_entry_refuses(&mut c, "rw/to-dir/file", Errno::NOTDIR);
    let through = Target::Path(at("rw/to-dir/file"), c.attr("ro/file").unwrap().id);
    assert_file_refuses(&mut c, &through, Errno::NOTDIR);
    assert_eq!(c.open("rw/to-file", Access::ReadWrite), fails(Errno::LOOP));
    assert_eq!(c.create("rw/to-nothing", 0o644), fails(Errno::EXIST));
    assert_eq!(c.set("rw/to-file", size(0)), fails(Errno::LOOP));
    assert_eq!(c.set("rw/to-file", mode(0o777)), fails(Errno::OPNOTSUPP));
    c.set("rw/to-file", mtime(5)).unwrap();
    assert_eq!(host.stat("rw/to-file").mtime(), 5);
    c.link("rw/to-file", "rw/twin").unwrap();
    assert!(host.stat("rw/twin").is_symlink());
    assert_eq!(host.outside(), before);
}

#[test]
fn what_is_moved_out_takes_no_write_access_along() {
    let host = Host::new();
    host.put("rw/dir/file", 0o644);
    let mut c = host.connect();
    let (file, open) = (c.target("rw/dir/file"), c.open("rw/dir/file", Access::Read).unwrap());
    let written = c.open("rw/dir/file", Access::Write).unwrap();
    c.list("rw/dir").unwrap();
    fs::rename(host.path("rw/dir"), host.path("ro/moved")).unwrap();
    let before = host.outside();
    assert_entry_refuses(&mut c, "rw/dir/file", Errno::NOENT);
    assert_file_refuses(&mut c, &file, Errno::NOENT);
    assert_file_refuses(&mut c, &Target::Handle(open), Errno::ROFS);
    for target in [open, written].map(Target::Handle) {
        assert_eq!(c.ask(Request::Link { target, path: at("rw/back") }), fails(Errno::XDEV));
    }
    assert_eq!(host.outside(), before);
}

#[test]
fn no_hard_link_is_made_to_a_file_outside() {
    let host = Host::new();
    symlink("file", host.path("ro/soft")).unwrap();
    let (before, mut c) = (host.outside(), host.connect());
    for path in ["ro/file", "ro/soft"] {
        assert_eq!(c.link(path, "rw/hard"), fails(Errno::XDEV));
    }
    assert_eq!(host.outside(), before);
}

#[test]
fn a_file_that_also_has_a_name_outside_is_read_only() {
    let host = Host::new();
    fs::hard_link(host.path("ro/file"), host.path("rw/shared")).unwrap();
    fs::hard_link(host.path("rw/file"), host.path("rw/dir/twin")).unwrap();
    let mut c = host.connect();
    c.set("rw/dir/twin", size(2)).unwrap();
    assert_eq!(host.text("rw/file"), "in");

    let shared = c.target("rw/shared");
    assert_file_refuses(&mut c, &shared, Errno::ROFS);
    c.link("rw/shared", "rw/more").unwrap();
    assert_file_refuses(&mut c, &shared, Errno::ROFS);
    c.remove("rw/more", false).unwrap();
    // With its last name inside gone, the open file has one link, like any plain file.
    let open = c.open("rw/shared", Access::Read).unwrap();
    c.remove("rw/shared", false).unwrap();
    assert_file_refuses(&mut c, &Target::Handle(open), Errno::ROFS);
    assert_eq!(host.text("ro/file"), "outside");
}
