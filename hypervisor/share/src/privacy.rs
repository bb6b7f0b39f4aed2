// SPDX-License-Identifier: MIT OR Apache-2.0
//! Which files are private, and so closed to the guest.
//!
//! The dot-files of a home, /etc and /run are *guarded*, and so is whatever their symlinks lead to.
//! There the guest gets only what other users get. A home's own mode does not count, or it would
//! close toolchains and shell settings along with keys.

use std::collections::HashMap;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::Mode;

use crate::export::{Options, Root};
use crate::host::HostFile;
use crate::stand_ins::table;

const GUARDED: [&str; 2] = ["/etc", "/run"];
const HOMES: &str = "/home";
/// The parts of a home that hold programs and libraries, whatever their modes.
const TOOLCHAINS: [&str; 20] = [
    ".cargo/.global-cache",
    ".cargo/.package-cache",
    ".cargo/.package-cache-mutate",
    ".cargo/bin",
    ".cargo/env",
    ".cargo/git",
    ".cargo/registry",
    ".local/bin",
    ".local/include",
    ".local/lib",
    ".local/lib64",
    ".local/libexec",
    ".local/pipx",
    ".local/share/fnm",
    ".local/share/mise",
    ".local/share/pipx",
    ".local/share/pnpm",
    ".local/share/uv/python",
    ".local/share/uv/tools",
    ".rustup",
];
/// Toolchains need these, but they can hold a token. Only their own mode counts.
const SETTINGS: [&str; 2] = [".cargo/config", ".cargo/config.toml"];
/// How many entries of one directory are searched for symlinks at the start.
const SEARCHED_MAX: usize = 1000;
const RULES_MAX: usize = 1 << 16;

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
pub(crate) struct Standing {
    /// Not even its status is told.
    pub is_invisible: bool,
    /// Its contents or its listing are not told.
    pub is_private: bool,
    pub is_guarded: bool,
    pub is_opened: bool,
    closes_entries: bool,
    is_home: bool,
    is_temporary: bool,
}

#[derive(Clone, Default)]
pub(crate) struct Privacy {
    rules: HashMap<PathBuf, Rule>,
}

impl Privacy {
    pub fn new(root: &Root, options: &Options) -> Self {
        let mut privacy = Self::default();
        let accounts = table(root, "/etc/passwd");
        let listed = accounts.iter().filter_map(|it| Some(root.on_host(it.get(5)?.as_ref())));
        for home in listed.chain(options.homes.iter().cloned()).filter_map(|it| root.locate(&it)) {
            privacy.rule(home).is_home = true;
        }
        let writable = options.writable.iter();
        for path in options.needed.iter().chain(&options.working_directory).chain(writable) {
            privacy.allow(root, path, |rule| rule.is_needed = true);
        }
        for home in &options.homes {
            for part in TOOLCHAINS {
                privacy.allow(root, &home.join(part), |rule| rule.is_needed = true);
            }
            for part in SETTINGS {
                privacy.allow(root, &home.join(part), |rule| rule.is_reachable = true);
            }
        }
        if let Some(path) = &options.temporary {
            privacy.allow(root, path, |rule| rule.is_temporary = true);
        }
        for path in &options.opened {
            privacy.allow(root, path, |rule| rule.is_opened = true);
        }
        for path in GUARDED.iter().filter_map(|path| root.locate(&root.on_host(path.as_ref()))) {
            let rule = privacy.rule(path);
            (rule.starts_guard, rule.is_needed) = (true, false);
        }
        options.homes.iter().for_each(|home| privacy.search(root, home));
        privacy
    }

    fn rule(&mut self, path: PathBuf) -> &mut Rule {
        self.rules.entry(path).or_default()
    }

    /// `path` is the host's, and may lead through symlinks.
    fn allow(&mut self, root: &Root, path: &Path, change: impl FnOnce(&mut Rule)) {
        let Ok(path) = std::path::absolute(path) else { return };
        let unresolved = |path: &Path| Some(root.locate(path.parent()?)?.join(path.file_name()?));
        let Some(end) = root.locate(&path).or_else(|| unresolved(&path)) else { return };
        for step in path.ancestors().filter_map(unresolved).chain(end.ancestors().map(Into::into)) {
            self.rule(step).is_on_the_way = true;
        }
        change(self.rule(end));
    }

