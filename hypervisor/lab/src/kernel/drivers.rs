// SPDX-License-Identifier: MIT OR Apache-2.0

//! Finds a kernel's own modules, as modprobe would, but where depmod may never have run.

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::path::{Path, PathBuf};

use memchr::memmem;
use walkdir::WalkDir;

use super::ModuleFile;
use crate::LabError;

/// The files in a modules folder or a build folder, by module name.
#[derive(Default)]
pub struct Drivers(HashMap<String, PathBuf>);

impl Drivers {
    pub fn index(dir: &Path) -> Self {
        // Only depmod knows which of two modules with one name is meant.
        let paths: Vec<_> = match fs::read_to_string(dir.join("modules.dep")) {
            Ok(list) if !list.is_empty() => {
                list.lines().filter_map(|line| Some(dir.join(line.split_once(':')?.0))).collect()
            }
            _ => WalkDir::new(dir).into_iter().flatten().map(|entry| entry.into_path()).collect(),
        };
        Self(paths.into_iter().filter_map(|path| Some((module_name(&path)?, path))).collect())
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    /// The modules called `names` and all that they use, each after what it uses. If one is not
    /// there, `absent` makes the error from its name.
    pub fn load_order(
        &self,
        names: &[&str],
        absent: impl Fn(&str) -> LabError,
    ) -> Result<Vec<ModuleFile>, LabError> {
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
                    let uses = dependencies(&file.bytes);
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

/// The `depends` field of a module's `.modinfo`.
fn dependencies(module: &[u8]) -> Vec<String> {
    const KEY: &[u8] = b"\0depends=";
    let field = memmem::find(module, KEY).map(|at| &module[at + KEY.len()..]).unwrap_or_default();
    let list = String::from_utf8_lossy(field.split(|&byte| byte == 0).next().unwrap_or_default());
    list.split(',').filter(|name| !name.is_empty()).map(|name| name.replace('-', "_")).collect()
}
