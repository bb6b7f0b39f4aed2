// SPDX-License-Identifier: MIT OR Apache-2.0
//! Choosing the writable folders.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;

use fclab_share::Export;

use crate::client::Client;
use crate::host::Host;
use crate::message::*;

#[test]
fn folders_are_served_at_their_own_canonical_paths() {
    let host = Host::new();
    symlink("rw", host.path("alias")).unwrap();
    let export = Export::new(&["rw/dir", "alias", "ro/../rw"].map(|dir| host.path(dir))).unwrap();
    let folder = host.path("rw").canonicalize().unwrap();
    assert_eq!(export.writable(), [folder.as_path()]);

    let mut c = Client::new(export);
    c.send(attach(999, folder.as_os_str().as_bytes())).unwrap();
    let file = c.walk(999, "file").unwrap();
    assert_eq!(c.contents(file).unwrap(), b"inside");
    c.set(file, SET_SIZE, 2).unwrap();
    assert_eq!(host.text("rw/file"), "in");
}

#[test]
fn a_bad_folder_is_named_with_the_cause_and_the_fix() {
    let host = Host::new();
    fs::create_dir_all(host.path("dev/shm/work")).unwrap();
    for (dir, cause, fix) in [
        ("missing", "No such file", "create the folder"),
        ("rw/file", "not a folder", "name the folder that holds it"),
        ("dev/shm/work", "/dev/shm) and their file systems are not shared", "under /tmp"),
        ("", "the whole host", "name the folders"),
    ] {
        let error = Export::rooted(&host.path(""), &[host.path(dir)]).err().unwrap().to_string();
        for part in [host.path(dir).to_str().unwrap(), cause, fix] {
            assert!(error.contains(part), "{error}");
        }
    }
}
