// SPDX-License-Identifier: MIT OR Apache-2.0
//! Sessions, framing and malformed messages.

use std::io::ErrorKind;

use fclab_share::{MAX_MESSAGE, Server, serve};
use rustix::io::Errno;

use crate::client::{MSIZE, ROOT, parse};
use crate::host::Host;
use crate::message::*;

#[test]
fn version_negotiates_and_resets() {
    let host = Host::new();
    let mut c = host.connect();
    let mut reply = c.send(version(u32::MAX)).unwrap();
    assert_eq!((reply.number(4), reply.counted(2)), (MAX_MESSAGE as u64, b"9P2000.L".to_vec()));
    assert_eq!(c.attr(ROOT), Err(Errno::BADF));
    assert_eq!(c.send(version(10)), Err(Errno::MSGSIZE));
    let mut reply = c.send(t(VERSION).u32(8192).str("9P2000.u")).unwrap();
    assert_eq!((reply.number(4), reply.counted(2)), (8192, b"unknown".to_vec()));
    assert_eq!(c.send(attach(ROOT, "")), Err(Errno::PROTO));
}

#[test]
fn a_walk_that_stops_short_makes_no_fid() {
    let host = Host::new();
    let mut c = host.connect();
    assert_eq!(c.send(walk(ROOT, 9, &["missing"])), Err(Errno::NOENT));
    assert_eq!(c.send(walk(ROOT, 9, &["ro", "dir", "missing"])).unwrap().number(2), 2);
    assert_eq!(c.attr(9), Err(Errno::BADF));
    assert_eq!(c.send(walk(ROOT, 9, &["ro", "file"])).unwrap().number(2), 2);
    assert_eq!(c.send(walk(ROOT, 9, &["rw"])), Err(Errno::BADF));
    assert_eq!(c.contents(9).unwrap(), b"outside");
}

#[test]
fn malformed_messages_get_rlerror() {
    let host = Host::new();
    let mut c = host.connect();
    let whole = walk(ROOT, 9, &["ro", "file"]);
    for cut in 0..whole.0.len() {
        assert_eq!(parse(c.server.handle(&whole.0[..cut]), WALK), Err(Errno::PROTO));
        if let Some(body) = whole.0.get(7..cut) {
            assert_eq!(c.send(t(WALK).raw(body)), Err(Errno::PROTO));
        }
    }
    assert_eq!(c.send(whole.clone().raw(&[0])), Err(Errno::PROTO));
    assert_eq!(c.send(t(WRITE).u32(ROOT).u64(0).u32(u32::MAX)), Err(Errno::PROTO));
    assert_eq!(c.send(write(ROOT, 0, &vec![0; MSIZE as usize])), Err(Errno::MSGSIZE));
    assert_eq!(c.send(t(255)), Err(Errno::OPNOTSUPP));
    c.send(t(FLUSH).u16(1)).unwrap();
    c.send(whole).unwrap();
}

#[test]
fn a_stream_is_served_until_it_ends() {
    let host = Host::new();
    let requests = [version(MSIZE), attach(ROOT, ""), t(255), walk(ROOT, 1, &["ro"])].map(|m| m.0);
    let mut server = Server::new(host.export());
    let replies: Vec<u8> = requests.iter().flat_map(|request| server.handle(request)).collect();
    let run = |tail: &[u8]| {
        let (input, mut output) = ([&requests.concat(), tail].concat(), Vec::new());
        let outcome = serve(host.export(), &input[..], &mut output).map_err(|error| error.kind());
        (outcome, output.strip_prefix(&replies[..]).unwrap().to_vec())
    };
    assert_eq!(run(&[]), (Ok(()), vec![]));
    assert_eq!(run(&requests[0][..9]), (Err(ErrorKind::UnexpectedEof), vec![]));
    for byte in [0, 0xff] {
        let (outcome, reply) = run(&[byte; 7]);
        assert_eq!((outcome, parse(reply, 0)), (Err(ErrorKind::InvalidData), Err(Errno::PROTO)));
    }
}
