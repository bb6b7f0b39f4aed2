// SPDX-License-Identifier: MIT OR Apache-2.0

//! What a kernel's build says about it: symbols, types and source lines.

mod btf;
mod dwarf;
mod elf;
mod kallsyms;
mod lines;
mod mini;
mod module;
mod symbols;
#[cfg(test)]
mod tests;
mod types;
mod vmcoreinfo;

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use fclab_btf::Btf;
use serde::{Deserialize, Serialize};

use self::dwarf::DwarfTypes;
use self::elf::Elf;
pub(crate) use self::elf::{SECTION_SPAN, open_regular};
use self::lines::LineTable;
pub use self::lines::SourceLine;
pub use self::module::{Blob, ModuleFile};
pub use self::types::Field;
use self::types::Types;
pub(crate) use self::vmcoreinfo::VmcoreInfo;
use crate::bytes::hex;
use crate::{Error, PhysicalMemory, Result, VirtAddr};

/// Each kernel has one of these: that of x86-64, or that of arm64.
const KERNEL_TABLES: [&str; 2] = ["init_top_pgt", "swapper_pg_dir"];

/// Functions whose units define Linux's types that the probe needs. Only speed depends on them.
const HINTS: [&str; 3] = ["mod_sysfs_setup", "cpu_init", "copy_process"];

/// Where a guest's debug information is.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct DebugFiles {
    /// The kernel's ELF file, if it is known.
    pub vmlinux: Option<PathBuf>,
    /// Unstripped `.ko` files. They need not be loaded.
    pub modules: Vec<PathBuf>,
}

/// The debug information of a kernel and its modules. Its addresses are those before KASLR.
pub struct DebugInfo {
    origin: String,
    /// The kernel itself. It has no file if it comes from a core or from memory.
    pub(crate) elf: Elf,
    types: AnyTypes,
    cache: RefCell<Cache>,
    modules: Vec<ModuleFile>,
}

/// The results of earlier lookups. Damaged types can make one slow.
#[derive(Default)]
struct Cache {
    fields: HashMap<String, Result<Field>>,
    enums: HashMap<String, Option<Enumerators>>,
}

type AnyTypes = Option<Box<dyn Types>>;
type Enumerators = Arc<[(String, u64)]>;

impl DebugInfo {
    fn new(origin: String, elf: Elf, types: AnyTypes, modules: Vec<ModuleFile>) -> Self {
        Self { origin, elf, types, cache: RefCell::default(), modules }
    }

    /// Opens a kernel's ELF file and unstripped modules. Types come from DWARF, else from BTF.
    /// A module that cannot be read is left out, which costs only its symbols.
    pub fn open(vmlinux: &Path, modules: &[PathBuf]) -> Result<Self> {
        let elf = Elf::open(vmlinux)?;
        if KERNEL_TABLES.iter().all(|name| elf.symbols.named(name).is_none()) {
            return Err(Error::unreadable(vmlinux, "it is not a Linux kernel with its symbols"));
        }
        if elf.build_id.is_empty() {
            return Err(Error::unreadable(vmlinux, "it has no build ID"));
        }
        let dwarf = elf.dwarf().map(|dwarf| Box::new(DwarfTypes::new(dwarf)) as _);
        let types = dwarf.or_else(|| btf(&elf.section(".BTF")?));
        let this = Self::new(vmlinux.display().to_string(), elf, types, open_modules(modules));
        HINTS.iter().rev().for_each(|function| this.search_first(function));
        Ok(this)
    }

    /// Takes symbols from the kallsyms in a kernel's memory, and types from its BTF if it has any.
    /// That gives no source lines, and needs CONFIG_KALLSYMS_ALL and CONFIG_VMCORE_INFO.
    pub fn from_memory(memory: &dyn PhysicalMemory, modules: &[PathBuf]) -> Result<Self> {
        VmcoreInfo::search(memory, |info| {
            let symbols = kallsyms::read(memory, info)?;
            let moved = info.hex("KERNELOFFSET")?;
            let address = |name| Some(VirtAddr(symbols.named(name)?.address).plus(moved));
            if KERNEL_TABLES.iter().all(|name| address(name).is_none()) {
                return Err(Error::Missing("symbols of variables; give --vmlinux".into()));
            }
            let types = match address("__start_BTF").zip(address("__stop_BTF")) {
                Some((start, end)) => btf(&kallsyms::between(memory, info.tables()?, start, end)?),
                None => None,
            };
            let elf = Elf::without_file(symbols, info.build_id()?, LineTable::default());
            Ok(Self::new("the guest's memory".into(), elf, types, open_modules(modules)))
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
        hex(&self.elf.build_id)
    }

    /// The modules' files.
    pub fn modules(&self) -> &[ModuleFile] {
        &self.modules
    }

    /// The blobs of all modules.
    pub(crate) fn blobs(&self) -> impl Iterator<Item = &Blob> {
        self.modules.iter().flat_map(|module| &module.blobs)
    }

    /// The address at which the kernel's symbol `name` was linked.
    pub fn symbol(&self, name: &str) -> Result<u64> {
        let symbol = self.elf.symbols.named(name);
        symbol.map(|symbol| symbol.address).ok_or_else(|| Error::Missing(format!("symbol {name}")))
    }

    /// A member such as `mm_struct.context.fastcall`. A struct's name alone gives its size.
    pub fn field(&self, path: &str) -> Result<Field> {
        let resolve = || types::field(self.types()?, path);
        self.cache.borrow_mut().fields.entry(path.into()).or_insert_with(resolve).clone()
    }

    /// Looks for types first in the unit that defines `function`. Only speed depends on this.
    pub(crate) fn search_first(&self, function: &str) {
        if let Some((types, symbol)) = self.types.as_ref().zip(self.elf.symbols.named(function)) {
            types.search_first(symbol.address);
        }
    }

    /// The names and values of an enum.
    pub(crate) fn enumerators(&self, name: &str) -> Result<Enumerators> {
        let types = self.types()?;
        let resolve = || Some(types.enumerators(types.find(name)?)?.into());
        let all = self.cache.borrow_mut().enums.entry(name.into()).or_insert_with(resolve).clone();
        all.ok_or_else(|| Error::Missing(format!("enum {name}")))
    }

    fn types(&self) -> Result<&dyn Types> {
        self.types.as_deref().ok_or(Error::NoTypes)
    }
}

fn btf(bytes: &[u8]) -> AnyTypes {
    Some(Box::new(Btf::parse(bytes)?))
}

fn open_modules(paths: &[PathBuf]) -> Vec<ModuleFile> {
    paths.iter().filter_map(|path| ModuleFile::open(path).ok()).collect()
}
