// SPDX-License-Identifier: MIT OR Apache-2.0
//! What commits do to files.

use std::collections::BTreeSet;
use std::path::Path;

use super::Series;
use super::export::Commit;
use crate::files::Contents;
use crate::{Error, files, patching};

/// A file that differs between two commits.
pub(super) struct Change {
    pub(super) name: String,
    before: Entry,
    pub(super) after: Entry,
}

/// A file as a commit has it.
pub(super) struct Entry {
    mode: String,
    id: String,
}

impl Change {
    pub(super) fn is_new(&self) -> bool {
        self.before.is_absent()
    }
}

impl Entry {
    pub(super) fn is_absent(&self) -> bool {
        self.mode == "000000"
    }

    pub(super) fn is_file(&self) -> bool {
        self.mode.starts_with("100")
    }
}

impl Series {
    pub(super) fn changes_of(&self, commit: &Commit) -> Result<Vec<Change>, Error> {
        self.changes(&format!("{}^", commit.id), &commit.id)
    }

    pub(super) fn changes(&self, from: &str, to: &str) -> Result<Vec<Change>, Error> {
        let raw =
            self.git.text(self.git.command("diff-tree -r -z --no-renames").args([from, to]))?;
        let fields: Vec<_> = raw.split('\0').collect();
        let changes = fields.chunks_exact(2).filter_map(|pair| {
            let words: Vec<_> = pair[0].trim_start_matches(':').split(' ').collect();
            let [old_mode, mode, old_id, id, _] = words[..] else { return None };
            let before = Entry { mode: old_mode.into(), id: old_id.into() };
            let after = Entry { mode: mode.into(), id: id.into() };
            Some(Change { name: pair[1].into(), before, after })
        });
        Ok(changes.collect())
    }

    pub(super) fn contents(&self, entry: &Entry) -> Result<Option<Contents>, Error> {
        if !entry.is_file() {
            return Ok(None);
        }
        let bytes = self.git.feed(self.git.command("cat-file blob").arg(&entry.id), &[])?;
        Ok(Some(Contents { bytes: bytes.into(), executable: entry.mode == "100755" }))
    }

    /// Whether `patch` makes just these changes. Its context may be that of another Linux.
    pub(super) fn is_made_by(&self, changes: &[Change], patch: &str) -> Result<bool, Error> {
        let names: BTreeSet<_> = changes.iter().map(|it| Path::new(&it.name).to_owned()).collect();
        if names != patching::files_named_in(patch) {
            return Ok(false);
        }
        let scratch = tempfile::tempdir().map_err(|cause| self.git.failure("diff", cause))?;
        let file = |change: &Change| scratch.path().join(&change.name);
        for change in changes {
            files::update(&file(change), self.contents(&change.before)?.as_ref())?;
        }
        let apply = || self.git.feed(&mut patching::command(scratch.path()), patch.as_bytes());
        if !changes.is_empty() && apply().is_err() {
            return Ok(false);
        }
        for change in changes {
            if files::read(&file(change))? != self.contents(&change.after)? {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
