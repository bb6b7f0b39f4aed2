// SPDX-License-Identifier: MIT OR Apache-2.0
//! guest-kernel/ as commits on top of Linux, and back.
//!
//! Each patch is one commit. Below its `---` line, `Adds: PATH` lines say which whole files come
//! with it. The longest path that leads to a file wins.

mod changes;
mod checkout;
mod export;
mod git;
mod update;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

pub use self::export::{Export, Series};
use self::git::Git;
use crate::files::Contents;
use crate::key::Key;
use crate::patching::ADDS;
use crate::{Error, Sources, files, patching};

/// The tag of the commit that holds Linux alone.
pub const BASE_TAG: &str = "unpatched";

/// A patch, as `git am` would read it.
#[derive(Clone)]
struct Patch {
    name: String,
    text: String,
    author: [String; 2],
    date: String,
    subject: String,
    body: String,
}

impl Patch {
    /// The patches of a folder, in order.
    fn parse_all(git: &Git, folder: &Sources) -> Result<Vec<Self>, Error> {
        let parse = |(name, patch): (&Path, &Contents)| {
            Self::parse(git, &name.to_string_lossy(), &patch.bytes)
        };
        patching::series(folder).map(parse).collect()
    }

    /// A bare diff gets its subject from the part of its name that renumbering keeps.
    fn parse(git: &Git, name: &str, text: &[u8]) -> Result<Self, Error> {
        let scratch = tempfile::tempdir().map_err(|cause| git.failure("mailinfo", cause))?;
        let [body, diff] = ["body", "diff"].map(|name| scratch.path().join(name));
        let headers = git.feed(git.command("mailinfo").arg(&body).arg(diff), text)?;
        let headers = String::from_utf8_lossy(&headers);
        let header = |key: &str, otherwise: &str| {
            let value = headers.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(": "));
            value.unwrap_or(otherwise).to_owned()
        };
        Ok(Self {
            name: name.into(),
            text: String::from_utf8_lossy(text).into(),
            author: [header("Author", git::TOOL[0]), header("Email", git::TOOL[1])],
            date: header("Date", git::EPOCH),
            subject: header("Subject", unnumbered(name).trim_end_matches(".patch")),
            body: files::read_text(&body)?.trim().into(),
        })
    }

    fn note(&mut self, kind: &str, value: &str) {
        self.text = self.text.replacen("\n---\n", &format!("\n---\n{kind}{value}\n"), 1);
    }

    fn has_same_message(&self, other: &Self) -> bool {
        (&self.author, &self.subject, &self.body) == (&other.author, &other.subject, &other.body)
    }
}

fn unnumbered(name: &str) -> &str {
    let rest = name.split_once('-').filter(|it| it.0.bytes().all(|byte| byte.is_ascii_digit()));
    rest.map_or(name, |it| it.1)
}

/// The index of the patch that adds `file`. A file that no patch claims goes with the last.
fn owner(series: &[Patch], file: &Path) -> usize {
    let claims = (series.iter().enumerate())
        .flat_map(|(at, it)| patching::notes(&it.text, ADDS).map(move |claim| (claim, at)));
    let leading = claims.filter(|(claim, _)| *claim == "." || file.starts_with(claim));
    leading.max_by_key(|(claim, _)| claim.len()).map_or(series.len().saturating_sub(1), |it| it.1)
}

/// The versions of guest-kernel/'s files that a tree was made from or has written. Only these can be
/// replaced without losing anything. The record is in the tree's Git folder.
struct KnownFiles {
    record: PathBuf,
    digests: BTreeSet<String>,
}

impl KnownFiles {
    fn load(git: &Git) -> Result<Self, Error> {
        let dir = git.text(git.command("rev-parse").arg("--git-common-dir"))?;
        let record = git.dir.join(dir).join("fclab-known-1.json");
        Ok(Self { digests: files::load(&record).unwrap_or_default(), record })
    }

    fn digest(contents: &Contents) -> String {
        Key::unversioned().with(&contents.bytes).finish()
    }

    fn has(&self, contents: &Contents) -> bool {
        self.digests.contains(&Self::digest(contents))
    }

    fn add<'a>(mut self, more: impl Iterator<Item = &'a Contents>) -> Result<(), Error> {
        self.digests.extend(more.map(Self::digest));
        files::save(&self.record, &self.digests)
    }
}
