// SPDX-License-Identifier: MIT OR Apache-2.0

//! The root file system: the host's files, with the guest's changes on top.
//!
//! Names and attributes are kept in this process, and contents in a tmpfs. Where both the guest and
//! the host change a file, the later change wins, as it would on one disk.

mod attributes;
mod changes;
mod contents;
mod entries;
mod removed;
mod store;

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::os::fd::OwnedFd;
use std::sync::Arc;

use rustix::fs::{FileType, OFlags, fstatvfs};
use rustix::io::{Errno, Result};

use self::contents::Contents;
use self::removed::Removed;
use self::store::Store;
use super::cache::Cache;
use super::fuse::{Caller, NodeId, Opening, Operation, ROOT, Reply, Status, feature};
use super::host::{Host, is_within, names};
use super::listing::Listings;
use super::tree::{Name, Node, Tree};
use super::{Session, Version};
use fclab_protocol::files::{Attr, HostPath};

const FEATURES: u64 =
    feature::COMMON | feature::CACHE_SYMLINKS | feature::HANDLE_KILLPRIV_V2 | feature::PASSTHROUGH;
const BLOCK_SIZE: u32 = 4096;

/// The host's file that a node came from.
struct Origin {
    path: HostPath,
    /// As the host last told it.
    attr: Attr,
}

/// What a directory knows of a name, beyond its entry.
#[derive(Clone, Copy)]
enum Mark {
    /// The host has no such file.
    Absent,
    /// The guest has set or removed the entry, over this file of the host's.
    Own(Option<Version>),
}

#[derive(Default)]
struct State {
    origin: Option<Origin>,
    /// Whether the guest has changed it or anything beneath, so that it cannot be fetched again.
    is_changed: bool,
    /// Whether a writable folder is mounted at or beneath it.
    is_pinned: bool,
    xattrs: BTreeMap<Name, Vec<u8>>,
    /// For a directory, whether all of the host's entries are known.
    is_listed: bool,
    marks: BTreeMap<Name, Mark>,
    contents: Contents,
    /// For a symlink.
    target: Option<Box<[u8]>>,
}

pub struct Overlay {
    host: Arc<Host>,
    pub cache: Cache,
    tree: Tree<State>,
    store: Store,
    listings: Listings,
    /// The directories that show each of the host's. There are two if the guest has moved one and
    /// the host has then replaced it.
    mirrors: HashMap<HostPath, Vec<NodeId>>,
    /// The host's directories that the guest has removed.
    removed: HashMap<HostPath, Removed>,
    /// The other files by the host's id, so that hard links lead to one node.
    by_id: HashMap<u64, NodeId>,
    last_own_id: u64,
    /// Closed files whose handles are kept for their next use, oldest first.
    idle: VecDeque<NodeId>,
    has_passthrough: bool,
    /// Who has written which file, until that is reported.
    written: HashMap<NodeId, Session>,
}

impl Overlay {
    /// Nothing may look into it before [`Self::set_root`].
    pub fn new(host: Arc<Host>, cache: Cache, scratch: OwnedFd) -> Self {
        Self {
            host,
            cache,
            tree: Tree::new(Attr::default(), State::default()),
            store: Store(scratch),
            listings: Listings::default(),
            mirrors: HashMap::new(),
            removed: HashMap::new(),
            by_id: HashMap::new(),
            // The host leaves the ids that start with 16 ones to the guest.
            last_own_id: 0xffff << 48,
            idle: VecDeque::new(),
            has_passthrough: false,
            written: HashMap::new(),
        }
    }

    pub fn set_root(&mut self, attr: Attr) {
        let (root, path) = (&mut self.tree[ROOT], HostPath::from(b"/".to_vec()));
        (root.attr, root.state.origin) = (attr, Some(Origin { path: path.clone(), attr }));
        self.mirrors.insert(path, vec![ROOT]);
    }

