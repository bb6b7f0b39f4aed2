// SPDX-License-Identifier: MIT OR Apache-2.0
//! What is served.

use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{self, Mode};
use thiserror::Error;

use crate::grafts::{Graft, Grafts};
use crate::hidden::{HiddenMounts, is_hidden_path};
use crate::host::{HostFile, PATH_ONLY};
use crate::options::{FolderSource, Options};
use crate::privacy::Privacy;
use crate::root::Root;
use crate::status::Owners;
use crate::system::System;

/// Why the host's files cannot be served as asked.
#[derive(Debug, Error)]
pub enum ExportError {
    /// The path is missing or out of the host user's reach.
    #[error("cannot share {dir}: {cause}; create the folder, or name one that you can enter")]
    Unreachable {
        /// The path as it was given.
        dir: PathBuf,
        /// What the host said.
        cause: io::Error,
    },
    /// The path names something other than a folder.
    #[error("cannot make {0} writable: it is not a folder; name the folder that holds it")]
    NotAFolder(PathBuf),
    /// The path is in a part of the host that the guest never sees.
    #[error(
        "cannot share {0}: /proc, /sys, /dev (with /dev/shm) and their file systems \
         are not shared; use a folder elsewhere, such as under /tmp"
    )]
    Hidden(PathBuf),
    /// The folder is the root, which would leave nothing protected.
    #[error("cannot make {0} writable: it is the whole host; name the folders that need writing")]
    Everything(PathBuf),
    /// The folder for the guest's root holds no distribution.
    #[error(
        "{0:?} has no bin, etc or usr; give --root the folder that has them, such as a bundle's rootfs"
    )]
    NotASystem(PathBuf),
    /// A folder of the host's would cover the system of the guest's root.
    #[error(
        "the host's {0:?} would hide that of --root; work in another folder, and share only a part of it"
    )]
    HidesSystem(PathBuf),
    /// The server opens files through /proc, which is not there.
    #[error("cannot share files: /proc/self is unreadable ({0}); run `mount -t proc proc /proc`")]
    NoProc(io::Error),
}

/// The host's files, read-only except for some folders, and without the private ones.
#[derive(Clone)]
pub struct Export {
    pub(crate) root: Root,
    pub(crate) root_fd: Arc<OwnedFd>,
    writable: Vec<PathBuf>,
    pub(crate) hidden: HiddenMounts,
    pub(crate) privacy: Privacy,
    pub(crate) owners: Owners,
    pub(crate) hostname: Option<String>,
    pub(crate) has_user_net: bool,
    pub(crate) system: Option<System>,
    pub(crate) grafts: Grafts,
}

impl Export {
    /// Checks the options. Symlinks in their paths are resolved now.
    pub fn new(options: &Options) -> Result<Export, ExportError> {
        let hidden = HiddenMounts::find().map_err(ExportError::NoProc)?;
        let (root, root_file) = hold(options.root.as_deref().unwrap_or("/".as_ref()))?;
        let root = Root(root.into());
        let writable = options.writable.iter().map(|dir| writable_path(&root, dir, hidden));
        let mut writable = writable.collect::<Result<Vec<_>, _>>()?;
        writable.sort();
        writable.dedup_by(|inner, outer| inner.starts_with(outer));
        options.opened.iter().try_for_each(|path| served_path(&root, path, hidden).map(drop))?;
        let system = options.system.as_deref().map(|dir| open_system(&root, dir, hidden, options));
        let (system, mut grafts) = (system.transpose()?.flatten(), Grafts::default());
        if let Some(system) = &system {
            // To open a private file of the tree is not to ask for its place on the host.
            let opened = options.opened.iter().filter(|path| system.root.locate(path).is_none());
            let named = options.working_directory.iter().chain(opened).chain(&options.kept);
            let paths = named.filter_map(|path| root.locate(path)).chain(writable.clone());
            System::share(&mut grafts, paths.collect()).map_err(ExportError::HidesSystem)?;
        }
        let files = [
            (system.is_some() || options.has_user_net).then_some("/etc/hosts"),
            options.has_user_net.then_some("/etc/resolv.conf"),
        ];
        let is_writable = |path: &&str| writable.iter().any(|it| Path::new(path).starts_with(it));
        files
            .into_iter()
            .flatten()
            .filter(|it| !is_writable(it))
            .for_each(|it| grafts.add_file(it));
        Ok(Export {
            has_user_net: options.has_user_net,
            system,
            grafts,
            privacy: Privacy::new(&root, options),
            owners: Owners::new(&root, options, &writable),
            hostname: options.hostname.clone(),
            root_fd: root_file.fd.into(),
            root,
            writable,
            hidden,
        })
    }

