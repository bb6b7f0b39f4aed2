// SPDX-License-Identifier: MIT OR Apache-2.0
//! From a path to a file, as far as the guest may see it.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use fclab_protocol::files::Refusal;
use rustix::fs::{self, FileType, Mode, Stat};
use rustix::io::Errno;

use crate::export::Export;
use crate::grafts::Graft;
use crate::hidden::is_hidden_path;
use crate::host::{HostFile, PATH_ONLY};
use crate::path;
use crate::privacy::Visibility;
use crate::root::Root;
use crate::system::System;

pub(crate) type Result<T> = std::result::Result<T, Refusal>;

/// A file whose status the guest may know.
pub(crate) struct Resolved {
    pub path: PathBuf,
    pub file: HostFile,
    pub visibility: Visibility,
    /// Whether it is served empty, as the kernel's directories and placeholders are.
    pub is_hidden: bool,
    /// What the guest reads in its place.
    pub substitute: Option<Vec<u8>>,
    /// The other root to which it belongs, if it is not one of the host's own files.
    pub system: Option<Root>,
}

impl Resolved {
    /// One of the host's, which is served as it is.
    pub fn plain(path: PathBuf, file: HostFile) -> Self {
        let visibility = Visibility::default();
        Self { path, file, visibility, is_hidden: false, substitute: None, system: None }
    }

    /// The status that the guest is shown.
    pub fn stat(&self) -> Stat {
        let mut stat = self.file.stat;
        if let Some(contents) = &self.substitute {
            let rights = if self.file.kind().is_file() { stat.st_mode & 0o777 } else { 0o644 };
            stat.st_mode = FileType::RegularFile.as_raw_mode() | rights;
            stat.st_size = contents.len().try_into().unwrap_or(0);
        }
        stat
    }

    pub fn refusal(&self) -> Refusal {
        // `--rodir` takes the host's path.
        let on_host = self.system.as_ref().map(|root| root.on_host(&self.path));
        Refusal::Private(path::bytes(on_host.as_ref().unwrap_or(&self.path)))
    }

    pub fn public(self) -> Result<Self> {
        if self.visibility.is_private && self.substitute.is_none() {
            Err(self.refusal())
        } else {
            Ok(self)
        }
    }
}

impl Export {
    /// `path` must be [checked](path::checked).
    pub(crate) fn find(&self, path: &Path) -> Result<Resolved> {
        let root = self.top(self.system.as_ref())?;
        path.iter().skip(1).try_fold(root, |directory, name| self.step(&directory, name))
    }

    fn top(&self, system: Option<&System>) -> Result<Resolved> {
        let (fd, privacy) =
            system.map_or((&self.root_fd, &self.privacy), |it| (&it.fd, &it.privacy));
        Ok(Resolved {
            visibility: privacy.of_root(),
            system: system.map(|system| system.root.clone()),
            ..Resolved::plain("/".into(), HostFile::duplicate(&**fd)?)
        })
    }

    pub(crate) fn step(&self, directory: &Resolved, name: &OsStr) -> Result<Resolved> {
        let path = directory.path.join(name);
        match self.grafts.at(&path) {
            None => self.entry(directory, name),
            Some(Graft::Host) => path
                .iter()
                .skip(1)
                .try_fold(self.top(None)?, |directory, name| self.entry(&directory, name)),
            Some(Graft::Folder(source)) => {
                let Some(folder) = source.0() else { return self.entry(directory, name) };
                let file = HostFile::new(fs::open(folder, PATH_ONLY, Mode::empty())?)?;
                Ok(Resolved { visibility: Visibility::opened(), ..Resolved::plain(path, file) })
            }
            Some(&Graft::Placeholder(mode)) => {
                let is_directory = FileType::from_raw_mode(mode).is_dir();
                // With the host's own root, a placeholder hides nothing that is there.
                let will_do = |found: &Resolved| {
                    found.system.is_none() || !is_directory || found.file.kind().is_dir()
                };
                match self.entry(directory, name) {
                    Ok(found) if will_do(&found) => Ok(found),
                    Err(refusal) if self.system.is_none() && refusal != Errno::NOENT.into() => {
                        Err(refusal)
                    }
                    _ => self.placeholder(directory, path, mode),
                }
            }
        }
    }

    fn placeholder(&self, directory: &Resolved, path: PathBuf, mode: u32) -> Result<Resolved> {
        let file = self.grafts.placeholder(&path, mode)?;
        let mut found =
            Resolved { system: directory.system.clone(), ..Resolved::plain(path, file) };
        found.is_hidden = found.file.kind().is_dir();
        found.substitute = (!found.is_hidden).then(|| self.substitute(&found).unwrap_or_default());
        Ok(found)
    }

    /// What `directory` itself has under `name`.
    fn entry(&self, directory: &Resolved, name: &OsStr) -> Result<Resolved> {
        if directory.is_hidden {
            return Err(Errno::NOENT.into());
        }
        let (path, file) = (directory.path.join(name), HostFile::entry(&directory.file.fd, name)?);
        let system = self.system.as_ref().filter(|_| directory.system.is_some());
        let privacy = system.map_or(&self.privacy, |system| &system.privacy);
        let visibility = privacy.step(directory.visibility, &path, &file);
        let is_mount = file.stat.st_dev != directory.file.stat.st_dev;
        let is_hidden = is_hidden_path(&path) || (is_mount && self.hidden.contain(&file)?);
        let system = directory.system.clone();
        let mut found = Resolved { path, file, visibility, is_hidden, substitute: None, system };
        found.substitute = self.substitute(&found);
        match found {
            _ if visibility.is_invisible => Err(found.refusal()),
            _ if is_hidden && !found.file.kind().is_dir() => Err(Errno::ACCESS.into()),
            _ => Ok(found),
        }
    }
}
