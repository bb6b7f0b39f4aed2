// SPDX-License-Identifier: MIT OR Apache-2.0
//! One connection: its state, and the dispatch of its requests.

mod attributes;
mod contents;
mod entries;
mod fids;
mod guard;
mod listing;
mod open;

use std::collections::HashMap;

use rustix::io::{Errno, Result};

use crate::export::Export;
use crate::limits::{MAX_MESSAGE, MIN_MESSAGE};
use crate::qid::Qids;
use crate::tree::Tree;
use crate::wire::{HEADER, Reply, Request};
use fids::Fid;

const VERSION: &[u8] = b"9P2000.L";
const NO_TAG: u16 = u16::MAX;

/// The server's end of one connection.
pub struct Server {
    export: Export,
    /// The agreed message size, once there is one.
    msize: Option<usize>,
    fids: HashMap<u32, Fid>,
    tree: Tree,
    qids: Qids,
}

impl Server {
    /// A connection that awaits its Tversion.
    pub fn new(export: Export) -> Server {
        Server {
            export,
            msize: None,
            fids: HashMap::new(),
            tree: Tree::default(),
            qids: Qids::default(),
        }
    }

    /// Answers one whole T-message with one whole R-message, an Rlerror if it is malformed.
    /// The connection stays usable after any error.
    pub fn handle(&mut self, request: &[u8]) -> Vec<u8> {
        let tag = match *request {
            [_, _, _, _, _, low, high, ..] => u16::from_le_bytes([low, high]),
            _ => NO_TAG,
        };
        self.answer(request, tag).unwrap_or_else(|errno| Reply::error(tag, errno))
    }

    fn answer(&mut self, message: &[u8], tag: u16) -> Result<Vec<u8>> {
        if message.len() > self.message_limit() {
            return Err(Errno::MSGSIZE);
        }
        let (kind, request) = Request::decode(message)?;
        let mut reply = Reply::new();
        self.dispatch(request, &mut reply)?;
        if reply.size() > self.message_limit() {
            return Err(Errno::MSGSIZE);
        }
        Ok(reply.finish(kind + 1, tag))
    }

    fn dispatch(&mut self, request: Request, reply: &mut Reply) -> Result<()> {
        use Request::*;
        match request {
            Version { msize, version } => self.version(msize, version, reply),
            _ if self.msize.is_none() => Err(Errno::PROTO),
            // Requests are answered in order, so there is never one left to cancel.
            Flush => Ok(()),
            Attach { fid, path } => self.attach(fid, path, reply),
            Walk { fid, new_fid, names } => self.walk(fid, new_fid, &names, reply),
            Clunk { fid } => self.clunk(fid),
            Open { fid, flags } => self.open(fid, flags, reply),
            Create { fid, name, flags, mode } => self.create(fid, name, flags, mode, reply),
            Read { fid, offset, count } => self.read(fid, offset, count, reply),
            Write { fid, offset, data } => self.write(fid, offset, data, reply),
            Fsync { fid, data_only } => self.fsync(fid, data_only),
            Lock { fid } => self.lock(fid, reply),
            GetLock { fid, start, length, process } => {
                self.get_lock(fid, start, length, process, reply)
            }
            ReadDir { fid, offset, count } => self.read_dir(fid, offset, count, reply),
            ReadLink { fid } => self.read_link(fid, reply),
            GetAttr { fid } => self.get_attr(fid, reply),
            SetAttr { fid, attributes } => self.set_attr(fid, attributes),
            StatFs { fid } => self.stat_fs(fid, reply),
            MkDir { dir, name, mode } => self.make_dir(dir, name, mode, reply),
            MkNod { dir, name, mode } => self.make_node(dir, name, mode, reply),
            Symlink { dir, name, target } => self.symlink(dir, name, target, reply),
            Link { dir, fid, name } => self.link(fid, dir, name),
            Rename { fid, dir, name } => self.rename(fid, dir, name),
            RenameAt { old_dir, old_name, dir, name } => {
                self.rename_at((self.node(old_dir)?, old_name), (self.node(dir)?, name))
            }
            UnlinkAt { dir, name, flags } => self.unlink_at(dir, name, flags),
            Remove { fid } => self.remove(fid),
        }
    }

    /// Starts the session afresh, as a guest that mounts again expects.
    fn version(&mut self, msize: u32, version: &[u8], reply: &mut Reply) -> Result<()> {
        let msize = MAX_MESSAGE.min(msize as usize);
        if msize < MIN_MESSAGE {
            return Err(Errno::MSGSIZE);
        }
        *self = Self::new(self.export.clone());
        let known = version == VERSION;
        self.msize = known.then_some(msize);
        reply.count(msize).string(if known { VERSION } else { b"unknown" })
    }

    fn message_limit(&self) -> usize {
        self.msize.unwrap_or(MAX_MESSAGE)
    }

    /// As much of `count` as fits into an Rread or Rreaddir.
    fn data_limit(&self, count: u32) -> usize {
        (count as usize).min(self.message_limit() - HEADER - size_of::<u32>())
    }
}