    /// The writable folders as the guest names them: canonical, sorted, and without those that
    /// lie inside another.
    pub fn writable(&self) -> &[PathBuf] {
        &self.writable
    }

    /// Shows the guest a folder at `path`, whatever is there, unless the guest may write there.
    /// Nothing in it is private.
    pub fn graft(&mut self, path: &Path, source: FolderSource) {
        let root = self.system.as_ref().map_or(&self.root, |system| &system.root);
        let place = path.parent().and_then(|parent| root.resolve(parent)).zip(path.file_name());
        let place = place.map(|(parent, name)| parent.join(name));
        if let Some(place) = place.filter(|it| !self.is_writable(it) && !is_hidden_path(it)) {
            self.grafts.add(&place, Graft::Folder(source));
        }
    }

    /// Keeps one more of the host's files where it is, in a guest that has another root.
    pub fn keep(&mut self, path: &Path) {
        let is_shared = |path: &Path| matches!(self.grafts.at(path), Some(Graft::Host));
        if let Some(path) = self.root.locate(path).filter(|it| !it.ancestors().any(is_shared))
            && self.system.is_some()
        {
            self.grafts.add(&path, Graft::Host);
        }
    }

    pub(crate) fn is_writable(&self, path: &Path) -> bool {
        self.writable.iter().any(|folder| path.starts_with(folder))
    }
}

fn unreachable(dir: &Path, cause: impl Into<io::Error>) -> ExportError {
    ExportError::Unreachable { dir: dir.to_owned(), cause: cause.into() }
}

fn hold(dir: &Path) -> Result<(PathBuf, HostFile), ExportError> {
    let path = dir.canonicalize().map_err(|cause| unreachable(dir, cause))?;
    let file = fs::open(&path, PATH_ONLY, Mode::empty()).and_then(HostFile::new);
    Ok((path, file.map_err(|cause| unreachable(dir, cause))?))
}

/// `None` if it is the host's own root.
fn open_system(
    root: &Root,
    dir: &Path,
    hidden: HiddenMounts,
    options: &Options,
) -> Result<Option<System>, ExportError> {
    let ((path, file), is_own) = (hold(dir)?, served_path(root, dir, hidden)?.parent().is_none());
    if !System::is_one(&path) {
        return Err(ExportError::NotASystem(dir.to_owned()));
    }
    Ok((!is_own).then(|| System::new(Root(path.into()), file.fd, options)))
}

fn served_path(root: &Root, dir: &Path, hidden: HiddenMounts) -> Result<PathBuf, ExportError> {
    let outside = || unreachable(dir, io::Error::other("it is outside the served tree"));
    let path = root.locate(&hold(dir)?.0).ok_or_else(outside)?;
    // A tmpfs under a hidden mount is as far out of reach as the mount itself.
    for ancestor in path.ancestors() {
        let file = hold(&root.on_host(ancestor))?.1;
        if is_hidden_path(ancestor) || hidden.contain(&file).map_err(|it| unreachable(dir, it))? {
            return Err(ExportError::Hidden(dir.to_owned()));
        }
    }
    Ok(path)
}

fn writable_path(root: &Root, dir: &Path, hidden: HiddenMounts) -> Result<PathBuf, ExportError> {
    if !hold(dir)?.1.kind().is_dir() {
        return Err(ExportError::NotAFolder(dir.to_owned()));
    }
    let path = served_path(root, dir, hidden)?;
    if path.parent().is_none() { Err(ExportError::Everything(dir.to_owned())) } else { Ok(path) }
}
