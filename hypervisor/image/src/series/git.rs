// SPDX-License-Identifier: MIT OR Apache-2.0
//! Runs git, apart from the user's settings, hooks and `GIT_*` variables.

use std::io::{Seek, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::version::Version;
use crate::{Error, prerequisites, runner};

/// The name, address and date of what has no author.
pub(super) const TOOL: [&str; 2] = ["fclab", "fclab@localhost"];
pub(super) const EPOCH: &str = "@0 +0000";

pub(super) struct Git {
    pub(super) dir: PathBuf,
}

impl Git {
    pub(super) fn at(dir: &Path) -> Result<Self, Error> {
        prerequisites::require(&[prerequisites::GIT])?;
        Ok(Self { dir: dir.to_owned() })
    }

    pub(super) fn command(&self, words: &str) -> Command {
        let mut git = runner::tool("git");
        git.env_remove("HOME").env("GIT_CONFIG_NOSYSTEM", "1");
        git.arg("-C").arg(&self.dir).args(words.split(' '));
        git
    }

    /// Gives the command `input`, and returns its output.
    pub(super) fn feed(&self, command: &mut Command, input: &[u8]) -> Result<Vec<u8>, Error> {
        let verb = command.get_args().nth(2).unwrap_or_default().to_string_lossy().into_owned();
        let mut run = || {
            let mut file = tempfile::tempfile()?;
            file.write_all(input)?;
            file.rewind()?;
            command.stdin(file).output()
        };
        let output = run().map_err(|cause| self.failure(&verb, cause))?;
        if output.status.success() {
            return Ok(output.stdout);
        }
        let words = String::from_utf8_lossy(&output.stderr);
        Err(self.failure(&verb, words.split_whitespace().collect::<Vec<_>>().join(" ")))
    }

    pub(super) fn text(&self, command: &mut Command) -> Result<String, Error> {
        Ok(String::from_utf8_lossy(&self.feed(command, &[])?).trim_end().into())
    }

    /// The version of Linux at a commit.
    pub(super) fn linux(&self, commit: &str) -> Version {
        let makefile = self.text(self.command("cat-file blob").arg(format!("{commit}:Makefile")));
        makefile.ok().and_then(|it| Version::in_makefile(&it)).unwrap_or(Version::OLDEST)
    }

    /// Commits the index, and gives the commit's name.
    pub(super) fn commit(
        &self,
        parent: Option<&str>,
        [name, email, date]: [&str; 3],
        message: &str,
    ) -> Result<String, Error> {
        let mut commit = self.command("commit-tree");
        commit.arg(self.text(&mut self.command("write-tree"))?);
        commit.args(parent.iter().flat_map(|parent| ["-p", parent]));
        for role in ["AUTHOR", "COMMITTER"] {
            let fields = [("NAME", name), ("EMAIL", email), ("DATE", date)];
            commit.envs(fields.map(|(field, value)| (format!("GIT_{role}_{field}"), value)));
        }
        let id = self.feed(&mut commit, format!("{}\n", message.trim()).as_bytes())?;
        Ok(String::from_utf8_lossy(&id).trim().into())
    }

    pub(super) fn failure(&self, verb: &str, cause: impl ToString) -> Error {
        Error::Git { verb: verb.into(), dir: self.dir.clone(), cause: cause.to_string() }
    }
}
