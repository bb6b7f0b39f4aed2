// SPDX-License-Identifier: MIT OR Apache-2.0
//! What ordinary programs need of a file system.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;

use rustix::io::Errno;
use rustix::process::{Gid, Uid, geteuid};
use rustix::thread::{set_thread_gid, set_thread_uid};

use crate::client::{Client, MSIZE, ROOT};
use crate::host::Host;
use crate::message::*;

#[test]
fn writes_are_on_the_host_at_once() {
    let host = Host::new();
    let mut c = host.connect();
    let rw = c.at("rw");
    let file = c.create(rw, "new", RDWR | EXCL | APPEND, 0o666).unwrap();
    assert_eq!(c.write(file, 0, b"hello"), Ok(5));
    assert_eq!(c.write(file, 5, b" world"), Ok(6));
    // As the write-back of a cached page does, through a file opened for appending.
    c.write(file, 0, b"Hello").unwrap();
    assert_eq!(host.text("rw/new"), "Hello world");
    assert_eq!(host.mode("rw/new"), 0o666, "the host's umask plays no part");
    assert_eq!(c.read(file, 6).unwrap(), b"world");
    assert_eq!(c.read(file, 99).unwrap(), b"");
    c.send(t(FSYNC).u32(file).u32(0)).unwrap();
    c.set(file, SET_SIZE, 4).unwrap();
    assert_eq!(host.text("rw/new"), "Hell");
    assert_eq!(c.create(rw, "new", RDWR | EXCL, 0o666), Err(Errno::EXIST));
    c.create(rw, "new", WRONLY | TRUNC, 0o666).unwrap();
    assert_eq!(host.text("rw/new"), "");
}

#[test]
fn a_read_fills_the_message_and_no_more() {
    let host = Host::new();
    let data: Vec<u8> = (0..=250).cycle().take(100_000).collect();
    fs::write(host.path("ro/big"), &data).unwrap();
    let mut c = host.connect();
    let big = c.at("ro/big");
    assert_eq!(c.contents(big).unwrap(), data[..MSIZE as usize - 11]);
}

#[test]
fn attributes_are_set_and_reported() {
    let host = Host::new();
    let mut c = host.connect();
    let file = c.at("rw/file");
    let before = c.attr(file).unwrap();
    c.set(file, SET_MODE, 0o751).unwrap();
    c.set(file, SET_SIZE, 3).unwrap();
    c.set(file, SET_MTIME, 1_000_000).unwrap();
    let attr = c.attr(file).unwrap();
    assert_eq!((attr.mode, attr.size, attr.mtime), (0o100_751, 3, 1_000_000));
    assert_eq!((host.mode("rw/file"), host.stat("rw/file").mtime()), (0o751, 1_000_000));
    assert_eq!(attr.qid, before.qid);
    assert!(attr.version != before.version && attr.version != 0);

    let mut statfs = c.send(t(STATFS).u32(file)).unwrap();
    let [_, block_size, blocks, .., longest_name] =
        [4, 4, 8, 8, 8, 8, 8, 8, 4].map(|size| statfs.number(size));
    let real = rustix::fs::statvfs(host.path("rw")).unwrap();
    assert_eq!((block_size, blocks, longest_name), (real.f_frsize, real.f_blocks, real.f_namemax));
}

#[test]
fn entries_are_made_and_removed() {
    let host = Host::new();
    let mut c = host.connect();
    let (rw, file) = (c.at("rw"), c.at("rw/file"));
    c.mkdir(rw, "sub", 0o777).unwrap();
    assert_eq!(host.mode("rw/sub"), 0o777);
    let sub = c.at("rw/sub");
    c.symlink(sub, "soft", "../file").unwrap();
    c.link(file, sub, "hard").unwrap();
    c.mknod(sub, "pipe", 0o010_644).unwrap();
    let kinds: Vec<_> = c.entries(sub).iter().map(|entry| entry.2).collect();
    assert_eq!(kinds, [8, 1, 10], "DT_REG, DT_FIFO, DT_LNK");
    let soft = c.at("rw/sub/soft");
    assert_eq!(c.send(t(READLINK).u32(soft)).unwrap().counted(2), b"../file");
    assert_eq!(c.entries(sub)[0].1, c.attr(file).unwrap().qid);
    c.set(file, SET_SIZE, 2).unwrap();
    assert_eq!(host.text("rw/sub/hard"), "in");

    assert_eq!(c.unlink(rw, "sub", REMOVEDIR), Err(Errno::NOTEMPTY));
    c.unlink(sub, "hard", 0).unwrap();
    c.unlink(sub, "pipe", 0).unwrap();
    c.send(t(REMOVE).u32(soft)).unwrap();
    assert_eq!(c.clunk(soft), Err(Errno::BADF));
    c.unlink(rw, "sub", REMOVEDIR).unwrap();
    assert!(!host.path("rw/sub").exists());
}

#[test]
fn a_large_directory_is_listed_whole() {
    let host = Host::new();
    let names: Vec<_> = (0..5000).map(|n| format!("{n:05}{}", "x".repeat(n % 250))).collect();
    for name in &names {
        fs::write(host.path("ro/dir").join(name), "").unwrap();
    }
    let mut c = host.connect();
    let dir = c.at("ro/dir");
    assert!(c.entries(dir).iter().map(|entry| &entry.0).eq(names.iter().map(String::as_bytes)));
}

