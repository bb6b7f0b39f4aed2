// SPDX-License-Identifier: MIT OR Apache-2.0

//! Finds a kernel's own modules, as modprobe would, but where depmod may never have run.

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::path::{Path, PathBuf};

use fclab_image::{CustomKernel, Image};
use walkdir::WalkDir;

use super::needs::{self, Config};
use super::{ModuleFile, UserKernel};
use crate::{LabError, Result, VmOptions};

impl UserKernel {
    /// Its installed modules: beside it, beside its folder as in an unpacked package, or the host's.
    pub(super) fn modules_dir(&self) -> Option<PathBuf> {
        let (file, release) = (self.file.canonicalize().ok()?, self.image.release()?);
        let below =
            |root: &Path| ["lib", "usr/lib"].map(|it| root.join(it).join("modules").join(release));
        let beside = file.parent().filter(|dir| dir.ends_with(release)).map(Into::into);
        let roots = file.ancestors().skip(1).take(2).chain([Path::new("/")]);
        beside.into_iter().chain(roots.flat_map(below)).find(|dir| dir.join("kernel").is_dir())
    }

    /// What to build modules against.
    pub(super) fn headers(&self) -> Option<PathBuf> {
        let installed = || Some(self.modules_dir()?.join("build")).filter(|dir| dir.is_dir());
        self.tree().or_else(installed)
    }

    fn config(&self) -> Option<Config> {
        let named = format!("config-{}", self.image.release().unwrap_or_default());
        let files = [
            Image::holding(&self.file).map(|image| image.config()),
            self.tree().map(|tree| tree.join(".config")),
            self.file.canonicalize().ok().map(|file| file.with_file_name(named)),
            self.modules_dir().map(|dir| dir.join("config")),
        ];
        Config::find(files.into_iter().flatten(), &self.image)
    }

    /// The modules that the agent and the devices need, in load order. Refuses a kernel
    /// that is known to lack something.
    pub fn drivers(&self, options: &VmOptions) -> Result<Vec<ModuleFile>> {
        let devices = needs::for_devices(options);
        let kernel = self.custom.as_ref().map_or(self.file.clone(), CustomKernel::source_dir);
        let needs = match self.config().map(|config| config.needs(&devices)) {
            Some(needs) if !needs.missing.is_empty() => {
                return Err(LabError::MissingOptions { kernel, options: needs.missing });
            }
            Some(needs) if needs.modules.is_empty() => return Ok(Vec::new()),
            needs => needs,
        };
        let built_in = self.custom.as_ref().map(CustomKernel::build_dir).or_else(|| self.tree());
        let drivers = built_in.or_else(|| self.modules_dir()).map(|dir| Drivers::index(&dir));
        let drivers = drivers.unwrap_or_default();
        let guess = || needs::usual_modules(&devices).filter(|name| drivers.has(name)).collect();
        drivers.load_order(&needs.map_or_else(guess, |it| it.modules), |module| {
            let release = self.image.release().unwrap_or("RELEASE").into();
            LabError::MissingDriver { kernel: kernel.clone(), module: module.into(), release }
        })
    }
}

/// The files in a modules folder or a build folder, by module name.
#[derive(Default)]
struct Drivers(HashMap<String, PathBuf>);

impl Drivers {
    fn index(dir: &Path) -> Self {
        // Only depmod knows which of two modules with one name is meant.
        let paths: Vec<_> = match fs::read_to_string(dir.join("modules.dep")) {
            Ok(list) if !list.is_empty() => {
                list.lines().filter_map(|line| Some(dir.join(line.split_once(':')?.0))).collect()
            }
            _ => WalkDir::new(dir).into_iter().flatten().map(|entry| entry.into_path()).collect(),
        };
        Self(paths.into_iter().filter_map(|path| Some((module_name(&path)?, path))).collect())
    }

    fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    /// The modules called `names` and all that they use, each after what it uses. If one is not
    /// there, `absent` makes the error from its name.
    fn load_order(
        &self,
        names: &[&str],
        absent: impl Fn(&str) -> LabError,
    ) -> Result<Vec<ModuleFile>> {
        enum Step {
            Visit(String),
            Load(ModuleFile),
        }
        let mut steps: Vec<_> = names.iter().rev().map(|&name| Step::Visit(name.into())).collect();
        let (mut seen, mut order) = (BTreeSet::new(), Vec::new());
        while let Some(step) = steps.pop() {
            match step {
                Step::Load(file) => order.push(file),
                Step::Visit(name) if seen.insert(name.clone()) => {
                    let file = ModuleFile::read(self.0.get(&name).ok_or_else(|| absent(&name))?)?;
                    let uses = dependencies(&file);
                    steps.push(Step::Load(file));
                    steps.extend(uses.into_iter().map(Step::Visit));
                }
                Step::Visit(_) => {}
            }
        }
        Ok(order)
    }
}

fn module_name(path: &Path) -> Option<String> {
    let (name, compression) = path.file_name()?.to_str()?.split_once(".ko")?;
    ["", ".xz", ".zst", ".gz"].contains(&compression).then(|| name.replace('-', "_"))
}

fn dependencies(module: &ModuleFile) -> Vec<String> {
    let list = module.info("depends");
    list.split(',').filter(|name| !name.is_empty()).map(|name| name.replace('-', "_")).collect()
}
