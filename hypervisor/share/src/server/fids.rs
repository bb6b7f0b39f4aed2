// SPDX-License-Identifier: MIT OR Apache-2.0
//! Making and dropping fids: attach, walk and clunk.

use std::sync::Arc;

use rustix::fs::Stat;
use rustix::io::{Errno, Result};

use super::Server;
use crate::handle::Handle;
use crate::hidden::is_hidden_path;
use crate::host::HostFile;
use crate::limits::MAX_FIDS;
use crate::name::Name;
use crate::tree::{NodeId, ROOT};
use crate::wire::Reply;

pub(super) struct Fid {
    pub node: NodeId,
    pub state: State,
}

pub(super) enum State {
    Walked,
    Open(Arc<Handle>),
    /// A hidden directory, open only in the guest's eyes.
    OpenEmpty,
}

impl Server {
    pub(super) fn fid(&self, fid: u32) -> Result<&Fid> {
        self.fids.get(&fid).ok_or(Errno::BADF)
    }

    pub(super) fn node(&self, fid: u32) -> Result<NodeId> {
        Ok(self.fid(fid)?.node)
    }

    pub(super) fn open_handle(&self, fid: u32) -> Result<&Arc<Handle>> {
        match &self.fid(fid)?.state {
            State::Open(handle) => Ok(handle),
            State::Walked | State::OpenEmpty => Err(Errno::BADF),
        }
    }

    /// Points `fid` at `node`, and takes over the caller's reference to it.
    pub(super) fn bind(&mut self, fid: u32, node: NodeId, state: State) {
        if let Some(old) = self.fids.insert(fid, Fid { node, state }) {
            self.tree.release(old.node);
        }
    }

    fn check_unused(&self, fid: u32) -> Result<()> {
        if self.fids.contains_key(&fid) {
            Err(Errno::BADF)
        } else if self.fids.len() >= MAX_FIDS {
            Err(Errno::NFILE)
        } else {
            Ok(())
        }
    }

    /// `path`, the `aname` mount option, picks the directory at which the mount starts.
    pub(super) fn attach(&mut self, fid: u32, path: &[u8], reply: &mut Reply) -> Result<()> {
        self.check_unused(fid)?;
        let root = self.export.resolve("/".as_ref())?;
        let mut qid = self.qids.of(&root.stat)?;
        let mut node = self.tree.root(&root);
        for name in path.split(|&byte| byte == b'/').filter(|name| !name.is_empty()) {
            let step = self.step(node, name);
            self.tree.release(node);
            let stat;
            (node, stat) = step?;
            qid = self.qids.of(&stat).inspect_err(|_| self.tree.release(node))?;
        }
        self.bind(fid, node, State::Walked);
        reply.qid(qid);
        Ok(())
    }

    /// Unlike Plan 9, Linux also walks from open fids: they are all it has of an unlinked file.
    pub(super) fn walk(
        &mut self,
        fid: u32,
        new_fid: u32,
        names: &[&[u8]],
        reply: &mut Reply,
    ) -> Result<()> {
        let start = self.node(fid)?;
        if new_fid != fid {
            self.check_unused(new_fid)?;
        }
        let mut node = self.tree.retain(start);
        let mut qids = Vec::with_capacity(names.len());
        let outcome = names.iter().try_for_each(|name| {
            let (next, stat) = self.step(node, name)?;
            self.tree.release(std::mem::replace(&mut node, next));
            qids.push(self.qids.of(&stat)?);
            Ok(())
        });
        match outcome {
            Ok(()) => self.bind(new_fid, node, State::Walked),
            Err(errno) => {
                self.tree.release(node);
                // The protocol reports a later failure by a short list, not by an error.
                if qids.is_empty() {
                    return Err(errno);
                }
            }
        }
        reply.u16(qids.len().try_into().map_err(|_| Errno::TOOBIG)?);
        for qid in qids {
            reply.qid(qid);
        }
        Ok(())
    }

    /// Takes a reference to the node that `name` leads to from the directory `from`.
    pub(super) fn step(&mut self, from: NodeId, name: &[u8]) -> Result<(NodeId, Stat)> {
        if !self.tree.get(from)?.kind.is_dir() {
            return Err(Errno::NOTDIR);
        }
        // The host never sees these two: they are answered from the tree.
        let known = match name {
            b".." if from != ROOT => self.tree.place(from)?.0,
            b".." | b"." => from,
            _ => return self.step_down(from, Name::new(name)?),
        };
        let stat = self.by_path(known)?.stat;
        Ok((self.tree.retain(known), stat))
    }

    fn step_down(&mut self, from: NodeId, name: Name) -> Result<(NodeId, Stat)> {
        if self.tree.get(from)?.hidden {
            return Err(Errno::NOENT);
        }
        let path = self.entry_path(from, name)?;
        let directory = self.by_path(from)?;
        let file = HostFile::entry(&directory.fd, name.get())?;
        let hidden = is_hidden_path(&path)
            || (file.stat.st_dev != directory.stat.st_dev
                && self.export.hidden().contain(&file)?);
        if hidden && !file.kind().is_dir() {
            return Err(Errno::ACCESS);
        }
        Ok((self.tree.child(from, name, &file, hidden)?, file.stat))
    }

    pub(super) fn clunk(&mut self, fid: u32) -> Result<()> {
        let fid = self.fids.remove(&fid).ok_or(Errno::BADF)?;
        self.tree.release(fid.node);
        Ok(())
    }
}
