// SPDX-License-Identifier: MIT OR Apache-2.0
//! Every limit ends in an errno, and the connection goes on.

use std::fs;

use fclab_share::{Export, MAX_DEPTH, MAX_FIDS};
use rustix::io::Errno;
use rustix::process::{Resource, Rlimit, setrlimit};

use crate::client::{Client, ROOT};
use crate::host::{Host, in_own_process};
use crate::message::*;

#[test]
fn fids_are_limited() {
    let host = Host::new();
    let mut c = host.connect();
    let limit = u32::try_from(MAX_FIDS).unwrap();
    for fid in 1..limit {
        c.send(walk(ROOT, fid, &[""; 0])).unwrap();
    }
    assert_eq!(c.send(walk(ROOT, limit, &["ro"])), Err(Errno::NFILE));
    assert_eq!(c.send(attach(limit, "")), Err(Errno::NFILE));
    c.clunk(1).unwrap();
    c.send(walk(ROOT, limit, &["ro"])).unwrap();
}

#[test]
fn only_open_files_cost_descriptors_and_only_half_of_them() {
    in_own_process(&[], |root| {
        setrlimit(Resource::Nofile, Rlimit { current: Some(64), maximum: Some(64) }).unwrap();
        let mut c = Client::new(Export::rooted(root, &[]).unwrap());
        let files: Vec<_> = (0..1000)
            .map(|n| {
                fs::create_dir(root.join(n.to_string())).unwrap();
                fs::write(root.join(format!("{n}/file")), "").unwrap();
                c.at(format!("{n}/file"))
            })
            .collect();
        for _ in 0..1000 {
            c.open(files[0], RDONLY).unwrap();
        }
        let open: Vec<_> = files[1..32].iter().map(|&fid| c.open(fid, RDONLY).unwrap()).collect();
        assert_eq!(c.open(files[32], RDONLY), Err(Errno::NFILE));
        c.attr(files[999]).unwrap();
        c.clunk(open[0]).unwrap();
        c.open(files[32], RDONLY).unwrap();
    });
}

#[test]
fn depth_and_names_are_limited() {
    let host = Host::new();
    let mut c = host.connect();
    let mut dir = c.at("rw");
    c.mkdir(dir, &"n".repeat(255), 0o755).unwrap();
    assert_eq!(c.mkdir(dir, &"n".repeat(256), 0o755), Err(Errno::NAMETOOLONG));
    for _ in 1..MAX_DEPTH {
        c.mkdir(dir, "d", 0o755).unwrap();
        dir = c.walk(dir, "d").unwrap();
    }
    assert_eq!(c.mkdir(dir, "d", 0o755), Err(Errno::NAMETOOLONG));
    assert_eq!(c.walk(dir, "d"), Err(Errno::NAMETOOLONG));
    assert_eq!(c.send(walk(ROOT, 9999, &["."; 17])), Err(Errno::TOOBIG));
}
