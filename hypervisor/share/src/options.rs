// SPDX-License-Identifier: MIT OR Apache-2.0
//! The settings of an export.

use std::path::PathBuf;

/// What to serve. All paths are the host's.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The folder that the guest sees as `/`, if that is not the host's own.
    pub root: Option<PathBuf>,
    /// Folders that the guest may change.
    pub writable: Vec<PathBuf>,
    /// Files and folders in which nothing is private.
    pub opened: Vec<PathBuf>,
    /// The user's homes. Other users' are those in /etc/passwd and under /home.
    pub homes: Vec<PathBuf>,
    /// Where commands run.
    pub working_directory: Option<PathBuf>,
    /// Where `mktemp` makes its files.
    pub temporary: Option<PathBuf>,
    /// More folders that commands need, such as those on `PATH`. They need not exist.
    pub needed: Vec<PathBuf>,
    /// More folders in which only what every user can read is public. They need not exist.
    pub guarded: Vec<PathBuf>,
    /// The guest's user and group for the host user's files. It should be whoever runs the guest's
    /// command: git, for one, refuses a repository that belongs to someone else.
    pub owner: (u32, u32),
    /// The guest's name, which its /etc/hosts gets.
    pub hostname: Option<String>,
}
