// SPDX-License-Identifier: MIT OR Apache-2.0

//! Packs what a guest needs before it has the host's files: its init, its tools and its modules.

use std::borrow::Cow;
use std::{fs, io};

use fclab_engine::Initramfs;
use fclab_image::Cache;
use fclab_protocol::agent::{DRIVERS, Module, PACKED_TOOLS, PARAMETERS};

use crate::cmdline::{AGENT_PATH, Arguments};
use crate::kernel::{GuestKernel, ModuleFile};
use crate::tools::Program;
use crate::{LabError, Result, VmOptions, tools};

const OFFERS: &str = "/offers";

/// An initramfs, and where the agent finds things in it.
pub struct Packed {
    pub bytes: Vec<u8>,
    pub providers: Vec<Module>,
    pub modules: Vec<Module>,
    pub offers: Option<String>,
}

/// A path in the initramfs, and its contents.
type File = (String, Cow<'static, [u8]>);

/// The agent and the tools, built if need be.
pub fn programs(options: &VmOptions, cache: &Cache) -> Result<Vec<File>> {
    let bytes = |program: &Program| match options.arch.is_native() {
        true => Ok(program.bytes.into()),
        false => {
            let path = cache.arm64_program(program.name)?;
            fs::read(&path).map(Cow::from).map_err(|cause| LabError::Program { path, cause })
        }
    };
    let has_offers = options.verified.as_ref().is_some_and(|it| !it.functions.is_empty());
    // The witness is for faults, which only our own VMM injects.
    let own = [(options.arch.is_native(), &tools::WITNESS), (has_offers, &tools::PROVIDE)];
    let own = own.into_iter().filter_map(|(is_wanted, tool)| is_wanted.then_some(tool));
    let tools = own.chain(options.programs.iter().copied());
    let tools = tools.map(|tool| (format!("{PACKED_TOOLS}/{}", tool.name), tool));
    let all = [(AGENT_PATH.into(), &tools::AGENT)].into_iter().chain(tools);
    all.map(|(path, program)| Ok((path, bytes(program)?))).collect()
}

pub fn pack(
    options: &VmOptions,
    programs: &[File],
    kernel: &GuestKernel,
    arguments: &Arguments,
) -> io::Result<Packed> {
    let mut archive = Initramfs::default();
    programs.iter().try_for_each(|(path, bytes)| archive.add_file(path, bytes))?;
    let catalog = options.verified.as_ref().filter(|catalog| !catalog.functions.is_empty());
    catalog.iter().try_for_each(|catalog| archive.add_file(OFFERS, &catalog.encode()))?;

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
