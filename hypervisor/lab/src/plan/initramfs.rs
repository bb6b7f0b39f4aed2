// SPDX-License-Identifier: MIT OR Apache-2.0

//! Packs what a guest needs before it has the host's files: its init, its tools and its modules.

use std::io;

use fclab_engine::Initramfs;
use fclab_protocol::agent::{DRIVERS, Module, PACKED_TOOLS, PARAMETERS};

use crate::cmdline::{AGENT_PATH, Arguments};
use crate::kernel::{GuestKernel, ModuleFile};
use crate::{VmOptions, tools};

const OFFERS: &str = "/offers";

/// An initramfs, and where the agent finds things in it.
pub struct Packed {
    pub bytes: Vec<u8>,
    pub providers: Vec<Module>,
    pub modules: Vec<Module>,
    pub offers: Option<String>,
}

pub fn pack(
    options: &VmOptions,
    kernel: &GuestKernel,
    arguments: &Arguments,
) -> io::Result<Packed> {
    let mut archive = Initramfs::default();
    archive.add_file(AGENT_PATH, tools::AGENT.bytes)?;
    let catalog = options.verified.as_ref().filter(|catalog| !catalog.functions.is_empty());
    catalog.iter().try_for_each(|catalog| archive.add_file(OFFERS, &catalog.encode()))?;
    let own = [&tools::WITNESS].into_iter().chain(catalog.map(|_| &tools::PROVIDE));
    for tool in own.chain(options.programs.iter().copied()) {
        archive.add_file(&format!("{PACKED_TOOLS}/{}", tool.name), tool.bytes)?;
    }

    let mut add_module = |path: String, file: &ModuleFile| {
        let parameters = arguments.of_module(&file.info("name"));
        if !parameters.is_empty() {
            archive.add_file(&format!("{path}{PARAMETERS}"), parameters.as_bytes())?;
        }
        archive.add_file(&path, &file.bytes).map(|()| Module { path, label: file.name.clone() })
    };
    for (index, file) in kernel.drivers.iter().enumerate() {
        add_module(format!("{DRIVERS}/{index:03}-{}", file.name), file)?;
    }
    let mut providers: Vec<_> = (kernel.loaded().enumerate())
        .map(|(index, file)| add_module(format!("/modules/{index}.ko"), file))
        .collect::<io::Result<_>>()?;
    let (modules, offers) =
        (providers.split_off(kernel.providers.len()), catalog.map(|_| OFFERS.into()));
    Ok(Packed { bytes: archive.finish()?, providers, modules, offers })
}
