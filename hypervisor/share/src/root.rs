// SPDX-License-Identifier: MIT OR Apache-2.0
//! Converts between the host's paths and the guest's.

use std::fs::File;
use std::io::Read;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{self, Mode, OFlags, ResolveFlags};

use crate::host::{HostFile, PATH_ONLY};

/// Of a file such as /etc/hosts.
const READ_MAX: u64 = 64 << 20;
const HOPS_MAX: usize = 40;

/// The canonical path of what the guest sees as `/`.
#[derive(Clone)]
pub(crate) struct Root(pub Arc<Path>);

impl Root {
    /// The guest's path to where a path of the host leads.
    pub fn locate(&self, path: &Path) -> Option<PathBuf> {
        Some(Path::new("/").join(path.canonicalize().ok()?.strip_prefix(&*self.0).ok()?))
    }

    /// The host's path for one of the guest's.
    pub fn on_host(&self, path: &Path) -> PathBuf {
        self.0.join(path.strip_prefix("/").unwrap_or(path))
    }

    /// The regular file that the guest finds at `path`. No symlink leads out of the root.
    pub fn read(&self, path: &Path) -> Option<Vec<u8>> {
        let flags = PATH_ONLY.difference(OFlags::NOFOLLOW);
        let found = match self.0.parent() {
            None => fs::open(path, flags, Mode::empty()),
            Some(_) => fs::open(&*self.0, flags, Mode::empty()).and_then(|root| {
                let how = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
                fs::openat2(root, path, flags, Mode::empty(), how)
            }),
        };
        let file = found.and_then(HostFile::new).ok().filter(|file| file.kind().is_file())?;
        let (file, mut bytes) = (File::from(file.open(OFlags::RDONLY).ok()?), Vec::new());
        file.take(READ_MAX).read_to_end(&mut bytes).ok().map(|_| bytes)
    }

    /// Where the guest's `path` leads, without symlinks. Its end need not exist.
    pub fn resolve(&self, path: &Path) -> Option<PathBuf> {
        let (mut done, mut rest) = (PathBuf::from("/"), path.to_owned());
        for _ in 0..HOPS_MAX {
            let mut parts = rest.components();
            rest = loop {
                match parts.next() {
                    None => return Some(done),
                    Some(Component::ParentDir) => _ = done.pop(),
                    Some(Component::CurDir) => {}
                    Some(part) => match self.on_host(&done.join(part)).read_link() {
                        Ok(target) => break target.join(parts.as_path()),
                        Err(_) => done.push(part),
                    },
                }
            };
        }
        None
    }

    /// The rows of a file like /etc/passwd.
    pub fn table(&self, path: &str) -> Vec<Vec<String>> {
        let text = self.read(path.as_ref()).unwrap_or_default();
        let row = |line: &str| line.split(':').map(String::from).collect();
        String::from_utf8_lossy(&text).lines().filter(|line| line.contains(':')).map(row).collect()
    }
}
