// SPDX-License-Identifier: MIT OR Apache-2.0
//! What is served, and the state that all connections to it share.

use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustix::fs::{self, Mode, OFlags, Stat};
use rustix::process::{getegid, geteuid};
use thiserror::Error;

use crate::handle::Budget;
use crate::hidden::{HiddenMounts, is_hidden_path};
use crate::host::{HOLD, HostFile};
use crate::links::Links;

/// Why the host's files cannot be served as asked.
#[derive(Debug, Error)]
pub enum ExportError {
    /// The folder is missing or out of the host user's reach.
    #[error("cannot share {dir}: {cause}; create the folder, or name one that you can enter")]
    Unreachable {
        /// The folder as it was given.
        dir: PathBuf,
        /// What the host said.
        cause: io::Error,
    },
    /// The path names something other than a folder.
    #[error("cannot make {0} writable: it is not a folder; name the folder that holds it")]
    NotAFolder(PathBuf),
    /// The folder is in a part of the host that the guest never sees.
    #[error(
        "cannot make {0} writable: /proc, /sys, /dev (with /dev/shm) and their file systems \
         are not shared; use a folder elsewhere, such as under /tmp"
    )]
    Hidden(PathBuf),
    /// The folder is the root, which would leave nothing protected.
    #[error("cannot make {0} writable: it is the whole host; name the folders that need writing")]
    Everything(PathBuf),
    /// The server opens files through /proc, which is not there.
    #[error("cannot share files: /proc/self is unreadable ({0}); run `mount -t proc proc /proc`")]
    NoProc(io::Error),
}

/// The host's files, read-only except for some folders. Clones share one descriptor budget.
#[derive(Clone)]
pub struct Export {
    shared: Arc<Shared>,
    /// The guest's uid and gid for the host user.
    owner: (u32, u32),
}

struct Shared {
    root: OwnedFd,
    writable: Vec<PathBuf>,
    hidden: HiddenMounts,
    budget: Arc<Budget>,
    links: Mutex<Links>,
}

impl Export {
    /// Serves `/`, and lets the guest change what is under the `writable` folders.
    pub fn new(writable: &[PathBuf]) -> Result<Export, ExportError> {
        Self::rooted(Path::new("/"), writable)
    }

    /// Serves the tree under `root` as `/`. `writable` holds host paths, which must lie in it.
    pub fn rooted(root: &Path, writable: &[PathBuf]) -> Result<Export, ExportError> {
        let hidden = HiddenMounts::find().map_err(ExportError::NoProc)?;
        let (root, root_file) = find(root)?;
        let mut folders = writable
            .iter()
            .map(|dir| writable_path(&root, dir, &hidden))
            .collect::<Result<Vec<_>, _>>()?;
        folders.sort();
        folders.dedup_by(|inner, outer| inner.starts_with(outer));
        let shared = Arc::new(Shared {
            root: root_file.fd,
            writable: folders,
            hidden,
            budget: Budget::from_rlimit(),
            links: Mutex::default(),
        });
        Ok(Export { shared, owner: (0, 0) })
    }

    /// Shows the host user's files as those of this guest user and group, instead of root's.
    /// It should be whoever runs the guest's command: git, for one, refuses a repository that
    /// belongs to someone else.
    #[must_use]
    pub fn owned_by(self, uid: u32, gid: u32) -> Export {
        Export { owner: (uid, gid), ..self }
    }

    /// The owner and group of a file as the guest sees them.
    pub(crate) fn guest_ids(&self, stat: &Stat) -> (u32, u32) {
        let uid = if stat.st_uid == geteuid().as_raw() { self.owner.0 } else { stat.st_uid };
        let gid = if stat.st_gid == getegid().as_raw() { self.owner.1 } else { stat.st_gid };
        (uid, gid)
    }

    /// The writable folders as the guest names them: canonical, sorted, and without those that
    /// lie inside another.
    pub fn writable(&self) -> &[PathBuf] {
        &self.shared.writable
    }

    pub(crate) fn is_writable(&self, path: &Path) -> bool {
        self.writable().iter().any(|folder| path.starts_with(folder))
    }

    /// Holds the file at `path`, an absolute path of plain names, following no symlink.
    pub(crate) fn resolve(&self, path: &Path) -> rustix::io::Result<HostFile> {
        let mut names = path.iter().filter(|&name| name != "/");
        let Some(last) = names.next_back() else { return HostFile::duplicate(&self.shared.root) };
        let mut directory = None;
        for name in names {
            let parent = directory.as_ref().unwrap_or(&self.shared.root);
            directory = Some(fs::openat(parent, name, HOLD | OFlags::DIRECTORY, Mode::empty())?);
        }
        HostFile::entry(directory.as_ref().unwrap_or(&self.shared.root), last)
    }

    pub(crate) fn hidden(&self) -> &HiddenMounts {
        &self.shared.hidden
    }

    pub(crate) fn budget(&self) -> &Arc<Budget> {
        &self.shared.budget
    }

    /// Held while links are counted, made, moved or removed, so that one connection cannot
    /// upset the count of another.
    pub(crate) fn lock_links(&self) -> MutexGuard<'_, Links> {
        self.shared.links.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn unreachable(dir: &Path, cause: impl Into<io::Error>) -> ExportError {
    ExportError::Unreachable { dir: dir.to_owned(), cause: cause.into() }
}

fn find(dir: &Path) -> Result<(PathBuf, HostFile), ExportError> {
    let path = dir.canonicalize().map_err(|cause| unreachable(dir, cause))?;
    let file = fs::open(&path, HOLD, Mode::empty()).and_then(HostFile::new);
    Ok((path, file.map_err(|cause| unreachable(dir, cause))?))
}

fn writable_path(root: &Path, dir: &Path, hidden: &HiddenMounts) -> Result<PathBuf, ExportError> {
    let (host_path, file) = find(dir)?;
    if !file.kind().is_dir() {
        return Err(ExportError::NotAFolder(dir.to_owned()));
    }
    let relative = host_path
        .strip_prefix(root)
        .map_err(|_| unreachable(dir, io::Error::other("it is outside the served tree")))?;
    let path = Path::new("/").join(relative);
    if path.parent().is_none() {
        return Err(ExportError::Everything(dir.to_owned()));
    }
    // A tmpfs under a hidden mount is as far out of reach as the mount itself.
    for ancestor in host_path.ancestors().take(relative.iter().count()) {
        if hidden.contain(&find(ancestor)?.1).map_err(|cause| unreachable(dir, cause))? {
            return Err(ExportError::Hidden(dir.to_owned()));
        }
    }
    if is_hidden_path(&path) { Err(ExportError::Hidden(dir.to_owned())) } else { Ok(path) }
}
