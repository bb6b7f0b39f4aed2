// SPDX-License-Identifier: MIT OR Apache-2.0
//! Every limit ends in an errno, and the connection goes on.

use std::fs;

use fclab_share::{MAX_DEPTH, Options};
use rustix::io::Errno;
use rustix::process::{Resource, Rlimit, setrlimit};

use crate::client::*;
use crate::host::{Host, in_own_process};

#[test]
fn what_is_remembered_is_limited() {
    let host = Host::new();
    let mut c = host.connect();
    let deep = format!("/{}", "n".repeat(255)).repeat(200);
    let full = (0..10_000).find(|it| c.attr(&format!("{it}{deep}/name")) == fails(Errno::NFILE));
    assert!(full.is_some_and(|count| count > 1000));
    let forgotten = (0..10).map(|it| at(&format!("{it}{deep}"))).collect();
    c.tell(vec![], forgotten, Request::Lookup(at("ro"))).unwrap();
}

#[test]
fn a_move_to_a_long_path_stays_within_that_limit() {
    let host = Host::new();
    let mut c = host.connect();
    (0..20_000).for_each(|number| _ = c.attr(&format!("rw/dir/{number}/name")));
    let mut deep = String::from("rw");
    for _ in 0..50 {
        deep += &format!("/{}", "n".repeat(255));
        c.make(&deep, DIRECTORY).unwrap();
    }
    c.rename("rw/dir", &format!("{deep}/dir"), 0).unwrap();
    assert_eq!(c.attr("ro"), fails(Errno::NFILE));
}

#[test]
fn only_open_files_cost_descriptors_and_only_half_of_them() {
    in_own_process(&[], |root| {
        setrlimit(Resource::Nofile, Rlimit { current: Some(64), maximum: Some(64) }).unwrap();
        let mut c = Client::new(&Options { root: Some(root.into()), ..Options::default() });
        for n in 0..1000 {
            fs::create_dir(root.join(n.to_string())).unwrap();
            fs::write(root.join(format!("{n}/file")), "").unwrap();
            c.attr(&format!("{n}/file")).unwrap();
        }
        let open: Vec<_> = (0..32).map(|_| c.open("0/file", Access::Read).unwrap()).collect();
        assert_eq!(c.open("1/file", Access::Read), fails(Errno::NFILE));
        c.attr("999/file").unwrap();
        c.close(open[0]);
        c.open("1/file", Access::Read).unwrap();
    });
}

#[test]
fn depth_names_and_reads_are_limited() {
    let host = Host::new();
    let mut c = host.connect();
    c.make(&format!("rw/{}", "n".repeat(255)), DIRECTORY).unwrap();
    assert_eq!(c.make(&format!("rw/{}", "n".repeat(256)), DIRECTORY), fails(Errno::NAMETOOLONG));
    let path = |depth: usize| format!("rw{}", "/d".repeat(depth - 1));
    (2..=MAX_DEPTH).for_each(|depth| c.make(&path(depth), DIRECTORY).unwrap());
    assert_eq!(c.make(&path(MAX_DEPTH + 1), DIRECTORY), fails(Errno::NAMETOOLONG));
    let handle = c.open("ro/file", Access::Read).unwrap();
    let read = Request::Read { handle, offset: 0, length: TRANSFER_MAX + 1 };
    assert_eq!(c.ask(read), fails(Errno::MSGSIZE));
}
