// SPDX-License-Identifier: MIT OR Apache-2.0
//! Finds the places that are guarded on this host, and the exceptions to them.

use std::collections::VecDeque;
use std::fs::{self, DirEntry};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::Mode;

use super::{HOMES, Privacy, Rule};
use crate::options::Options;
use crate::root::Root;

const GUARDED: [&str; 2] = ["/etc", "/run"];
/// The parts of a home that hold programs and libraries, whatever their modes.
const TOOLCHAINS: [&str; 23] = [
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
    ".local/share/gem",
    ".local/share/mise",
    ".local/share/pipx",
    ".local/share/pnpm",
    ".local/share/pypoetry/venv",
    ".local/share/uv/python",
    ".local/share/uv/tools",
    ".local/share/virtualenvs",
    ".rustup",
];
/// Toolchains need these, but they can hold a token. Only their own mode counts.
const SETTINGS: [&str; 2] = [".cargo/config", ".cargo/config.toml"];
/// The parts of `~/.local` in which programs keep their users' data.
const LOCAL_DATA: [&str; 2] = ["share", "state"];
/// How many entries are searched for symlinks at the start: of one directory, and of one home.
const SEARCHED_MAX: [usize; 2] = [500, 3000];
const HOPS_MAX: usize = 40;
const RULES_MAX: usize = 1 << 16;

/// The guest's path to `path` itself, even if that is a symlink or missing.
fn place(root: &Root, path: &Path) -> Option<PathBuf> {
    Some(root.locate(path.parent()?)?.join(path.file_name()?))
}

impl Privacy {
    pub fn new(root: &Root, options: &Options) -> Self {
        let mut privacy = Self { is_nested: options.is_nested, ..Self::default() };
        let accounts = root.table("/etc/passwd");
        let listed = accounts.iter().filter_map(|it| Some(root.on_host(it.get(5)?.as_ref())));
        for home in listed.chain(options.homes.iter().cloned()).filter_map(|it| root.locate(&it)) {
            privacy.rule(home).is_home = true;
        }
        for path in options.writable.iter().chain(&options.working_directory) {
            privacy.allow(root, path, |rule| rule.is_needed = true);
        }
        for path in &options.opened {
            privacy.allow(root, path, |rule| rule.is_opened = true);
        }
        for path in &options.needed {
            privacy.allow_implicit(root, path, |rule| rule.is_needed = true);
        }
        if let Some(path) = &options.temporary {
            // It may also be a home or /run/user/UID, which hold more than temporary files.
            let is_only_that = path.file_name().is_some_and(|it| it == "tmp" || it == ".tmp");
            privacy.allow_implicit(root, path, |rule| {
                rule.is_temporary = true;
                rule.is_needed |= is_only_that;
            });
        }
        options.homes.iter().for_each(|home| privacy.allow_toolchains(root, home));
        let system = GUARDED.iter().filter_map(|path| root.locate(&root.on_host(path.as_ref())));
        let find = |path: &PathBuf| root.locate(path).or(place(root, path)).unwrap_or(path.clone());
        for path in system.chain(options.guarded.iter().map(find)) {
            let rule = privacy.rule(path);
            (rule.starts_guard, rule.is_needed) = (true, false);
        }
        options.homes.iter().for_each(|home| privacy.search(root, home));
        privacy
    }

    /// In a guest, a private folder is closed already, and a look at it would be reported.
    fn entries(&self, directory: &Path) -> impl Iterator<Item = DirEntry> + use<> {
        let rights = (Mode::ROTH | Mode::XOTH).bits();
        let is_private =
            || directory.metadata().is_ok_and(|it| it.permissions().mode() & rights != rights);
        let is_closed = self.is_nested && !self.is_home(directory) && is_private();
        let listing = (!is_closed).then(|| fs::read_dir(directory).ok()).flatten();
        listing.into_iter().flatten().flatten().take(SEARCHED_MAX[0])
    }

    fn rule(&mut self, path: PathBuf) -> &mut Rule {
        self.rules.entry(path).or_default()
    }

    fn has(&self, path: &Path, property: fn(&Rule) -> bool) -> bool {
        self.rules.get(path).is_some_and(property)
    }

    fn is_home(&self, path: &Path) -> bool {
        self.has(path, |rule| rule.is_home) || path.parent() == Some(HOMES.as_ref())
    }

