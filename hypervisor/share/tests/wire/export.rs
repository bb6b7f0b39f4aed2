// SPDX-License-Identifier: MIT OR Apache-2.0
//! Choosing the writable folders.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use fclab_share::{Export, Options};
use rustix::process::geteuid;

use crate::client::Client;
use crate::host::Host;

#[test]
fn folders_are_served_at_their_own_canonical_paths() {
    let host = Host::new();
    symlink("rw", host.path("alias")).unwrap();
    let writable = ["rw/dir", "alias", "ro/../rw"].map(|dir| host.path(dir)).into();
    let export = Export::new(&Options { writable, ..host.options() }).unwrap();
    assert_eq!(export.writable(), [Path::new("/rw")]);
}

#[test]
fn another_user_gets_the_host_users_files_but_not_the_systems() {
    let host = Host::new();
    let systems = ["etc/passwd", "usr/bin/su", "var/lib/dpkg/status", "opt/other/file"];
    let users = ["root/file", "tmp/tmp.1/file", "var/tmp/file", "opt/project/file", "rw/file"];
    systems.iter().chain(&users).for_each(|path| host.put(path, 0o644));
    let working_directory = Some(host.path("opt/project"));
    let mut c = Client::new(&Options { owner: (7, 8), working_directory, ..host.options() });
    let mut owner = |path| c.attr(path).map(|attr| (attr.uid, attr.gid)).unwrap();
    assert_eq!(users.map(&mut owner), [(7, 8); 5]);
    // An ordinary user owns none of the system's files to begin with.
    let expected = if geteuid().is_root() { (0, 0) } else { (7, 8) };
    assert_eq!(systems.map(&mut owner), [expected; 4]);
    assert_eq!(["", "tmp", "etc"].map(owner), [expected; 3]);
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
        let options = Options { writable: vec![host.path(dir)], ..host.options() };
        let error = Export::new(&options).err().unwrap().to_string();
        for part in [host.path(dir).to_str().unwrap(), cause, fix] {
            assert!(error.contains(part), "{error}");
        }
    }
}