    /// Guards what a home's symlinks lead to, for a guest that does not come by way of them.
    fn search(&mut self, root: &Root, home: &Path) {
        let entries =
            |path: &Path| fs::read_dir(path).into_iter().flatten().flatten().take(SEARCHED_MAX);
        for top in entries(home).filter(|entry| entry.file_name().as_bytes().starts_with(b".")) {
            for entry in entries(&top.path()).chain([top]) {
                if entry.file_type().is_ok_and(|kind| kind.is_symlink()) {
                    self.guard_target(root, &entry.path());
                }
            }
        }
    }

    /// `link` is the host's path of a guarded symlink.
    pub fn guard_target(&mut self, root: &Root, link: &Path) {
        let (Some(target), Some(from)) =
            (root.locate(link), link.parent().and_then(|it| root.locate(it)))
        else {
            return;
        };
        let status = |path: &Path| fs::metadata(root.on_host(path)).ok();
        let denies = |path: &Path, right: Mode| {
            status(path).is_some_and(|it| it.permissions().mode() & right.bits() == 0)
        };
        let is_home = |path: &Path| self.rules.get(path).is_some_and(|rule| rule.is_home);
        let mut above = target.ancestors().skip(1).take_while(|it| !from.starts_with(it));
        let is_out_of_reach = above.any(|it| !is_home(it) && denies(it, Mode::XOTH));
        let is_directory = status(&target).is_some_and(|it| it.is_dir());
        // A link to / or to /tmp says nothing about what is there.
        let is_general = from.starts_with(&target)
            || is_home(&target)
            || (is_directory && !denies(&target, Mode::SVTX))
            || self.rules.get(&target).is_some_and(|rule| rule.is_temporary);
        let can_be_private = is_directory || is_out_of_reach || denies(&target, Mode::ROTH);
        if can_be_private && !is_general && self.rules.len() < RULES_MAX {
            let rule = self.rule(target);
            rule.starts_guard = true;
            rule.is_out_of_reach |= is_out_of_reach;
        }
    }

    /// The standing of the root directory.
    pub fn of_root(&self) -> Standing {
        let Rule { is_opened, is_home, .. } =
            self.rules.get(Path::new("/")).copied().unwrap_or_default();
        Standing { is_opened, is_home, ..Standing::default() }
    }

    /// The standing of `file`, which is at `path` in a directory of this standing.
    pub fn step(&self, directory: Standing, path: &Path, file: &HostFile) -> Standing {
        let rule = self.rules.get(path).copied().unwrap_or_default();
        if directory.is_opened || rule.is_opened {
            return Standing { is_opened: true, ..Standing::default() };
        }
        let name = path.file_name().unwrap_or_default().as_bytes();
        let is_needed = rule.is_needed || (directory.is_temporary && name.starts_with(b"tmp."));
        let starts_guard = rule.starts_guard || (directory.is_home && name.starts_with(b"."));
        let is_guarded = !is_needed && (directory.is_guarded || starts_guard);
        let is_shut = (directory.closes_entries || rule.is_out_of_reach) && !rule.is_reachable;
        let can_enter = !is_shut && (!file.kind().is_dir() || file.mode().contains(Mode::XOTH));
        Standing {
            is_invisible: directory.closes_entries && !rule.is_on_the_way && !is_needed,
            is_private: is_guarded && !(can_enter && file.mode().contains(Mode::ROTH)),
            is_guarded,
            is_opened: false,
            closes_entries: is_guarded && !can_enter,
            is_home: rule.is_home || path.parent() == Some(HOMES.as_ref()),
            is_temporary: rule.is_temporary,
        }
    }

    /// Whether private files beneath a directory would cease to be so if it were moved.
    pub fn depends_on(&self, path: &Path, standing: Standing) -> bool {
        let has_guard = |(other, rule): (&PathBuf, &Rule)| {
            (rule.is_home || rule.starts_guard) && other.starts_with(path)
        };
        !standing.is_opened
            && (standing.is_guarded || standing.is_home || self.rules.iter().any(has_guard))
    }
}