    fn allow_toolchains(&mut self, root: &Root, home: &Path) {
        for part in TOOLCHAINS {
            self.allow_implicit(root, &home.join(part), |rule| rule.is_needed = true);
        }
        // `~/.local` and its `share` are often closed as a whole. Toolchains are unpacked in the
        // first, and in the second with a link to their program in `bin`.
        let local = home.join(".local");
        let unpacked = self
            .entries(&local)
            .filter(|it| !LOCAL_DATA.iter().any(|data| it.file_name() == *data));
        let share = local.join("share").canonicalize().unwrap_or(local.join("share"));
        let linked = self.entries(&local.join("bin")).filter_map(|program| {
            let target = program.path().canonicalize().ok()?;
            let file = target.metadata().ok()?;
            let is_program = file.is_file() && file.permissions().mode() & 0o100 != 0;
            let package = target.strip_prefix(&share).ok()?.iter().next()?;
            is_program.then(|| share.join(package))
        });
        let unpacked = unpacked.map(|entry| entry.path()).filter(|path| path.is_dir());
        for path in unpacked.chain(linked).chain(SETTINGS.map(|part| home.join(part))) {
            self.allow_implicit(root, &path, |rule| rule.is_reachable = true);
        }
    }

    /// `path` is the host's, and may lead through symlinks.
    fn allow(&mut self, root: &Root, path: &Path, change: impl FnOnce(&mut Rule)) {
        let Ok(path) = std::path::absolute(path) else { return };
        let Some(end) = root.locate(&path).or_else(|| place(root, &path)) else { return };
        let mut hops = vec![path, root.on_host(&end)];
        for _ in 0..HOPS_MAX {
            for step in hops.pop().iter().flat_map(|hop| hop.ancestors()) {
                hops.extend(
                    step.read_link().ok().zip(step.parent()).map(|(to, from)| from.join(to)),
                );
                place(root, step).into_iter().for_each(|it| self.rule(it).is_on_the_way = true);
            }
        }
        change(self.rule(end));
    }

    /// The same for a path that the user has not named, unless a symlink takes it to another guarded
    /// place. An earlier guest may have made that link.
    fn allow_implicit(&mut self, root: &Root, path: &Path, change: impl FnOnce(&mut Rule)) {
        let end = root.locate(path).unwrap_or_default();
        let is_guarded = |step: &&Path| {
            let is_dot_file = step.file_name().is_some_and(|it| it.as_bytes().starts_with(b"."));
            GUARDED.map(Path::new).contains(step)
                || (is_dot_file && step.parent().is_some_and(|parent| self.is_home(parent)))
        };
        let guarded =
            end.ancestors().find(is_guarded).and_then(|top| end.strip_prefix(top.parent()?).ok());
        if guarded.is_none_or(|part| path.ends_with(part)) {
            self.allow(root, path, change);
        } else {
            self.allow(root, path, |_| {});
        }
    }

    /// Guards what a home's symlinks lead to, for a guest that does not come by way of them.
    fn search(&mut self, root: &Root, home: &Path) {
        let is_dot_file = |entry: &DirEntry| entry.file_name().as_bytes().starts_with(b".");
        let mut queue: VecDeque<_> = self.entries(home).filter(is_dot_file).collect();
        let mut left = SEARCHED_MAX[1];
        while let Some(entry) = queue.pop_front() {
            let (path, Ok(kind)) = (entry.path(), entry.file_type()) else { continue };
            if kind.is_symlink() {
                self.guard_target(root, &path);
            }
            let is_top = path.parent() == Some(home);
            if left > 0
                && (kind.is_dir() || is_top)
                && entry.file_name() != ".cache"
                && !root.locate(&path).is_some_and(|it| self.has(&it, |rule| rule.is_needed))
            {
                let before = queue.len();
                queue.extend(self.entries(&path).take(left));
                left -= queue.len() - before;
            }
        }
    }

    /// `link` is the host's path of a guarded symlink.
    pub fn guard_target(&mut self, root: &Root, link: &Path) {
        let (Some(target), Some(link)) = (root.locate(link), place(root, link)) else { return };
        let status = |path: &Path| fs::metadata(root.on_host(path)).ok();
        let denies = |path: &Path, right: Mode| {
            status(path).is_some_and(|it| it.permissions().mode() & right.bits() == 0)
        };
        let is_excepted = |path: &Path| self.has(path, |rule| rule.is_needed || rule.is_reachable);
        let mut above =
            target.ancestors().skip(1).take_while(|it| !link.starts_with(it) && !is_excepted(it));
        let is_out_of_reach = above.any(|it| !self.is_home(it) && denies(it, Mode::XOTH));
        let is_directory = status(&target).is_some_and(|it| it.is_dir());
        // A link to / or to /tmp says nothing about what is there.
        let is_general = link.starts_with(&target)
            || self.is_home(&target)
            || (is_directory && !denies(&target, Mode::SVTX))
            || self.has(&target, |rule| rule.is_temporary);
        let can_be_private = is_directory || is_out_of_reach || denies(&target, Mode::ROTH);
        if can_be_private && !is_general && self.rules.len() < RULES_MAX {
            let rule = self.rule(target);
            rule.starts_guard = true;
            rule.is_out_of_reach |= is_out_of_reach;
        }
    }
}
