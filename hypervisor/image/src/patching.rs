// SPDX-License-Identifier: MIT OR Apache-2.0
//! Puts the overlay and the patches on a source tree, touching only the files that change.
//!
//! Before a file is first changed, its original is set aside. Each run rebuilds all such files
//! from their originals in a scratch folder, and copies the differences over. Nothing is ever
//! unapplied, so edited, removed and failing patches need no special care, nor does a kill.

use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};
use std::process::Command;

use fclab_arch::Arch;

use crate::files::Contents;
use crate::progress::Progress;
use crate::runner::{self, Runner};
use crate::version::Version;
use crate::{Error, Sources, files};

/// Notes below a patch's `---` line: the whole files that come with it, and the versions it is for.
pub(crate) const ADDS: &str = "Adds: ";
pub(crate) const LINUX: &str = "Linux: ";

pub(crate) struct Patcher {
    source: PathBuf,
    dir: PathBuf,
    /// The files whose originals are set aside. A file that we add has none.
    tracked: BTreeSet<PathBuf>,
}

impl Patcher {
    /// Works on the tree `source`, and keeps its state in `dir`.
    pub(crate) fn open(source: PathBuf, dir: PathBuf) -> Self {
        Self { tracked: files::load(&dir.join("tracked.json")).unwrap_or_default(), source, dir }
    }

    pub(crate) fn tracks(&self, name: &Path) -> bool {
        self.tracked.contains(name)
    }

    /// Where the unpatched version of a file is kept.
    pub(crate) fn original(&self, name: &Path) -> PathBuf {
        if self.tracks(name) { self.set_aside(name) } else { self.source.join(name) }
    }

    /// `base` names the unpatched source in errors.
    pub(crate) fn apply(
        &mut self,
        runner: &Runner,
        sources: &Sources,
        arch: Arch,
        base: &Path,
    ) -> Result<(), Error> {
        let overlay = sources.within("guest-kernel/overlay");
        let patches = sources.within("guest-kernel/patches");

        let linux = Version::of_or_oldest(&self.source);
        let mut touched: BTreeSet<_> = overlay.paths().map(Path::to_owned).collect();
        let mut diffs = Vec::new();
        for (name, patch) in series(&patches) {
            let text = String::from_utf8_lossy(&patch.bytes);
            let named = files_named_in(&text);
            // An x86 build does not depend on what a tree has done to arm64.
            let is_foreign = arch.is_native()
                && !named.is_empty()
                && named.iter().all(|file| file.starts_with("arch/arm64"));
            if is_for(&text, linux) && !only_adds(&text) && !is_foreign {
                touched.extend(named);
                diffs.push(name);
            }
        }
        self.track(touched)?;

        let (scratch, patch_dir) = (self.dir.join("scratch"), self.dir.join("patches"));
        files::fresh_dir(&scratch)?;
        self.copy_tracked(&self.dir.join("originals"), &scratch)?;
        overlay.write_to(&scratch)?;
        patches.sync_to(&patch_dir)?;
        let progress = Progress::new("applying guest-kernel/");
        for name in diffs {
            apply(runner, &progress, &patch_dir.join(name), &scratch, base)?;
        }
        self.copy_tracked(&scratch, &self.source)
    }

    fn set_aside(&self, name: &Path) -> PathBuf {
        self.dir.join("originals").join(name)
    }

    fn track(&mut self, names: BTreeSet<PathBuf>) -> Result<(), Error> {
        for name in names.difference(&self.tracked) {
            files::update(&self.set_aside(name), files::read(&self.source.join(name))?.as_ref())?;
        }
        self.tracked.extend(names);
        files::save(&self.dir.join("tracked.json"), &self.tracked)
    }

    fn copy_tracked(&self, from: &Path, to: &Path) -> Result<(), Error> {
        self.tracked.iter().try_for_each(|name| {
            files::update(&to.join(name), files::read(&from.join(name))?.as_ref())
        })
    }
}

/// The patches of a folder, in order.
pub(crate) fn series(folder: &Sources) -> impl Iterator<Item = (&Path, &Contents)> {
    folder.files().filter(|(name, _)| name.extension() == Some("patch".as_ref()))
}

/// The values of a patch's notes of one kind.
pub(crate) fn notes<'a>(patch: &'a str, kind: &'a str) -> impl Iterator<Item = &'a str> {
    let below = patch.lines().skip_while(|line| *line != "---");
    below.filter_map(move |line| line.strip_prefix(kind)).map(str::trim)
}

pub(crate) fn is_for(patch: &str, linux: Version) -> bool {
    notes(patch, LINUX).all(|condition| linux.meets(condition))
}

/// Whether it is only the message for some whole files, and has no diff.
pub(crate) fn only_adds(patch: &str) -> bool {
    notes(patch, ADDS).next().is_some() && files_named_in(patch).is_empty()
}

/// `base` names the unpatched source in errors.
pub(crate) fn apply(
    runner: &Runner,
    progress: &Progress,
    patch: &Path,
    dir: &Path,
    base: &Path,
) -> Result<(), Error> {
    let mut command = command(dir);
    command.arg("--input").arg(patch);
    // patch reports failed hunks on stdout, among its successes.
    let mut report = Vec::new();
    let outcome = runner.run_with(progress, &mut command, |line| report.extend_from_slice(line));
    outcome.map_err(|error| {
        report.split_inclusive(|&byte| byte == b'\n').for_each(|line| progress.diagnostic(line));
        let Error::Step { log, .. } = error else { return error };
        let patch = patch.file_name().unwrap_or_default().display().to_string();
        Error::Patch { patch, base: base.to_owned(), log, unreported: progress.unreported() }
    })
}

/// Applies the patch on its stdin to `dir`.
pub(crate) fn command(dir: &Path) -> Command {
    let mut command = runner::tool("patch");
    command.args(["-p1", "--batch", "--forward", "--no-backup-if-mismatch"]).current_dir(dir);
    command
}

/// The files that `patch -p1` may read or write. A name too many does no harm.
pub(crate) fn files_named_in(patch: &str) -> BTreeSet<PathBuf> {
    let lines: Vec<_> = patch.lines().collect();
    // A rename or a change of mode has no other header than this one.
    let git_names = lines.iter().filter_map(|line| line.strip_prefix("diff --git "));
    let unified_names = lines
        .windows(2)
        .filter_map(|pair| Some([pair[0].strip_prefix("--- ")?, pair[1].strip_prefix("+++ ")?]));
    git_names
        .flat_map(str::split_whitespace)
        .chain(unified_names.flatten().filter_map(|header| header.split_whitespace().next()))
        .filter(|name| *name != "/dev/null")
        .filter_map(|name| Some(PathBuf::from(name.split_once('/')?.1)))
        .filter(|path| path.components().all(|part| matches!(part, Component::Normal(_))))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_come_from_both_kinds_of_header_and_stay_in_the_tree() {
        let patch = "Subject: x\n---\n\
            diff --git a/old.c b/new.c\nrename from old.c\nrename to new.c\n\
            --- /dev/null\n+++ b/added.c\n@@ -0,0 +1 @@\n+x\n\
            --- linux.orig/mm/a.c\t2024-01-01\n+++ linux/mm/a.c\t2024-01-02\n\
            @@ -1 +0,0 @@\n--- a/removed/line\n\
            --- a/../outside\n+++ b//outside\n";
        let expected = ["added.c", "mm/a.c", "new.c", "old.c"].map(PathBuf::from);
        assert_eq!(files_named_in(patch), BTreeSet::from(expected));
    }
}
