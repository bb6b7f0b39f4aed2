// SPDX-License-Identifier: MIT OR Apache-2.0
//! A client that sends what Linux's sends.

use fclab_share::{Export, Server};
use rustix::io::{Errno, Result};

use crate::message::{self, *};

pub const ROOT: u32 = 0;
pub const MSIZE: u32 = 64 * 1024;

pub struct Client {
    pub server: Server,
    last_fid: u32,
}

#[derive(Debug, PartialEq)]
pub struct Attr {
    pub version: u64,
    pub qid: u64,
    pub mode: u64,
    pub owner: (u64, u64),
    pub links: u64,
    pub size: u64,
    pub mtime: u64,
}

/// Checks a reply's framing and returns its body or its errno.
pub fn parse(reply: Vec<u8>, request_kind: u8) -> Result<Body> {
    let length = reply.len() as u64;
    let mut body = Body(reply.into());
    assert_eq!(body.number(4), length);
    let (kind, _tag) = (body.number(1), body.number(2));
    if kind == RLERROR.into() {
        assert_eq!(length, 11);
        return Err(Errno::from_raw_os_error(body.number(4).try_into().unwrap()));
    }
    assert_eq!(kind, u64::from(request_kind) + 1);
    Ok(body)
}

impl Client {
    pub fn new(export: Export) -> Self {
        let mut client = Self { server: Server::new(export), last_fid: ROOT };
        client.send(version(MSIZE)).unwrap();
        client.send(attach(ROOT, "")).unwrap();
        client
    }

    pub fn send(&mut self, message: Message) -> Result<Body> {
        let reply = self.server.handle(&message.0);
        assert_eq!(reply[5..7], message.0[5..7], "the tag comes back");
        parse(reply, message.0[4])
    }

    fn run(&mut self, message: Message) -> Result<()> {
        self.send(message).map(drop)
    }

    /// A new fid for `path`, reached one name at a time so that each error is reported.
    pub fn walk(&mut self, from: u32, path: impl AsRef<[u8]>) -> Result<u32> {
        self.last_fid += 1;
        let fid = self.last_fid;
        self.run(walk(from, fid, &[""; 0]))?;
        for name in path.as_ref().split(|&byte| byte == b'/').filter(|name| !name.is_empty()) {
            self.run(walk(fid, fid, &[name]))?;
        }
        Ok(fid)
    }

    pub fn at(&mut self, path: impl AsRef<[u8]>) -> u32 {
        self.walk(ROOT, path).unwrap()
    }

    /// Opens a copy of `fid`.
    pub fn open(&mut self, fid: u32, flags: u32) -> Result<u32> {
        let fid = self.walk(fid, "")?;
        self.run(t(LOPEN).u32(fid).u32(flags)).map(|()| fid)
    }

    pub fn create(
        &mut self,
        dir: u32,
        name: impl AsRef<[u8]>,
        flags: u32,
        mode: u32,
    ) -> Result<u32> {
        let fid = self.walk(dir, "")?;
        self.run(t(LCREATE).u32(fid).str(name).u32(flags).u32(mode).u32(4242)).map(|()| fid)
    }

    pub fn read(&mut self, fid: u32, offset: u64) -> Result<Vec<u8>> {
        Ok(self.send(t(READ).u32(fid).u64(offset).u32(u32::MAX))?.counted(4))
    }

    pub fn contents(&mut self, fid: u32) -> Result<Vec<u8>> {
        let open = self.open(fid, RDONLY)?;
        let data = self.read(open, 0);
        self.clunk(open).and(data)
    }

    pub fn write(&mut self, fid: u32, offset: u64, data: &[u8]) -> Result<u64> {
        Ok(self.send(message::write(fid, offset, data))?.number(4))
    }

    pub fn clunk(&mut self, fid: u32) -> Result<()> {
        self.run(t(CLUNK).u32(fid))
    }

    pub fn attr(&mut self, fid: u32) -> Result<Attr> {
        let mut body = self.send(t(GETATTR).u32(fid).u64(0x3fff))?;
        assert_eq!(body.0.len(), 153);
        let [_, _, version, qid, mode, uid, gid, links, _, size, _, _, _, _, mtime] =
            [8, 1, 4, 8, 4, 4, 4, 8, 8, 8, 8, 8, 8, 8, 8].map(|size| body.number(size));
        Ok(Attr { version, qid, mode, owner: (uid, gid), links, size, mtime })
    }

    pub fn set(&mut self, fid: u32, valid: u32, value: u32) -> Result<()> {
        self.run(setattr(fid, valid, value))
    }

    /// The names in a directory, sorted and without `.` and `..`, each with its qid and type.
    pub fn entries(&mut self, dir: u32) -> Vec<(Vec<u8>, u64, u64)> {
        let fid = self.open(dir, RDONLY).unwrap();
        let (mut entries, mut offset) = (Vec::new(), 0);
        loop {
            let data = self.send(t(READDIR).u32(fid).u64(offset).u32(4000)).unwrap().counted(4);
            assert!(data.len() <= 4000);
            if data.is_empty() {
                break;
            }
            let mut body = Body(data.into());
            while !body.0.is_empty() {
                let [_, qid, next, kind] = [5, 8, 8, 1].map(|size| body.number(size));
                offset = next;
                entries.push((body.counted(2), qid, kind));
            }
        }
        self.clunk(fid).unwrap();
        entries.retain(|(name, ..)| name != b"." && name != b"..");
        entries.sort();
        entries
    }

    pub fn mkdir(&mut self, dir: u32, name: &str, mode: u32) -> Result<()> {
        self.run(t(MKDIR).u32(dir).str(name).u32(mode).u32(4242))
    }

    pub fn mknod(&mut self, dir: u32, name: &str, mode: u32) -> Result<()> {
        self.run(t(MKNOD).u32(dir).str(name).u32(mode).u32(1).u32(3).u32(4242))
    }

    pub fn symlink(&mut self, dir: u32, name: &str, target: impl AsRef<[u8]>) -> Result<()> {
        self.run(t(SYMLINK).u32(dir).str(name).str(target).u32(4242))
    }

    pub fn link(&mut self, fid: u32, dir: u32, name: &str) -> Result<()> {
        self.run(t(LINK).u32(dir).u32(fid).str(name))
    }

    pub fn rename(&mut self, from: u32, old: &str, to: u32, new: &str) -> Result<()> {
        self.run(t(RENAMEAT).u32(from).str(old).u32(to).str(new))
    }

    pub fn unlink(&mut self, dir: u32, name: &str, flags: u32) -> Result<()> {
        self.run(t(UNLINKAT).u32(dir).str(name).u32(flags))
    }
}
