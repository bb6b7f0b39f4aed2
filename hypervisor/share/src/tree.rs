// SPDX-License-Identifier: MIT OR Apache-2.0
//! The paths that a connection's fids stand for.
//!
//! Fids for one path share a node, and a node knows only its parent and its name. A rename thus
//! moves every fid beneath it at once, and no node needs a descriptor.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::path::PathBuf;
use std::sync::{Arc, Weak};

use rustix::fs::FileType;
use rustix::io::{Errno, Result};

use crate::handle::Handle;
use crate::host::{HostFile, Identity};
use crate::limits::{MAX_DEPTH, MAX_FIDS};
use crate::name::Name;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct NodeId(u64);

pub(crate) const ROOT: NodeId = NodeId(0);

/// A directory and a name in it.
type Place = (NodeId, Arc<OsStr>);

pub(crate) struct Node {
    /// `None` for the root, and for a file that has been unlinked or replaced.
    place: Option<Place>,
    /// Fids, child nodes and walks in progress.
    references: usize,
    handles: Vec<Weak<Handle>>,
    pub identity: Identity,
    pub kind: FileType,
    /// A directory that is served empty.
    pub hidden: bool,
}

impl Node {
    fn new(file: &HostFile, hidden: bool) -> Self {
        let (identity, kind) = (file.identity(), file.kind());
        Self { place: None, references: 1, handles: Vec::new(), identity, kind, hidden }
    }

    pub fn handles(&self) -> impl Iterator<Item = Arc<Handle>> {
        self.handles.iter().filter_map(Weak::upgrade)
    }
}

#[derive(Default)]
pub(crate) struct Tree {
    nodes: HashMap<NodeId, Node>,
    places: HashMap<Place, NodeId>,
    last_id: u64,
}

impl Tree {
    /// Takes a reference to the root, which is `file`.
    pub fn root(&mut self, file: &HostFile) -> NodeId {
        self.nodes.entry(ROOT).or_insert_with(|| Node::new(file, false));
        self.retain(ROOT)
    }

    pub fn get(&self, id: NodeId) -> Result<&Node> {
        self.nodes.get(&id).ok_or(Errno::BADF)
    }

    /// The directory and name of a node that still has them.
    pub fn place(&self, id: NodeId) -> Result<&Place> {
        self.get(id)?.place.as_ref().ok_or(Errno::NOENT)
    }

    pub fn path(&self, mut id: NodeId) -> Result<PathBuf> {
        let mut names = Vec::new();
        while id != ROOT {
            if names.len() == MAX_DEPTH {
                return Err(Errno::NAMETOOLONG);
            }
            let (parent, name) = self.place(id)?;
            names.push(&**name);
            id = *parent;
        }
        names.push(OsStr::new("/"));
        Ok(names.into_iter().rev().collect())
    }

    /// Takes a reference to the node for `file`, which was just found in `parent` as `name`.
    pub fn child(
        &mut self,
        parent: NodeId,
        name: Name,
        file: &HostFile,
        hidden: bool,
    ) -> Result<NodeId> {
        let place = (parent, Arc::from(name.get()));
        if let Some(&id) = self.places.get(&place)
            && let Some(node) = self.nodes.get_mut(&id)
            && (node.kind, node.hidden) == (file.kind(), hidden)
            // When the host replaces a file, fids follow the name unless the old file is open.
            && (node.identity == file.identity() || node.handles().next().is_none())
        {
            node.identity = file.identity();
            return Ok(self.retain(id));
        }
        if self.nodes.len() >= MAX_FIDS {
            return Err(Errno::NFILE);
        }
        self.last_id += 1;
        let id = NodeId(self.last_id);
        self.nodes.insert(id, Node::new(file, hidden));
        self.unlink(parent, name);
        self.put(id, place);
        Ok(id)
    }

    pub fn add_handle(&mut self, id: NodeId, handle: &Arc<Handle>, identity: Identity) {
        if let Some(node) = self.nodes.get_mut(&id) {
            node.handles.retain(|handle| handle.strong_count() > 0);
            node.handles.push(Arc::downgrade(handle));
            node.identity = identity;
        }
    }

    pub fn retain(&mut self, id: NodeId) -> NodeId {
        if let Some(node) = self.nodes.get_mut(&id) {
            node.references += 1;
        }
        id
    }

    pub fn release(&mut self, mut id: NodeId) {
        while let Some(node) = self.nodes.get_mut(&id) {
            node.references -= 1;
            if node.references > 0 {
                return;
            }
            let Some(place) = self.nodes.remove(&id).and_then(|node| node.place) else { return };
            self.places.remove(&place);
            id = place.0;
        }
    }

    /// Cuts the node at this place, if there is one, loose from its name.
    pub fn unlink(&mut self, parent: NodeId, name: Name) -> Option<NodeId> {
        let id = self.places.remove(&(parent, Arc::from(name.get())))?;
        self.nodes.get_mut(&id)?.place = None;
        self.release(parent);
        Some(id)
    }

    /// Mirrors a rename on the host. The caller holds references to both directories.
    pub fn rename(&mut self, from: (NodeId, Name), to: (NodeId, Name)) {
        let moved = self.unlink(from.0, from.1);
        self.unlink(to.0, to.1);
        if let Some(id) = moved {
            self.put(id, (to.0, Arc::from(to.1.get())));
        }
    }

    fn put(&mut self, id: NodeId, place: Place) {
        self.retain(place.0);
        self.places.insert(place.clone(), id);
        if let Some(node) = self.nodes.get_mut(&id) {
            node.place = Some(place);
        }
    }
}
