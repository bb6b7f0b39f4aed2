// SPDX-License-Identifier: MIT OR Apache-2.0

//! Loaded modules.

use std::path::PathBuf;

use super::Kernel;
use super::record::layout;
use crate::bytes::text;
use crate::{Damage, Error, ModuleFile, PAGE_SIZE, Result, VirtAddr};

/// Linux calls this with a module in place, just before the module's own first instruction.
pub const MODULE_INIT: &str = "do_init_module";
/// Linux calls this just before it frees a module's code, which by then is off the module list.
pub const MODULE_FREE: &str = "execmem_free";

const MODULE_LIMIT: usize = 1 << 12;
const SECTION_LIMIT: u64 = 1 << 12;
const NAME_LIMIT: u64 = 128;

layout!(Layout {
    list: "module.list",
    name: "module.name",
    memory: "module.mem",
    base: "module_memory.base",
    size: "module_memory.size",
    sections: "module.sect_attrs",
    section_list: "module_sect_attrs.grp.bin_attrs",
});

/// A loaded module.
#[derive(Clone, Debug)]
pub struct Module {
    /// Its name.
    pub name: String,
    /// Its `.ko` file, if the debug information has the very one that was loaded.
    pub file: Option<PathBuf>,
    /// The name and address of each section that is in memory, by address.
    pub sections: Vec<(String, VirtAddr)>,
    /// The start and size of each piece of memory that it has.
    pub memory: Vec<(VirtAddr, u64)>,
}

impl Module {
    /// Whether `address` is in its memory.
    pub fn contains(&self, address: VirtAddr) -> bool {
        self.memory.iter().any(|(start, size)| address.offset_in(*start, *size).is_some())
    }

    /// Where a section is.
    pub fn section(&self, name: &str) -> Option<VirtAddr> {
        self.sections.iter().find(|(known, _)| known == name).map(|(_, address)| *address)
    }
}

impl Kernel<'_> {
    /// The modules that are loaded now. This takes some fifty reads for each, so keep the result.
    pub fn modules(&self, damage: &mut Damage) -> Result<Vec<Module>> {
        // A kernel without CONFIG_MODULES has no such list.
        let Ok(head) = self.symbol("modules") else { return Ok(Vec::new()) };
        let layout = &Layout::resolve(&self.debug)?;
        let mut modules = Vec::new();
        for address in self.list("the module list", head, layout.list, MODULE_LIMIT, damage)? {
            let module = self.module(layout, address);
            modules.extend(damage.tolerate(format_args!("the module at {address}"), module)?);
        }
        Ok(modules)
    }

    fn module(&self, layout: &Layout, address: VirtAddr) -> Result<Module> {
        let record = self.record(address, &[layout.name, layout.sections])?;
        let name = record.text(layout.name);
        let mut module = Module { name, file: None, sections: Vec::new(), memory: Vec::new() };
        for kind in 0..layout.memory.count {
            let piece = address.plus(layout.memory.element(kind));
            let piece = self.record(piece, &[layout.base, layout.size])?;
            let size = piece.number(layout.size);
            module.memory.extend(piece.pointer(layout.base).map(|base| (base, size)));
        }
        if let Some(sections) = record.pointer(layout.sections) {
            self.add_sections(layout, sections, &mut module)?;
        }
        let mut files = self.debug.modules().iter();
        module.file =
            files.find(|file| self.is_loaded(file, &module)).map(|file| file.path.clone());
        Ok(module)
    }

    fn add_sections(&self, layout: &Layout, list: VirtAddr, module: &mut Module) -> Result<()> {
        // Linux 6.12 wraps each file's attribute in a struct. Later ones keep the address inside it.
        let field = |path| self.debug.field(path);
        let (name, holder) = match field("module_sect_attr.address") {
            Ok(address) => (field("module_sect_attr.battr.attr.name")?, address),
            Err(_) => (field("bin_attribute.attr.name")?, field("bin_attribute.private")?),
        };
        let list = VirtAddr(self.word(list.plus(layout.section_list.offset))?);
        for index in 0..SECTION_LIMIT {
            let Some(section) = self.pointer(list.plus(8 * index))? else {
                module.sections.sort_by_key(|(_, address)| *address);
                return Ok(());
            };
            let section = self.record(section, &[name, holder])?;
            let address = section.address(holder);
            // The list keeps the init sections after they are freed.
            if module.contains(address) {
                module.sections.push((self.string(section.address(name))?, address));
            }
        }
        Err(Error::Damaged("its list of sections has no end".into()))
    }

    /// A slab object that is smaller than a page does not cross into the next one.
    pub(crate) fn string(&self, address: VirtAddr) -> Result<String> {
        let size = NAME_LIMIT.min(PAGE_SIZE - address.0 % PAGE_SIZE);
        Ok(text(&self.read_bytes(address, size)?))
    }

    /// A file that was rebuilt since would give wrong names, so the build IDs must agree.
    fn is_loaded(&self, file: &ModuleFile, module: &Module) -> bool {
        /// A note's header, and its name "GNU".
        const BEFORE_ID: u64 = 16;

        let mut loaded = vec![0; file.elf.build_id.len()];
        file.name == module.name
            && module.section(".note.gnu.build-id").is_none_or(|note| {
                self.read(note.plus(BEFORE_ID), &mut loaded).is_ok() && loaded == file.elf.build_id
            })
    }
}
