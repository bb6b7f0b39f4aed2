// SPDX-License-Identifier: MIT OR Apache-2.0
//! A fake Linux, a fake checkout and a cache, in one temporary folder.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::SystemTime;

use fclab_image::{Cache, Error, Image, Recipe, Sources};
use tempfile::TempDir;
use walkdir::WalkDir;

pub const PATCH: &str = "checkout/guest-kernel/patches/01-a.patch";
pub const OVERLAY: &str = "checkout/guest-kernel/overlay/kernel/new.c";

pub struct Lab {
    pub dir: PathBuf,
    _temp: Option<TempDir>,
}

impl Lab {
    /// Its kernel is the text `a patched`, `b`, `new`.
    pub fn new() -> Self {
        let temp = tempfile::tempdir().unwrap();
        let lab = Self { dir: temp.path().canonicalize().unwrap(), _temp: Some(temp) };
        let makefile = format!("lab := {}\n{}", lab.dir.display(), include_str!("fake/Makefile"));
        lab.write("linux/Makefile", &makefile);
        lab.write("linux/arch/x86/entry/entry_64.S", "");
        lab.write("linux/scripts/gdb/vmlinux-gdb.py", "");
        lab.write("linux/scripts/gdb/linux/tasks.py", "");
        lab.write("linux/kernel/a.c", "a\n");
        lab.write("linux/kernel/b.c", "b\n");
        lab.pack();
        lab.write(OVERLAY, "new\n");
        lab.write(PATCH, &patch("a", "a", "a patched"));
        lab.write("checkout/guest-kernel/config/base.config", "CONFIG_A=y\nCONFIG_MODULES=y\n");
        for name in ["x86_64", "arm64"] {
            lab.write(&format!("checkout/guest-kernel/config/{name}.config"), "");
        }
        lab.write("checkout/guest-kernel/config/debug.config", "CONFIG_DEBUG=y\n");
        let kbuild = "obj-m += user.o core.o\nneeds-user := core\n";
        lab.write("checkout/guest-kernel/providers/Kbuild", kbuild);
        lab.write("checkout/guest-kernel/providers/core.c", "int core;\n");
        lab.write("checkout/guest-kernel/providers/user.c", "int user;\n");
        lab
    }

    /// With a checkout in `tree`.
    pub fn checked_out() -> Self {
        let lab = Self::new();
        lab.cache().checkout(&lab.recipe(), &lab.path("tree")).unwrap();
        lab
    }

    /// Runs git in a folder, with arguments that hold no spaces.
    #[track_caller]
    pub fn git(&self, dir: &str, arguments: &str) -> String {
        let mut git = Command::new("git");
        git.args(["-c", "user.name=The tests", "-c", "user.email=tests@example.org"]);
        git.args(arguments.split(' ')).env("GIT_CONFIG_GLOBAL", "/dev/null");
        let output = git.current_dir(self.path(dir)).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    /// Another process's lab.
    pub fn join(dir: PathBuf) -> Self {
        Self { dir, _temp: None }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.join(name)
    }

    pub fn write(&self, name: &str, text: &str) {
        write(&self.path(name), text);
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    pub fn remove(&self, name: &str) {
        fs::remove_file(self.path(name)).unwrap();
    }

    pub fn set_mode(&self, name: &str, mode: u32) {
        fs::set_permissions(self.path(name), Permissions::from_mode(mode)).unwrap();
    }

    pub fn pack(&self) {
        let mut tar = Command::new("tar");
        tar.args(["-cJf", "linux.tar.xz", "linux"]).current_dir(&self.dir);
        assert!(tar.status().unwrap().success());
    }

    pub fn cache(&self) -> Cache {
        self.cache_at("cache")
    }

    pub fn cache_at(&self, name: &str) -> Cache {
        let sources = Sources::from_checkout(&self.path("checkout")).unwrap();
        Cache::at(self.path(name)).with_sources(sources)
    }

    pub fn recipe(&self) -> Recipe {
        self.recipe_from("linux.tar.xz")
    }

    pub fn recipe_from(&self, source: &str) -> Recipe {
        Recipe { source: Some(self.path(source)), ..Recipe::default() }
    }

    pub fn build(&self) -> Result<Image, Error> {
        self.cache().kernel(&self.recipe())
    }

    /// What make has done since the last call, sorted.
    pub fn work(&self) -> Vec<String> {
        let mut lines: Vec<_> = self.read("work").lines().map(String::from).collect();
        self.write("work", "");
        lines.sort();
        lines
    }

    /// The time stamp of everything below a folder.
    pub fn snapshot(&self, name: &str) -> BTreeMap<PathBuf, SystemTime> {
        let entries = WalkDir::new(self.path(name)).into_iter().map(Result::unwrap);
        entries.map(|e| (e.path().to_owned(), e.metadata().unwrap().modified().unwrap())).collect()
    }
}

pub fn write(path: &Path, text: &str) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, text).unwrap();
}

/// A patch for the one-line file `kernel/<name>.c`.
pub fn patch(name: &str, old: &str, new: &str) -> String {
    format!("--- a/kernel/{name}.c\n+++ b/kernel/{name}.c\n@@ -1 +1 @@\n-{old}\n+{new}\n")
}

/// The fake kernel is its sources, end to end.
pub fn kernel(image: &Image) -> Vec<String> {
    fs::read_to_string(image.bzimage()).unwrap().lines().map(String::from).collect()
}

pub fn names(paths: &[PathBuf]) -> Vec<&str> {
    paths.iter().map(|path| path.file_name().unwrap().to_str().unwrap()).collect()
}

pub fn holds(path: &Path, text: &str) -> bool {
    fs::read(path).unwrap().windows(text.len()).any(|window| window == text.as_bytes())
}