    /// Call [`Self::drop_unused`] afterwards.
    pub fn perform(&mut self, caller: Caller, id: NodeId, operation: Operation) -> Result<Reply> {
        self.tree.check(id)?;
        let done = |()| Reply::default();
        match operation {
            Operation::Init { readahead, features } => {
                self.has_passthrough = features & feature::PASSTHROUGH != 0;
                Ok(Reply::init(readahead, features & FEATURES))
            }
            Operation::Lookup(name) => self.lookup(id, name),
            Operation::GetAttr => Ok(Reply::attr(&self.status(id))),
            Operation::SetAttr(setting) => {
                self.set_attr(caller, id, &setting).map(|()| Reply::attr(&self.status(id)))
            }
            Operation::ReadLink => self.target(id).map(|target| Reply(target.to_vec())),
            Operation::StatFs => Ok(Reply::space(&fstatvfs(&self.store.0)?.into())),
            Operation::Make { name, mode, rdev } => {
                let new = self.make(caller, (id, Some(name)), mode, rdev)?;
                if self.tree[new].attr.kind().is_file() {
                    self.with_stored(new, |_, _| Ok(()))?;
                }
                Ok(self.entry(new))
            }
            Operation::Symlink { name, to } => {
                let mode = FileType::Symlink.as_raw_mode() | 0o777;
                let new = self.make(caller, (id, Some(name)), mode, 0)?;
                let link = &mut self.tree[new];
                (link.attr.size, link.state.target) = (to.len() as u64, Some(to.into()));
                Ok(self.entry(new))
            }
            Operation::Link { name, file } => self.link(file, id, name).map(|()| self.entry(file)),
            Operation::Remove { name, .. } => self.remove(id, name).map(done),
            Operation::Rename { name, to, flags } => self.rename((id, name), to, flags).map(done),
            Operation::Create { name, mode, how } => {
                let new = self.make(caller, (id, name), mode, 0)?;
                let how = Opening { flags: how.flags - OFlags::TRUNC, ..how };
                let (handle, route) = self.open(caller, new, how).inspect_err(|_| {
                    name.into_iter().for_each(|name| self.put(id, name, None));
                })?;
                Ok(self.entry(new).opened(handle, route))
            }
            Operation::Open(how) => {
                let (handle, route) = self.open(caller, id, how)?;
                Ok(Reply::default().opened(handle, route))
            }
            Operation::Read { offset, length, .. } => self.read(id, offset, length).map(Reply),
            Operation::Write(writing) => {
                self.write(caller, id, &writing).map(|()| Reply::count(writing.data.len()))
            }
            Operation::Allocate { offset, length, mode, .. } => {
                self.allocate(caller, id, offset..offset + length, mode).map(done)
            }
            Operation::Release(handle) => {
                self.release(id, handle);
                Ok(Reply::default())
            }
            Operation::OpenDir => self.list(id).map(|()| self.listings.open()),
            Operation::ReadDir { handle, offset, length } => {
                self.list(id).map(|()| self.read_dir(id, handle, offset, length))
            }
            Operation::ReleaseDir(handle) => Ok(self.listings.close(handle)),
            Operation::GetXattr { name, room } => self.get_xattr(id, name, room),
            Operation::SetXattr { name, value, flags } => {
                self.set_xattr(id, name, Some(value), flags).map(done)
            }
            Operation::ListXattr { room } => self.list_xattrs(id, room),
            Operation::RemoveXattr(name) => self.set_xattr(id, name, None, 0).map(done),
            // There is no disk to flush to, and the kernel settles locks by itself.
            _ => Err(Errno::NOSYS),
        }
    }

    fn status(&mut self, id: NodeId) -> Status {
        status(id, &mut self.tree[id])
    }

    /// The kernel counts this reply as a lookup.
    fn entry(&mut self, id: NodeId) -> Reply {
        self.tree[id].lookups += 1;
        Reply::entry(&self.status(id))
    }

    fn read_dir(&mut self, id: NodeId, handle: u64, offset: u64, length: u32) -> Reply {
        if self.listings.starts_over(handle, offset) {
            self.listings.start(handle, self.tree[id].names().cloned());
        }
        self.listings.read(&mut self.tree, (id, handle), (offset, length), status)
    }

    /// Keeps the directories on `path` whatever the host does. Dropping one would unmount a
    /// writable folder, and later writes would be thrown away.
    pub fn keep_path(&mut self, path: &[u8]) -> Result<()> {
        let mut id = ROOT;
        for name in names(path) {
            id = self.find(id, name)?.ok_or(Errno::NOENT)?;
            self.tree[id].state.is_pinned = true;
        }
        self.mark_changed(id);
        Ok(())
    }

    fn mark_changed(&mut self, id: NodeId) {
        let mut left = vec![id];
        while let Some(id) = left.pop() {
            if !std::mem::replace(&mut self.tree[id].state.is_changed, true) {
                left.extend(self.tree[id].places().iter().map(|place| place.0));
            }
        }
    }

    fn mark_written(&mut self, id: NodeId, caller: Caller) {
        self.written.entry(id).or_insert_with(|| caller.session());
    }

    /// The files beneath `directory` that these sessions wrote, and that still exist.
    pub fn take_written(
        &mut self,
        directory: &[u8],
        is_own: &dyn Fn(Session) -> bool,
    ) -> Vec<HostPath> {
        let written = self.written.extract_if(|_, &mut session| is_own(session));
        let mut paths: Vec<_> = (written.filter_map(|(id, _)| self.tree.path(id)))
            .filter(|path| is_within(path, directory))
            .collect();
        paths.sort();
        paths
    }

    pub fn forget(&mut self, (id, count): (NodeId, u64)) {
        if self.tree.forget(id, count) && !self.tree[id].state.is_changed {
            self.tree.clear(id);
            let state = &mut self.tree[id].state;
            (state.is_listed, state.marks) = Default::default();
            state.contents.is_cached = false;
            if let Some(Origin { path, attr }) = &state.origin
                && attr.kind().is_dir()
                && self.mirrors.get(path).is_some_and(|mirrors| mirrors == &[id])
            {
                self.host.forget(path.clone());
            }
        }
        self.drop_unused();
    }

    pub fn drop_unused(&mut self) {
        while let Some((id, node)) = self.tree.pop_unused() {
            self.written.remove(&id);
            self.discard(id, node.state.contents);
            let Some(Origin { path, attr }) = node.state.origin else { continue };
            if attr.kind().is_dir() {
                if self.drop_mirror(&path, id) && !self.removed.contains_key(&path) {
                    self.host.forget(path);
                }
            } else if self.by_id.get(&attr.id) == Some(&id) {
                self.by_id.remove(&attr.id);
            }
        }
        if self.tree.is_overgrown() {
            self.cache.shrink();
        }
    }
}

fn status(id: NodeId, node: &mut Node<State>) -> Status {
    node.state.contents.stored.iter().for_each(|stored| stored.describe(&mut node.attr));
    Status { node: id, attr: node.attr, may_be_cached: true, block_size: BLOCK_SIZE }
}
