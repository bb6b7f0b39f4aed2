// SPDX-License-Identifier: MIT OR Apache-2.0
//! Which files are private, and so closed to the guest.
//!
//! The dot-files of a home, /etc and /run are *guarded*, and so is whatever their symlinks lead to.
//! There the guest gets only what other users get. A home's own mode does not count, or it would
//! close toolchains and shell settings along with keys.

mod rules;

use std::collections::{HashMap, VecDeque};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::Mode;

use crate::host::HostFile;

const HOMES: &str = "/home";
/// How many of the guest's own files in guarded places stay open to it. Each takes a descriptor.
const OWN_MAX: usize = 128;

/// What is special about one path.
#[derive(Clone, Copy, Default)]
struct Rule {
    is_home: bool,
    is_temporary: bool,
    starts_guard: bool,
    /// Other users cannot get here, though no guarded directory stops them.
    is_out_of_reach: bool,
    /// The directories above it do not count.
    is_reachable: bool,
    /// It is not guarded, though something deeper may be.
    is_needed: bool,
    /// Nothing beneath it is guarded.
    is_opened: bool,
    /// It may be looked up, as it is on the way to one of the last three.
    is_on_the_way: bool,
}

/// What the guest may do with a file, and what that means for its entries.
#[derive(Clone, Copy, Default)]
pub(crate) struct Visibility {
    /// Not even its status is told.
    pub is_invisible: bool,
    /// Its contents or its listing are not told.
    pub is_private: bool,
    pub is_guarded: bool,
    pub is_opened: bool,
    is_own: bool,
    closes_entries: bool,
    is_home: bool,
    is_temporary: bool,
}

impl Visibility {
    pub fn opened() -> Self {
        Self { is_opened: true, ..Self::default() }
    }
}

#[derive(Clone, Default)]
pub(crate) struct Privacy {
    is_nested: bool,
    rules: HashMap<PathBuf, Rule>,
    own: VecDeque<Arc<HostFile>>,
}

impl Privacy {
    /// Keeps a file that the guest has made open to it. Holding it keeps its number from reuse.
    pub fn note_own(&mut self, file: HostFile) {
        self.own.push_front(file.into());
        self.own.truncate(OWN_MAX);
    }

    /// The visibility of the root directory.
    pub fn of_root(&self) -> Visibility {
        let Rule { is_opened, is_home, .. } =
            self.rules.get(Path::new("/")).copied().unwrap_or_default();
        Visibility { is_opened, is_home, ..Visibility::default() }
    }

    /// The visibility of `file`, which is at `path` in a directory with this visibility.
    pub fn step(&self, directory: Visibility, path: &Path, file: &HostFile) -> Visibility {
        let rule = self.rules.get(path).copied().unwrap_or_default();
        if directory.is_opened || rule.is_opened {
            return Visibility::opened();
        }
        let name = path.file_name().unwrap_or_default().as_bytes();
        let is_temporary = name.starts_with(b"tmp.") || name.starts_with(b".tmp");
        let is_needed = rule.is_needed || (directory.is_temporary && is_temporary);
        let starts_guard = rule.starts_guard || (directory.is_home && name.starts_with(b"."));
        let is_guarded = !is_needed && (directory.is_guarded || starts_guard);
        let is_blocked = (directory.closes_entries || rule.is_out_of_reach) && !rule.is_reachable;
        let is_own = is_guarded && self.own.iter().any(|own| own.identity() == file.identity());
        let allows = |right| is_own || file.mode().contains(right);
        let can_enter = !is_blocked && (!file.kind().is_dir() || allows(Mode::XOTH));
        Visibility {
            is_invisible: directory.closes_entries && !rule.is_on_the_way && !is_needed,
            is_private: is_guarded && !(can_enter && allows(Mode::ROTH)),
            is_guarded,
            is_opened: false,
            is_own,
            closes_entries: is_guarded && !can_enter,
            is_home: rule.is_home || path.parent() == Some(HOMES.as_ref()),
            is_temporary: rule.is_temporary,
        }
    }

    /// Whether private files beneath a directory would cease to be so if it were moved.
    pub fn depends_on(&self, path: &Path, visibility: Visibility) -> bool {
        let has_guard = |(other, rule): (&PathBuf, &Rule)| {
            (rule.is_home || rule.starts_guard) && other.starts_with(path)
        };
        !visibility.is_opened
            && ((visibility.is_guarded && !visibility.is_own)
                || visibility.is_home
                || self.rules.iter().any(has_guard))
    }
}
