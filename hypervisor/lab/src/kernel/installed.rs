// SPDX-License-Identifier: MIT OR Apache-2.0

//! The guest's /lib/modules/RELEASE. It is made when the guest first looks, so a run that never
//! does pays nothing.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use fclab_image::{Cache, Image, InstalledModules};
use fclab_share::{Export, FolderSource};
use parking_lot::Mutex;

#[derive(Clone)]
pub struct ModulesFolder {
    cache: Cache,
    state: Arc<Mutex<State>>,
}

struct State {
    /// Without the user's modules.
    kernel: InstalledModules,
    users: Vec<PathBuf>,
    folder: Option<PathBuf>,
}

/// The modules that come with a kernel that fclab has built.
pub fn of_image(image: &Image) -> InstalledModules {
    InstalledModules {
        release: image.release().into(),
        own: image.modules_dir().canonicalize().ok(),
        vmlinux: image.vmlinux().canonicalize().ok(),
        added: image.providers().iter().flat_map(|it| it.canonicalize()).collect(),
    }
}

impl ModulesFolder {
    /// `None` if the kernel's release is not known, or is no file's name.
    pub fn new(cache: &Cache, kernel: InstalledModules) -> Option<Self> {
        let release = &kernel.release;
        let is_name = release.starts_with(char::is_alphanumeric) && !release.contains('/');
        let state = State { kernel, users: Vec::new(), folder: None };
        is_name.then(|| Self { cache: cache.clone(), state: Arc::new(state.into()) })
    }

    pub fn set_users_modules(&self, modules: &[PathBuf]) {
        let mut state = self.state.lock();
        (state.users, state.folder) = (modules.into(), None);
    }

    /// Adds it to the guest's files, with the host's files to which it has symlinks.
    pub fn show_in(&self, export: &mut Export) {
        let state = self.state.lock();
        let InstalledModules { release, own, vmlinux, added } = &state.kernel;
        own.iter().chain(vmlinux).chain(added).chain(&state.users).for_each(|it| export.keep(it));
        let (this, place) = (self.clone(), Path::new("/lib/modules").join(release));
        // The host's own kernel has its modules there already, and the symlinks would lead in a circle.
        if own.is_some() && place.canonicalize().ok() == *own {
            return;
        }
        export.graft(&place, FolderSource(Arc::new(move || this.get())));
    }

    fn get(&self) -> Option<PathBuf> {
        let State { kernel, users, folder } = &mut *self.state.lock();
        // The cache may have evicted it.
        if !folder.as_ref().is_some_and(|folder| folder.exists()) {
            let added = kernel.added.iter().chain(&*users).cloned().collect();
            *folder =
                self.cache.installed_modules(&InstalledModules { added, ..kernel.clone() }).ok();
        }
        folder.clone()
    }
}