#[test]
fn names_need_not_be_utf8() {
    let host = Host::new();
    let mut c = host.connect();
    let (dir, name) = (c.at("rw/dir"), b"\xff\xfe \n");
    c.create(dir, name, WRONLY, 0o644).unwrap();
    assert!(host.path("rw/dir").join(OsStr::from_bytes(name)).exists());
    assert_eq!(c.entries(dir)[0].0, name);
    c.walk(dir, name).unwrap();
}

#[test]
fn an_open_file_outlives_its_name() {
    let host = Host::new();
    let mut c = host.connect();
    let (rw, walked) = (c.at("rw"), c.at("rw/file"));
    let open = c.open(walked, RDWR).unwrap();
    c.unlink(rw, "file", 0).unwrap();
    c.create(rw, "file", WRONLY, 0o644).unwrap();
    c.write(open, 6, b" still").unwrap();
    c.set(walked, SET_SIZE, 9).unwrap();
    c.set(open, SET_MODE, 0o600).unwrap();
    let attr = c.attr(walked).unwrap();
    assert_eq!((attr.links, attr.size, attr.mode), (0, 9, 0o100_600));
    assert_eq!(c.contents(open).unwrap(), b"inside st");
    assert_eq!((host.text("rw/file").as_str(), host.mode("rw/file")), ("", 0o644));
    c.clunk(open).unwrap();
    assert_eq!(c.attr(walked), Err(Errno::NOENT));
}

#[test]
fn fids_follow_renames() {
    let host = Host::new();
    fs::write(host.path("rw/dir/deep"), "deep").unwrap();
    let mut c = host.connect();
    let (rw, dir, deep, replaced) =
        (c.at("rw"), c.at("rw/dir"), c.at("rw/dir/deep"), c.at("rw/file"));
    c.rename(rw, "dir", rw, "moved").unwrap();
    c.rename(rw, "moved", rw, "moved").unwrap();
    assert_eq!(c.contents(deep).unwrap(), b"deep");
    c.mkdir(dir, "made", 0o755).unwrap();
    assert!(host.path("rw/moved/made").is_dir());
    c.send(t(RENAME).u32(deep).u32(rw).str("file")).unwrap();
    assert_eq!(host.text("rw/file"), "deep");
    assert_eq!(c.contents(deep).unwrap(), b"deep");
    assert_eq!(c.attr(replaced), Err(Errno::NOENT));
}

#[test]
fn a_file_replaced_on_the_host_is_seen_anew_unless_it_is_open() {
    let host = Host::new();
    let replace = |text| {
        fs::write(host.path("ro/next"), text).unwrap();
        fs::rename(host.path("ro/next"), host.path("ro/file")).unwrap();
    };
    let mut c = host.connect();
    let file = c.at("ro/file");
    replace("second");
    let open = c.open(file, RDONLY).unwrap();
    replace("the third");
    let fresh = c.at("ro/file");
    assert_eq!(c.contents(fresh).unwrap(), b"the third");
    assert_eq!((c.read(open, 0).unwrap(), c.attr(file).unwrap().size), (b"second".to_vec(), 6));
}

#[test]
fn locks_are_left_to_the_guest() {
    let host = Host::new();
    let mut c = host.connect();
    let file = c.at("rw/file");
    let open = c.open(file, RDWR).unwrap();
    let range = |message: Message| message.u64(2).u64(3).u32(77).str("guest");
    assert_eq!(c.send(range(t(LOCK).u32(open).raw(&[1]).u32(1))).unwrap().0, [0]);
    let mut holder = c.send(range(t(GETLOCK).u32(open).raw(&[2]))).unwrap();
    assert_eq!([1, 8, 8, 4, 2].map(|size| holder.number(size)), [2, 2, 3, 77, 0]);
    fs::File::open(host.path("rw/file")).unwrap().try_lock().unwrap();
}

#[test]
fn the_host_user_need_not_be_root() {
    let as_user = || {
        // These calls change only the calling thread.
        if geteuid().is_root() {
            set_thread_gid(Gid::from_raw(54321)).unwrap();
            set_thread_uid(Uid::from_raw(54321)).unwrap();
        }
        let host = Host::new();
        let mut c = host.connect();
        let rw = c.at("rw");
        c.mkdir(rw, "objects", 0o555).unwrap();
        let dir = c.at("rw/objects");
        // As git does: the file is read-only from the start, and written all the same.
        let file = c.create(dir, "pack", RDWR | EXCL, 0o444).unwrap();
        c.write(file, 0, b"packed").unwrap();
        c.set(file, SET_SIZE, 4).unwrap();
        c.set(file, SET_OWNER, 0).unwrap();
        c.link(file, dir, "final").unwrap();
        c.unlink(dir, "pack", 0).unwrap();
        c.clunk(file).unwrap();
        assert_eq!(host.text("rw/objects/final"), "pack");
        assert_eq!(host.stat("rw/objects/final").uid(), geteuid().as_raw());

        let file = c.at("rw/objects/final");
        assert_eq!(c.open(file, WRONLY), Err(Errno::ACCESS));
        assert_eq!(c.attr(file).unwrap().owner, (0, 0));
        assert_eq!(Client::new(host.export().owned_by(7, 8)).attr(ROOT).unwrap().owner, (7, 8));
    };
    std::thread::spawn(as_user).join().unwrap();
}
