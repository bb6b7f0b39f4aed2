// SPDX-License-Identifier: MIT OR Apache-2.0
//! A tree's commits as patches.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::process::Command;

use super::BASE_TAG;
use super::git::Git;
use crate::error::Context;
use crate::files::Contents;
use crate::{Error, files};

/// More than this, and the base is surely wrong.
const COMMITS_MAX: usize = 1000;
/// As `git format-patch` cuts a subject for a file's name.
const SLUG_MAX: usize = 52;
/// Starts the subject of a commit that serves fclab or its benchmarks, and not fastcalls.
const LAB_PREFIX: &str = "lab: ";
const LAB_FOLDER: &str = "lab";

/// The commits of a Git tree that lie on top of Linux.
pub struct Series {
    pub(super) git: Git,
    pub(super) base: String,
    pub(super) commits: Vec<Commit>,
}

pub(super) struct Commit {
    pub(super) id: String,
    pub(super) subject: String,
    slug: String,
}

impl Commit {
    pub(super) fn file_name(&self, index: usize) -> String {
        format!("{:04}-{:.SLUG_MAX$}.patch", index + 1, self.slug)
    }
}

/// What an export did.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Export {
    /// The files that it wrote.
    pub written: Vec<PathBuf>,
    /// The files that it deleted.
    pub removed: Vec<PathBuf>,
    /// The subjects of commits that only edit whole files, and so leave no patch.
    pub folded: Vec<String>,
    /// The subjects of commits that are in the lab series only for a file that they share with it.
    pub moved_to_lab: Vec<String>,
}

impl Series {
    /// The commits from `base`, or else the tag [`BASE_TAG`], to `HEAD`.
    pub fn of(tree: &Path, base: Option<&str>) -> Result<Self, Error> {
        let invalid = |problem: String| Error::BadSeries { tree: tree.to_owned(), problem };
        if !tree.join(".git").exists() {
            return Err(invalid(
                "it is not a Git tree; name one from `fclab kernel checkout`".into(),
            ));
        }
        let (git, named) = (Git::at(tree)?, base.unwrap_or(BASE_TAG));
        git.text(&mut git.command("rev-parse --git-dir"))?;
        let no_base = |_| {
            invalid(format!("{named:?} is not below HEAD; name the unpatched commit with --base"))
        };
        let mut find = git.command("rev-parse --verify --end-of-options");
        let base = git.text(find.arg(format!("{named}^{{commit}}"))).map_err(no_base)?;
        git.text(git.command("merge-base --is-ancestor").args([&base, "HEAD"])).map_err(no_base)?;

        let mut log = git.command("rev-list --reverse --format=%P%x00%f%x00%s");
        log.arg(format!("--max-count={}", COMMITS_MAX + 1)).arg(format!("{base}..HEAD"));
        let log = git.text(&mut log)?;
        let mut commits = Vec::new();
        for pair in log.split('\n').collect::<Vec<_>>().chunks_exact(2) {
            let [parents, slug, subject] = pair[1].splitn(3, '\0').collect::<Vec<_>>()[..] else {
                continue;
            };
            if parents.contains(' ') {
                return Err(invalid(format!("{subject:?} is a merge; run `git rebase {named}`")));
            }
            let id = pair[0].trim_start_matches("commit ").into();
            commits.push(Commit { id, subject: subject.into(), slug: slug.into() });
        }
        if !(1..=COMMITS_MAX).contains(&commits.len()) {
            let problem = format!("a series has 1 to {COMMITS_MAX} commits; check --base");
            return Err(invalid(problem));
        }
        Ok(Self { git, base, commits })
    }

    /// Whether the tree has edits that no commit holds, and so no export.
    pub fn has_uncommitted_changes(&self) -> Result<bool, Error> {
        let mut status = self.git.command("--no-optional-locks status --porcelain -uno");
        Ok(!self.git.text(&mut status)?.is_empty())
    }

    /// Writes one patch for each commit, for `git am`: the fastcall series into `dir`, and the lab
    /// series, which applies on top of it, into `dir/lab`. No file there is overwritten, and no
    /// other patch may be there, since `*.patch` would take it in.
    pub fn write(&self, dir: &Path) -> Result<Export, Error> {
        let mut export = Export::default();
        let [fastcall, lab] = self.split(&mut export)?;
        let mut patches = BTreeMap::new();
        for (commits, dir) in [(fastcall, dir), (lab, &dir.join(LAB_FOLDER))] {
            for (index, commit) in commits.iter().enumerate() {
                let prefix = format!("--subject-prefix=PATCH {}/{}", index + 1, commits.len());
                let bytes = self.git.feed(self.format(commit).arg(prefix), &[])?;
                if !bytes.is_empty() {
                    patches.insert(dir.join(commit.file_name(index)), Contents::plain(bytes));
                }
            }
            refuse_other_patches(dir, &patches)?;
        }
        let mut missing = patches.iter().filter(|(path, _)| !path.exists());
        missing.try_for_each(|(path, patch)| files::write_output(path, patch))?;
        export.written = patches.into_keys().collect();
        Ok(export)
    }

    /// The fastcall series and the lab series. A commit that changes a file after the lab series has
    /// may not apply without it, and so joins it.
    fn split(&self, export: &mut Export) -> Result<[Vec<&Commit>; 2], Error> {
        let (mut fastcall, mut lab, mut lab_files) = (Vec::new(), Vec::new(), BTreeSet::new());
        for commit in &self.commits {
            let names: BTreeSet<_> =
                self.changes_of(commit)?.into_iter().map(|it| it.name).collect();
            let is_marked = commit.subject.starts_with(LAB_PREFIX);
            if !is_marked && names.is_disjoint(&lab_files) {
                fastcall.push(commit);
                continue;
            }
            export.moved_to_lab.extend((!is_marked).then(|| commit.subject.clone()));
            lab_files.extend(names);
            lab.push(commit);
        }
        Ok([fastcall, lab])
    }

    /// The options overrule those of the tree's own configuration.
    pub(super) fn format(&self, commit: &Commit) -> Command {
        let mut format = self.git.command(
            "format-patch --stdout --no-numbered --no-signature --no-cover-letter --no-thread \
             --no-base --no-attach --no-notes --no-from --src-prefix=a/ --dst-prefix=b/ -U3 --stat --summary",
        );
        format.arg(format!("{0}^..{0}", commit.id));
        format
    }
}

fn refuse_other_patches(dir: &Path, patches: &BTreeMap<PathBuf, Contents>) -> Result<(), Error> {
    if !dir.exists() {
        return Ok(());
    }
    for entry in dir.read_dir().map_err(|_| Error::Occupied(dir.to_owned()))? {
        let path = entry.context("list", dir)?.path();
        if path.extension() == Some("patch".as_ref())
            && (!path.is_file() || files::read(&path)?.as_ref() != patches.get(&path))
        {
            return Err(Error::OtherPatch(path));
        }
    }
    Ok(())
}
