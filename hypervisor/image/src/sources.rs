// SPDX-License-Identifier: MIT OR Apache-2.0
//! Small source trees, held in memory.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use crate::error::Context;
use crate::files::Contents;
use crate::key::Key;
use crate::{Error, files, select};

/// Among the guest's sources, in the format of `sha256sum`. A mirror's own list proves nothing.
pub(crate) const CHECKSUMS: &str = "guest-kernel/config/linux.sha256";

/// Path, executable bit and bytes of each file, from the build script.
type Table = &'static [(&'static str, bool, &'static [u8])];

static EMBEDDED: Table = include!(concat!(env!("OUT_DIR"), "/embedded.rs"));
static RUST: Table = include!(concat!(env!("OUT_DIR"), "/rust.rs"));

/// A set of source files by relative path, such as `guest-kernel/config/base.config`.
#[derive(Clone, Default)]
pub struct Sources(BTreeMap<PathBuf, Contents>);

impl Sources {
    /// guest-kernel/ and the C parts of guest-user/, as they were when this crate was compiled.
    pub fn embedded() -> Self {
        Self::of_table(EMBEDDED)
    }

    /// The guest's Rust packages, with the workspace's manifest and lock file.
    pub(crate) fn embedded_rust() -> Self {
        Self::of_table(RUST)
    }

    fn of_table(table: Table) -> Self {
        let files = table.iter().map(|&(path, executable, bytes)| {
            (path.into(), Contents { bytes: bytes.into(), executable })
        });
        Self(files.collect())
    }

    /// The same folders, as they are now in a checkout.
    pub fn from_checkout(checkout: &Path) -> Result<Self, Error> {
        let folders = select::GUEST_FOLDERS.map(|folder| checkout.join(folder));
        Self::read(checkout, folders.iter().filter(|it| it.exists()).map(PathBuf::as_path))
    }

    /// The sources in `folders`, by their paths below `root`.
    pub(crate) fn read<'a>(
        root: &Path,
        folders: impl IntoIterator<Item = &'a Path>,
    ) -> Result<Self, Error> {
        let mut sources = Self::default();
        for dir in folders {
            let walk = WalkDir::new(dir).min_depth(1).into_iter();
            for entry in walk.filter_entry(|entry| select::is_source(entry.file_name())) {
                let entry = entry.context("list", dir)?;
                // A link to a file is followed, and a link to a folder is not.
                if entry.path().is_file()
                    && let Some(contents) = files::read(entry.path())?
                {
                    sources.insert(files::relative(&entry, root).to_owned(), contents);
                }
            }
        }
        Ok(sources)
    }

    pub(crate) fn insert(&mut self, path: PathBuf, contents: Contents) {
        self.0.insert(path, contents);
    }

    /// The bytes of one file.
    pub fn get(&self, path: impl AsRef<Path>) -> Option<&[u8]> {
        self.0.get(path.as_ref()).map(|contents| &*contents.bytes)
    }

    /// The path of every file, sorted.
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.0.keys().map(PathBuf::as_path)
    }

    pub(crate) fn files(&self) -> impl Iterator<Item = (&Path, &Contents)> {
        self.0.iter().map(|(path, contents)| (path.as_path(), contents))
    }

    /// The files below `folder`, by their paths within it.
    pub fn within(&self, folder: impl AsRef<Path>) -> Self {
        let files = self.0.iter().filter_map(|(path, contents)| {
            Some((path.strip_prefix(&folder).ok()?.to_owned(), contents.clone()))
        });
        Self(files.collect())
    }

    /// What config/stock.files keeps of the kernel's files, with config/stock.config in place of
    /// the options of fastcalls.
    pub(crate) fn stock(&self) -> Result<Self, Error> {
        let config = |name| format!("guest-kernel/config/{name}");
        let mut stock = Self::default();
        for name in ["base.config", "x86_64.config", "arm64.config"].map(config) {
            let lines = self.require(&name)?.split(|&byte| byte == b'\n');
            let mut options: Vec<_> =
                lines.filter(|line| !line.starts_with(b"CONFIG_FASTCALL")).collect();
            options.push(self.require(&config("stock.config"))?);
            stock.0.insert(name.into(), Contents::plain(options.join(&b'\n')));
        }
        stock.0.extend(self.0.get(Path::new(CHECKSUMS)).map(|it| (CHECKSUMS.into(), it.clone())));
        let list = String::from_utf8_lossy(self.require(&config("stock.files"))?);
        for name in list.lines().map(str::trim).filter(|it| !it.is_empty() && !it.starts_with('#'))
        {
            let path = format!("guest-kernel/{name}");
            stock.0.insert(path.as_str().into(), Contents::plain(self.require(&path)?));
        }
        Ok(stock)
    }

    /// Writes the files below `dir`. Those that are already right are not touched.
    pub fn write_to(&self, dir: &Path) -> Result<(), Error> {
        files::create_dir(dir)?;
        self.0.iter().try_for_each(|(path, file)| files::update(&dir.join(path), Some(file)))
    }

    /// As [`Self::write_to`], in a folder that is also built in. If a file that an earlier call
    /// wrote is no longer wanted, the folder starts afresh, or its object would still be linked.
    pub(crate) fn sync_to(&self, dir: &Path) -> Result<(), Error> {
        let record = dir.with_extension("json");
        let now: BTreeSet<_> = self.paths().map(|path| path.display().to_string()).collect();
        if !files::load(&record).is_some_and(|before: BTreeSet<_>| before.is_subset(&now)) {
            files::remove(dir)?;
        }
        files::save(&record, &now)?;
        self.write_to(dir)
    }

    pub(crate) fn require(&self, path: &str) -> Result<&[u8], Error> {
        self.get(path).ok_or_else(|| Error::IncompleteSources(path.to_owned()))
    }

    pub(crate) fn digest(&self) -> String {
        let key = self.0.iter().fold(Key::new(), |key, (path, file)| {
            key.with_path(path).with([u8::from(file.executable)]).with(&file.bytes)
        });
        key.finish()
    }
}

impl fmt::Debug for Sources {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_set().entries(self.paths()).finish()
    }
}
