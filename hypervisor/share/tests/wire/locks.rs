// SPDX-License-Identifier: MIT OR Apache-2.0
//! Locks hold among guests and against the host.

use std::fs::File;

use rustix::io::Errno;

use crate::client::LockKind::{Exclusive, Shared};
use crate::client::*;
use crate::host::Host;

fn lock(c: &mut Client, handle: Handle, owner: Option<u64>, kind: LockKind) -> Outcome<()> {
    c.ask(Request::Lock { handle, owner, lock: Lock { kind, first: 2, last: 5 } }).map(drop)
}

#[test]
fn flock_holds_against_the_host_until_the_file_is_closed() {
    let host = Host::new();
    let (mut c, hosts) = (host.connect(), File::open(host.path("rw/file")).unwrap());
    let handle = c.open("rw/file", Access::Read).unwrap();
    hosts.lock_shared().unwrap();
    assert_eq!(lock(&mut c, handle, None, Exclusive), fails(Errno::AGAIN));
    hosts.unlock().unwrap();
    lock(&mut c, handle, None, Exclusive).unwrap();
    assert!(hosts.try_lock_shared().is_err());
    c.close(handle);
    hosts.lock().unwrap();
}

#[test]
fn a_record_lock_belongs_to_one_owner_of_one_guest() {
    let host = Host::new();
    let (mut c, mut other) = (host.connect(), host.connect());
    let [first, second] = [(); 2].map(|()| c.open("rw/file", Access::ReadWrite).unwrap());
    let others = other.open("rw/file", Access::ReadWrite).unwrap();
    lock(&mut c, first, Some(1), Shared).unwrap();
    lock(&mut c, second, Some(1), Exclusive).unwrap();
    assert_eq!(lock(&mut c, first, Some(2), Shared), fails(Errno::AGAIN));
    assert_eq!(lock(&mut other, others, Some(1), Shared), fails(Errno::AGAIN));
    let asked = Lock { kind: Shared, first: 0, last: i64::MAX.cast_unsigned() };
    let held = other.ask(Request::TestLock { handle: others, owner: 1, lock: asked });
    assert_eq!(held, Ok(Reply::Lock(Lock { kind: Exclusive, first: 2, last: 5 })));
    c.ask(Request::Unlock { handle: first, owner: 1 }).unwrap();
    lock(&mut other, others, Some(1), Exclusive).unwrap();
}

#[test]
fn nothing_outside_is_locked() {
    let host = Host::new();
    let mut c = host.connect();
    let handle = c.open("ro/file", Access::Read).unwrap();
    for owner in [None, Some(1)] {
        assert_eq!(lock(&mut c, handle, owner, Shared), fails(Errno::NOLCK));
    }
}
