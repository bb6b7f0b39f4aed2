// SPDX-License-Identifier: MIT OR Apache-2.0
//! Random sessions: no panic, well-formed replies, and no change outside the writable folder.

use std::fs;
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt, symlink};
use std::path::Path;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};

use crate::client::{Client, MSIZE, parse};
use crate::host::{Host, files_under};
use crate::message::*;

/// What the first fids stand for. Few fids and few names make most requests meet real files.
const START: [&str; 9] =
    ["rw", "rw", "rw/dir", "rw/file", "rw/up", "rw/soft", "ro", "ro/file", "ro/dir"];
const NAMES: [&str; 13] =
    ["file", "file", "dir", "new", "new", "up", "soft", "ro", "rw", "..", ".", "../ro/file", ""];

fn request() -> impl Strategy<Value = Message> {
    let fids = [0..13u32, 0..13, 0..13];
    let names = [select(&NAMES), select(&NAMES)];
    let flags = select(&[RDONLY, WRONLY, RDWR, RDONLY | TRUNC, RDWR | TRUNC, RDWR | EXCL, !0]);
    let mode = select(&[0o755, 0o106_755, 0o010_700, 0o020_777, 0o060_777, 0o140_700]);
    let offset = select(&[0, 3, 1 << 63, u64::MAX]);
    (0..22, fids, names, flags, mode, offset, 0..0x200u32).prop_map(
        |(choice, [a, b, c], [name, other], flags, mode, offset, valid)| match choice {
            0 => walk(a, b, &[name, other][..c as usize % 3]),
            1 => walk(a, a, &[name]),
            2 => attach(a, name),
            3 | 4 => t(LOPEN).u32(a).u32(flags),
            5 => t(LCREATE).u32(a).str(name).u32(flags).u32(mode).u32(c),
            6 | 7 => write(a, offset, b"changed"),
            8 => t(READ).u32(a).u64(offset).u32(flags),
            9 => t(READDIR).u32(a).u64(offset).u32(flags),
            10 => setattr(a, valid, mode),
            11 => t(MKDIR).u32(a).str(name).u32(mode).u32(c),
            12 => t(MKNOD).u32(a).str(name).u32(mode).u32(0).u32(0).u32(c),
            13 => t(SYMLINK).u32(a).str(name).str(other).u32(c),
            14 => t(LINK).u32(a).u32(b).str(name),
            15 => t(RENAME).u32(a).u32(b).str(name),
            16 | 17 => t(RENAMEAT).u32(a).str(name).u32(b).str(other),
            18 => t(UNLINKAT).u32(a).str(name).u32(flags),
            19 => t(GETATTR).u32(a).u64(offset),
            20 => t([READLINK, STATFS][c as usize % 2]).u32(a),
            _ => t([CLUNK, REMOVE][c as usize % 2]).u32(a),
        },
    )
}

fn bytes() -> impl Strategy<Value = Vec<u8>> {
    let damaged = (request(), any::<Index>(), any::<u8>()).prop_map(|(mut message, at, byte)| {
        *at.get_mut(&mut message.0) = byte;
        message.0
    });
    prop_oneof![
        16 => request().prop_map(|message| message.0),
        2 => damaged,
        1 => (any::<u8>(), vec(any::<u8>(), 0..60)).prop_map(|(kind, body)| t(kind).raw(&body).0),
        1 => vec(any::<u8>(), 0..60),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn no_session_changes_anything_outside(session in vec((prop::bool::weighted(0.2), bytes()), 0..300)) {
        let host = Host::new();
        symlink("../ro", host.path("rw/up")).unwrap();
        symlink(host.path("ro/file"), host.path("rw/soft")).unwrap();
        let (before, export) = (host.outside(), host.export());
        let mut clients = [export.clone(), export].map(Client::new);
        for client in &mut clients {
            for path in START {
                client.at(path);
            }
        }
        for (second, request) in session {
            let reply = clients[usize::from(second)].server.handle(&request);
            prop_assert!(reply.len() <= MSIZE as usize);
            let _ = parse(reply, request.get(4).copied().unwrap_or(0));
        }
        prop_assert_eq!(host.outside(), before);

        fs::set_permissions(host.path("rw"), fs::Permissions::from_mode(0o700)).unwrap();
        for (path, file) in files_under(&host.path("rw"), Path::new("")) {
            let kind = file.file_type();
            prop_assert!(!kind.is_char_device() && !kind.is_block_device(), "{path:?}");
            prop_assert!(kind.is_dir() || file.mode() & 0o6000 == 0, "{path:?}");
            prop_assert_eq!(file.uid(), host.stat("ro").uid());
        }
    }
}
