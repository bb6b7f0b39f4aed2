// SPDX-License-Identifier: MIT OR Apache-2.0

//! What a kernel's build says about it: symbols, types and source lines.

mod btf;
mod digest;
mod dwarf;
mod elf;
mod kallsyms;
mod lines;
mod module;
mod symbols;
#[cfg(test)]
mod tests;
mod types;
mod vmcoreinfo;

use std::fmt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use self::btf::BtfTypes;
use self::dwarf::DwarfTypes;
use self::elf::Elf;
pub(crate) use self::elf::SECTION_SPAN;
pub use self::module::{Blob, ModuleFile};
pub(crate) use self::symbols::Symbols;
pub use self::types::Field;
use self::types::Types;
pub(crate) use self::vmcoreinfo::VmcoreInfo;
use crate::bytes::hex;
use crate::{Error, Result, Target, VirtAddr};

/// Functions whose units define all the types that the probe needs. Only speed depends on them.
const HINTS: [&str; 4] = ["fastcall_register", "mod_sysfs_setup", "cpu_init", "copy_process"];

/// Where a guest's debug information is.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct DebugFiles {
    /// The kernel's ELF file, if it is known.
    pub vmlinux: Option<PathBuf>,
    /// Unstripped `.ko` files. They need not be loaded.
    pub modules: Vec<PathBuf>,
}

/// A line of a source file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct SourceLine {
    /// The path that the compiler saw.
    pub file: String,
    /// From 1.
    pub line: u32,
}

/// Shows the file without its folder.
impl fmt::Display for SourceLine {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}:{}", self.file.rsplit('/').next().unwrap_or_default(), self.line)
    }
}

/// The debug information of a kernel and its modules. Its addresses are those before KASLR.
pub struct DebugInfo {
    origin: String,
    build_id: Vec<u8>,
    symbols: Symbols,
    types: Option<Box<dyn Types>>,
    vmlinux: Option<Elf>,
    modules: Vec<ModuleFile>,
}

impl DebugInfo {
    /// Opens a kernel's ELF file and unstripped modules. Types come from DWARF, else from BTF.
    /// A module that cannot be read is left out, which costs only its symbols.
    pub fn open(vmlinux: &Path, modules: &[PathBuf]) -> Result<Self> {
        let mut elf = Elf::open(vmlinux)?;
        let symbols = std::mem::take(&mut elf.symbols);
        if symbols.named("init_top_pgt").is_none() {
            return Err(Error::unreadable(vmlinux, "it is not a Linux kernel with its symbols"));
        }
        if elf.build_id.is_empty() {
            return Err(Error::unreadable(vmlinux, "it has no build ID"));
        }
        let hints = HINTS.iter().filter_map(|name| Some(symbols.named(name)?.address));
        let hints: Vec<u64> = hints.collect();
        let dwarf = elf.dwarf().map(|dwarf| Box::new(DwarfTypes::new(dwarf, &hints)) as _);
        let types = dwarf.or_else(|| btf(&elf.section(".BTF")?));
        Ok(Self {
            origin: vmlinux.display().to_string(),
            build_id: elf.build_id.clone(),
            symbols,
            types,
            vmlinux: Some(elf),
            modules: open_modules(modules),
        })
    }

    /// Takes symbols from the kallsyms in a kernel's memory, and types from its BTF if it has any.
    /// That gives no source lines, and needs CONFIG_KALLSYMS_ALL and CONFIG_VMCORE_INFO.
    pub fn from_memory(target: &dyn Target, modules: &[PathBuf]) -> Result<Self> {
        VmcoreInfo::search(target, |info| {
            let symbols = kallsyms::read(target, info)?;
            let moved = info.hex("KERNELOFFSET")?;
            let address = |name| Some(VirtAddr(symbols.named(name)?.address).plus(moved));
            if address("init_top_pgt").is_none() {
                return Err(Error::Missing("symbols of variables; give --vmlinux".into()));
            }
            let types = match address("__start_BTF").zip(address("__stop_BTF")) {
                Some((start, end)) => btf(&kallsyms::between(target, info.tables()?, start, end)?),
                None => None,
            };
            Ok(Self {
                origin: "the guest's memory".into(),
                build_id: info.build_id()?,
                symbols,
                types,
                vmlinux: None,
                modules: open_modules(modules),
            })
        })
    }

    /// The same kernel with the modules of `other`.
    #[must_use]
    pub fn with_modules_of(self, other: Self) -> Self {
        Self { modules: other.modules, ..self }
    }

    /// Whether there is DWARF or BTF. Without either, only symbols and page tables can be used.
    pub fn has_types(&self) -> bool {
        self.types.is_some()
    }

    /// Where it is from, for messages.
    pub fn origin(&self) -> &str {
        &self.origin
    }

    /// The kernel's build ID, in hex.
    pub fn build_id(&self) -> String {
        hex(&self.build_id)
    }

    /// The modules' files.
    pub fn modules(&self) -> &[ModuleFile] {
        &self.modules
    }

    /// The address at which the kernel's symbol `name` was linked.
    pub fn symbol(&self, name: &str) -> Result<u64> {
        let symbol = self.symbols.named(name);
        symbol.map(|symbol| symbol.address).ok_or_else(|| Error::Missing(format!("symbol {name}")))
    }

    /// A member such as `mm_struct.context.fastcall`. A struct's name alone gives its size.
    pub fn field(&self, path: &str) -> Result<Field> {
        types::field(self.types()?, path)
    }

    /// The names and values of an enum.
    pub fn enumerators(&self, name: &str) -> Result<Vec<(String, u64)>> {
        let types = self.types()?;
        let all = types.find(name).and_then(|id| types.enumerators(id));
        all.ok_or_else(|| Error::Missing(format!("enum {name}")))
    }

    fn types(&self) -> Result<&dyn Types> {
        self.types.as_deref().ok_or(Error::NoTypes)
    }

    pub(crate) fn raw_build_id(&self) -> &[u8] {
        &self.build_id
    }

    pub(crate) fn symbols(&self) -> &Symbols {
        &self.symbols
    }

    pub(crate) fn line(&self, address: u64) -> Option<SourceLine> {
        self.vmlinux.as_ref()?.line(address)
    }
}

fn btf(bytes: &[u8]) -> Option<Box<dyn Types>> {
    Some(Box::new(BtfTypes::new(bytes)?))
}

fn open_modules(paths: &[PathBuf]) -> Vec<ModuleFile> {
    paths.iter().filter_map(|path| ModuleFile::open(path).ok()).collect()
}
