// SPDX-License-Identifier: MIT OR Apache-2.0
//! Finds out whether every hard link to a file is inside the writable folders.
//!
//! A file that also has a name elsewhere, as `git clone` and package stores leave behind, must
//! not be changed in place. Linux cannot list a file's names, so they are counted by a search.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use rustix::fs::{Dir, OFlags};
use rustix::io::Result;

use crate::export::Export;
use crate::host::{CLOCK_SLACK, HostFile, Identity, ctime};
use crate::limits::{MAX_DEPTH, MAX_SEARCH};

/// The files known to have all of their links inside. Only the host can make that untrue.
#[derive(Default)]
pub(crate) struct Links {
    confined: HashSet<Identity>,
    search: Option<SearchTimes>,
}

struct SearchTimes {
    started: SystemTime,
    expires: Instant,
}

impl Links {
    /// Whether `file`, which was found in a writable folder, has no name outside them.
    pub fn is_confined(&mut self, export: &Export, file: &HostFile) -> bool {
        if file.stat.st_nlink <= 1 || file.kind().is_dir() {
            return true;
        }
        let answered = self.search.as_ref().is_some_and(|search| {
            Instant::now() < search.expires
                && (self.confined.contains(&file.identity())
                    || changed_before(file, search.started))
        });
        if !answered {
            self.search(export);
        }
        self.confined.contains(&file.identity())
    }

    /// Records that the guest linked to `file`, which spares a search for each link it makes.
    pub fn note_link(&mut self, file: &HostFile) {
        if file.stat.st_nlink == 1 && self.confined.len() < MAX_SEARCH {
            self.confined.insert(file.identity());
        }
    }

    fn search(&mut self, export: &Export) {
        let (started, clock) = (SystemTime::now(), Instant::now());
        let mut search =
            Search { export, files: HashMap::new(), visited: HashSet::new(), left: MAX_SEARCH };
        for folder in export.writable() {
            // What cannot be read lowers the counts, which errs towards refusing.
            let _ = export.find(folder).map(|folder| search.visit(folder.file, 0));
        }
        self.confined =
            search.files.into_iter().filter(|(_, unseen)| *unseen == 0).map(|(id, _)| id).collect();
        // Scaled, so that searching a large tree does not take most of the server's time.
        let lifetime = Duration::from_secs(1).max(clock.elapsed() * 10);
        self.search = Some(SearchTimes { started, expires: Instant::now() + lifetime });
    }
}

/// Making or removing a link sets the file's ctime.
fn changed_before(file: &HostFile, time: SystemTime) -> bool {
    time.duration_since(UNIX_EPOCH).is_ok_and(|time| ctime(&file.stat) + CLOCK_SLACK < time)
}

struct Search<'a> {
    export: &'a Export,
    /// For each file with several links, how many have not been seen.
    files: HashMap<Identity, u64>,
    /// Bind mounts can show a directory twice.
    visited: HashSet<Identity>,
    left: usize,
}

impl Search<'_> {
    fn visit(&mut self, file: HostFile, depth: usize) -> Result<()> {
        if !file.kind().is_dir() {
            if file.stat.st_nlink > 1 {
                let unseen = self.files.entry(file.identity()).or_insert(file.stat.st_nlink);
                *unseen = unseen.saturating_sub(1);
            }
            return Ok(());
        }
        if depth == MAX_DEPTH
            || !self.visited.insert(file.identity())
            || self.export.hidden.contain(&file)?
        {
            return Ok(());
        }
        let mut directory = Dir::new(file.open(OFlags::RDONLY)?)?;
        drop(file);
        while self.left > 0
            && let Some(entry) = directory.read().transpose()?
        {
            self.left -= 1;
            let name = OsStr::from_bytes(entry.file_name().to_bytes());
            if name != "." && name != ".." {
                let _ = HostFile::entry(directory.fd()?, name)
                    .and_then(|child| self.visit(child, depth + 1));
            }
        }
        Ok(())
    }
}
