// SPDX-License-Identifier: MIT OR Apache-2.0

//! The /lib/modules/RELEASE of a guest, for modprobe and modinfo.

use std::collections::BTreeMap;
use std::fs::{File, Metadata};
use std::io::Read;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use rustix::fs::{Mode, OFlags, open};

use super::Cache;
use crate::error::Context;
use crate::kbuild::MODULE_LISTS;
use crate::key::Key;
use crate::location::MODULE_INDEXES;
use crate::mirror::Stamp;
use crate::store::Store;
use crate::{Error, files, privacy, runner};

/// depmod prefers what is in `updates`.
const ADDED: &str = "updates/fclab";
const LIST_MAX: u64 = 16 << 20;

/// What a guest's /lib/modules/RELEASE holds.
#[derive(Clone, Debug, Default)]
pub struct InstalledModules {
    /// What `uname -r` prints, which must do as a file name.
    pub release: String,
    /// The kernel's own modules: where they are installed, or the tree that they were built in.
    pub own: Option<PathBuf>,
    /// For perf and its kin.
    pub vmlinux: Option<PathBuf>,
    /// More modules, by absolute paths. Each replaces any earlier one of the same name.
    pub added: Vec<PathBuf>,
}

impl Cache {
    /// A folder with these modules, which depmod has indexed if the host has that.
    ///
    /// A guest may have replaced any of the files by a symlink to a private one, and may read all of
    /// this folder. So the modules are there as symlinks, which the guest follows with its own rights.
    pub fn installed_modules(&self, modules: &InstalledModules) -> Result<PathBuf, Error> {
        let (store, key) = (Store(self.root.join(MODULE_INDEXES)), modules.key());
        let folder = Path::new("lib/modules").join(&modules.release);
        let fill = |base: &Path| {
            privacy::restrict(base)?;
            modules.install(&base.join(&folder))?;
            let mut depmod = runner::tool(which_depmod());
            depmod.arg("-b").arg(base).arg("--").arg(&modules.release);
            // Without the index, the guest can still run a depmod of its own.
            let _ = depmod.stdout(Stdio::null()).stderr(Stdio::null()).status();
            Ok(())
        };
        Ok(store.get(&key).map_or_else(|| store.publish(&key, fill), Ok)?.dir.join(&folder))
    }
}

impl InstalledModules {
    fn key(&self) -> String {
        let lists = self.own.iter().flat_map(|own| MODULE_LISTS.map(|name| own.join(name)));
        let inputs = lists.chain(self.vmlinux.clone()).chain(self.added.clone());
        let key =
            inputs.chain([which_depmod()]).fold(Key::new().with(&self.release), |key, path| {
                let stamp = path.metadata().map(|it| Stamp::of(&it)).unwrap_or_default();
                stamp.add_to(key.with_path(&path))
            });
        key.finish()
    }

    fn install(&self, folder: &Path) -> Result<(), Error> {
        let link = |target: &Path, name: &Path| {
            symlink(target, folder.join(name)).context("create", &folder.join(name))
        };
        files::create_dir(&folder.join(ADDED))?;
        let by_name: BTreeMap<_, _> =
            files::names(&self.added).into_iter().zip(&self.added).collect();
        by_name.iter().try_for_each(|(name, module)| link(module, &Path::new(ADDED).join(name)))?;
        if let Some(own) = &self.own {
            let is_tree = own.join("Module.symvers").exists();
            for (name, list) in
                MODULE_LISTS.iter().filter_map(|it| Some((it, read_list(&own.join(it))?)))
            {
                files::write(&folder.join(name), list)?;
            }
            for name in ["build", "kernel", "extra"] {
                let target = if is_tree && name != "extra" { own.clone() } else { own.join(name) };
                target.exists().then(|| link(&target, name.as_ref())).transpose()?;
            }
        }
        if let Some(vmlinux) = self.vmlinux.as_ref().filter(|_| !folder.join("build").exists()) {
            files::create_dir(&folder.join("build"))?;
            link(vmlinux, "build/vmlinux".as_ref())?;
        }
        Ok(())
    }
}

/// One of Kbuild's lists, if the file is nothing else.
fn read_list(path: &Path) -> Option<Vec<u8>> {
    let file = File::from(open(path, OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty()).ok()?);
    let mut list = Vec::new();
    file.metadata().ok().filter(Metadata::is_file)?;
    file.take(LIST_MAX).read_to_end(&mut list).ok()?;
    let is_field = |it: &[u8]| it.is_empty() || it.contains(&b'.') && it.contains(&b'=');
    let is_module = |it: &[u8]| it.is_empty() || it.ends_with(b".ko") || it.ends_with(b".o");
    let is_modinfo = list.ends_with(b"\0") && list.split(|&byte| byte == 0).all(is_field);
    (is_modinfo || list.split(|&byte| byte == b'\n').all(is_module)).then_some(list)
}

/// An ordinary user's `PATH` often lacks it.
fn which_depmod() -> PathBuf {
    let mut path = runner::search_path();
    path.push(":/usr/sbin:/sbin");
    which::which_in("depmod", Some(path), ".").unwrap_or_else(|_| "depmod".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_private_file_is_copied_in_the_place_of_a_module_or_a_list() {
        let temp = tempfile::tempdir().unwrap();
        let path = |name| temp.path().join(name);
        std::fs::write(path("key"), "secret\n").unwrap();
        std::fs::write(path("modules.order"), "fs/a.o\n").unwrap();
        ["m.ko", "modules.builtin"].into_iter().for_each(|it| symlink("key", path(it)).unwrap());
        rustix::fs::mkfifoat(rustix::fs::CWD, path("modules.builtin.modinfo"), Mode::RWXU).unwrap();
        let (own, added) = (Some(path("")), vec![path("m.ko")]);
        let modules = InstalledModules { release: "6.12".into(), own, vmlinux: None, added };
        let folder = Cache::at(path("cache")).installed_modules(&modules).unwrap();

        assert_eq!(folder.join(ADDED).join("m.ko").read_link().unwrap(), path("m.ko"));
        assert_eq!(files::read_text(&folder.join("modules.order")).unwrap(), "fs/a.o\n");
        for file in files::children(&folder).unwrap().iter().filter(|it| it.is_file()) {
            assert!(!String::from_utf8_lossy(&std::fs::read(file).unwrap()).contains("ecret"));
        }
    }
}
