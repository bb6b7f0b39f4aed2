// SPDX-License-Identifier: MIT OR Apache-2.0
//! The guest hears of each change to what it was told.

use std::fs;

use crate::client::*;
use crate::host::Host;

fn sizes(c: &mut Client, paths: [&str; 3]) -> [Option<u64>; 3] {
    let changes = c.changes();
    paths.map(|path| changes[path].map(|attr| attr.size))
}

#[test]
fn new_changed_and_removed_files_are_reported() {
    let host = Host::new();
    host.put("ro/doomed", 0o644);
    let (mut c, paths) = (host.connect(), ["ro/later", "ro/file", "ro/doomed"]);
    paths.iter().for_each(|path| _ = c.attr(path));
    fs::write(host.path("ro/later"), "1").unwrap();
    fs::write(host.path("ro/file"), "22").unwrap();
    fs::remove_file(host.path("ro/doomed")).unwrap();
    assert_eq!(sizes(&mut c, paths), [Some(1), Some(2), None]);

    // Again, with the whole directory replaced.
    fs::rename(host.path("ro"), host.path("aside")).unwrap();
    host.put("ro/doomed", 0o644);
    assert_eq!(sizes(&mut c, paths), [None, None, Some(9)]);
}

#[test]
fn the_bell_rings_unasked() {
    let host = Host::new();
    let mut c = host.connect();
    c.list("ro/dir").unwrap();
    host.put("ro/dir/new", 0o644);
    assert!(matches!(c.receive().unwrap(), FromHost::Bell));
    c.ask(Request::CatchUp { is_thorough: false }).unwrap();
    assert!(c.heard["ro/dir/new"].is_some());
}

#[test]
fn a_flood_of_changes_is_reported_whole() {
    let host = Host::new();
    let mut c = host.connect();
    c.list("ro/dir").unwrap();
    (0..10_000).for_each(|number| fs::write(host.path(format!("ro/dir/{number}")), "").unwrap());
    assert_eq!(c.changes().keys().filter(|path| path.starts_with("ro/dir/")).count(), 10_000);
}

#[test]
fn what_the_guest_has_moved_is_followed_and_what_it_has_forgotten_is_not() {
    let host = Host::new();
    host.put("rw/dir/file", 0o644);
    let mut c = host.connect();
    c.attr("rw/dir/file").unwrap();
    c.rename("rw/dir", "rw/moved", 0).unwrap();
    fs::write(host.path("rw/moved/file"), "1").unwrap();
    assert_eq!(c.changes()["rw/moved/file"].unwrap().size, 1);

    c.tell(vec![], vec![at("rw/moved")], Request::CatchUp { is_thorough: false }).unwrap();
    fs::write(host.path("rw/moved/file"), "22").unwrap();
    assert!(!c.changes().contains_key("rw/moved/file"));
}
