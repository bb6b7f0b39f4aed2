// SPDX-License-Identifier: MIT OR Apache-2.0
//! The settings of an export.

use std::path::PathBuf;
use std::sync::Arc;

/// Gives the host's path of a folder, each time that the guest goes there.
#[derive(Clone)]
pub struct FolderSource(pub Arc<dyn Fn() -> Option<PathBuf> + Send + Sync>);

/// What to serve. All paths are the host's.
#[derive(Clone, Default)]
pub struct Options {
    /// The folder that stands for the whole host, if that is not `/`.
    pub root: Option<PathBuf>,
    /// Another distribution's tree, for the guest's root. Of the host, the guest then gets only the
    /// working directory, the writable folders, the opened files and `kept`.
    pub system: Option<PathBuf>,
    /// See `system`. They need not exist.
    pub kept: Vec<PathBuf>,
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
    /// Whether its /etc/hosts and /etc/resolv.conf must suit `--net user`.
    pub has_user_net: bool,
    /// Whether the host is itself a guest, which is refused private folders and reports each try.
    pub is_nested: bool,
}
