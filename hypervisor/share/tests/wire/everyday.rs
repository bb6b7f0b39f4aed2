// SPDX-License-Identifier: MIT OR Apache-2.0
//! What an honest guest relies on. The tests with real guests have much more of that.

use std::fs;
use std::os::unix::fs::MetadataExt;

use rustix::io::Errno;
use rustix::process::{Uid, geteuid};
use rustix::thread::set_thread_uid;

use crate::client::*;
use crate::host::Host;

#[test]
fn writes_are_on_the_host_at_once() {
    let host = Host::new();
    let mut c = host.connect();
    let file = c.open("rw/file", Access::Write).unwrap();
    c.write(file, Some(0), "IN").unwrap();
    assert_eq!(host.text("rw/file"), "INside");
    fs::write(host.path("rw/file"), "the host's").unwrap();
    c.write(file, None, " and more").unwrap();
    assert_eq!(host.text("rw/file"), "the host's and more");
}

#[test]
fn a_large_directory_is_listed_whole() {
    let host = Host::new();
    let names: Vec<_> = (0..3000).map(|number| format!("{number:0200}")).collect();
    names.iter().for_each(|name| fs::write(host.path("ro/dir").join(name), "").unwrap());
    assert_eq!(host.connect().list("ro/dir"), Ok(names));
}

#[test]
fn a_file_replaced_on_the_host_is_stale_unless_it_is_open() {
    let host = Host::new();
    let mut c = host.connect();
    let (target, open) = (c.target("ro/file"), c.open("ro/file", Access::Read).unwrap());
    fs::rename(host.path("rw/file"), host.path("ro/file")).unwrap();
    let again = Request::Open { target, access: Access::Read, truncate: false, head: 0 };
    assert_eq!(c.ask(again), fails(Errno::STALE));
    assert_eq!([c.read(open).unwrap(), c.text("ro/file").unwrap()], ["outside", "inside"]);
}

#[test]
fn a_snapshot_outlives_a_change_in_place() {
    let host = Host::new();
    let mut c = host.connect();
    let handles = [Access::Snapshot, Access::Read].map(|it| c.open("ro/file", it).unwrap());
    fs::write(host.path("ro/file"), "new").unwrap();
    assert_eq!(handles.map(|handle| c.read(handle).unwrap()), ["outside", "new"]);
}

#[test]
fn the_host_user_need_not_be_root() {
    // The server's thread inherits this thread's user.
    let as_user = || {
        if geteuid().is_root() {
            set_thread_uid(Uid::from_raw(54321)).unwrap();
        }
        let host = Host::new();
        let mut c = host.connect();
        c.make("rw/objects", 0o040_555).unwrap();
        // As git does: the file is read-only from the start, and written all the same.
        let file = c.create("rw/objects/pack", 0o444).unwrap();
        c.write(file, Some(0), "packed").unwrap();
        c.ask(Request::Set(Target::Handle(file), size(4))).unwrap();
        c.link("rw/objects/pack", "rw/objects/final").unwrap();
        c.remove("rw/objects/pack", false).unwrap();
        c.close(file);
        assert_eq!(host.text("rw/objects/final"), "pack");
        assert_eq!(host.stat("rw/objects/final").uid(), geteuid().as_raw());
        assert_eq!(c.open("rw/objects/final", Access::Write), fails(Errno::ACCESS));
        assert_eq!(c.attr("rw/objects/final").map(|attr| (attr.uid, attr.gid)), Ok((0, 0)));
    };
    std::thread::spawn(as_user).join().unwrap();
}
