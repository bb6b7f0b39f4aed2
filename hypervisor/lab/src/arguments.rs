// SPDX-License-Identifier: MIT OR Apache-2.0

//! Options as the `fclab` command spells them.

use std::ffi::OsString;
use std::path::PathBuf;

use fclab_vmm::MIB;

use crate::{Disk, Net, Pmem, VmOptions};

impl VmOptions {
    /// The arguments of `fclab run` that give a guest of the same shape. They leave out the engine,
    /// and all that only watches the guest or limits its life.
    pub fn arguments(&self) -> Vec<OsString> {
        let default = Self::default();
        let paths = |paths: &[PathBuf]| paths.iter().map(Into::into).collect();
        let texts = |texts: &[String]| texts.iter().map(Into::into).collect();
        let only_if =
            |is_given: bool, value: String| Vec::from_iter(is_given.then(|| value.into()));
        let has_features = self.cpu_features.iter().count() > 0;
        let has_outer_cpus = self.outer_cpus != default.outer_cpus;
        let memory = format!("{}M", self.memory_bytes.div_ceil(MIB));
        let options: [(&str, Vec<OsString>); 18] = [
            ("--arch", only_if(self.arch != default.arch, self.arch.to_string())),
            ("--cpus", self.cpus.iter().map(|count| count.to_string().into()).collect()),
            ("--outer-cpus", only_if(has_outer_cpus, self.outer_cpus.to_string())),
            ("--cpu-features", only_if(has_features, self.cpu_features.to_string())),
            ("--memory", only_if(self.memory_bytes != default.memory_bytes, memory)),
            ("--append", texts(&self.append)),
            ("--kernel", paths(self.kernel.as_slice())),
            ("--kconfig", texts(&self.kconfig)),
            ("--module", paths(&self.modules)),
            ("--verified", paths(self.verified.as_ref().map_or(&[], |catalog| &catalog.files))),
            ("--root", paths(self.root.as_slice())),
            ("--rwdir", paths(&self.writable)),
            ("--rodir", paths(&self.readable)),
            ("--net", self.nets.iter().map(Net::argument).collect()),
            ("--disk", self.disks.iter().map(Disk::argument).collect()),
            ("--pmem", self.pmem.iter().map(Pmem::argument).collect()),
            ("--grant", self.grants.iter().map(|terms| terms.to_string().into()).collect()),
            ("--user", self.user.iter().map(|user| user.name.clone().into()).collect()),
        ];
        let words = options.into_iter().flat_map(|(option, values)| {
            values.into_iter().flat_map(move |value| [option.into(), value])
        });
        let flags = [
            self.full_kernel.then_some("--full-kernel"),
            (!self.providers).then_some("--no-providers"),
            self.cold.then_some("--cold"),
        ];
        words.chain(flags.into_iter().flatten().map(Into::into)).collect()
    }
}
