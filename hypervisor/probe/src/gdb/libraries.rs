// SPDX-License-Identifier: MIT OR Apache-2.0

//! Modules and copies of fastcall text, which gdb takes for shared libraries.

use std::collections::BTreeMap;
use std::ops::Range;

use object::LittleEndian;
use object::elf::{FileHeader64, SectionHeader64};
use object::pod::{from_bytes, slice_from_bytes_mut};

use crate::bytes::length;
use crate::{Blob, DebuggerFolder, Fastcall, Module, ModuleFile, Result, VirtAddr};

/// gdb wants an address for every section. Those that are not in memory get non-canonical ones.
const UNLOADED_BASE: u64 = 0xdead << 48;
const UNLOADED_STRIDE: u64 = 1 << 24;

pub struct Libraries<'a> {
    folder: &'a DebuggerFolder,
    /// Each with its entry in gdb's list, which is empty if it has no file.
    modules: Vec<(Module, String)>,
    /// By address, with their files. Processes differ, so each is what the last call there found.
    blobs: BTreeMap<VirtAddr, (&'a Blob, String)>,
    /// gdb tells libraries apart by name alone, so each load needs a new one. One that left and came
    /// back unseen would otherwise not get its breakpoints again.
    serial: u64,
    last_unloaded: u64,
    /// What has left the list. gdb forgets its breakpoints there without removing them.
    pub unloaded: Vec<Range<VirtAddr>>,
    /// Whether gdb has yet to hear of a change.
    pub is_changed: bool,
}

impl<'a> Libraries<'a> {
    pub fn new(folder: &'a DebuggerFolder) -> Self {
        let (modules, blobs, serial, unloaded, is_changed) = Default::default();
        Self { folder, modules, blobs, serial, last_unloaded: UNLOADED_BASE, unloaded, is_changed }
    }

    pub fn xml(&self) -> String {
        let modules = self.modules.iter().map(|(_, entry)| entry.clone());
        let blobs = self.blobs.iter().map(|(start, (_, path))| {
            format!(r#"<library name="{path}"><segment address="{start}"/></library>"#)
        });
        format!("<library-list>{}</library-list>", modules.chain(blobs).collect::<String>())
    }

    /// Whether there is a change, for a caller that will tell gdb of it.
    pub fn take_change(&mut self) -> bool {
        std::mem::take(&mut self.is_changed)
    }

    /// Whether `address` is in a section that is not in memory, such as freed `__init` code.
    pub fn is_unloaded(&self, address: u64) -> bool {
        (UNLOADED_BASE..self.last_unloaded.saturating_add(UNLOADED_STRIDE)).contains(&address)
    }

    pub fn is_in_module(&self, address: VirtAddr) -> bool {
        self.modules.iter().any(|(module, _)| module.contains(address))
    }

    /// The blob that gdb has at `address`, and the offset into it.
    pub fn blob_at(&self, address: VirtAddr) -> Option<(&'a Blob, u64)> {
        let (start, &(blob, _)) = self.blobs.range(..=address).next_back()?;
        Some((blob, address.offset_in(*start, blob.image.len() as u64)?))
    }

    /// The rest of that blob.
    pub fn image_at(&self, address: VirtAddr) -> Option<&'a [u8]> {
        self.blob_at(address).and_then(|(blob, offset)| blob.image.get(length(offset)..))
    }

    pub fn set_modules(&mut self, loaded: Vec<Module>, files: &[ModuleFile]) -> Result<()> {
        let mut old = std::mem::take(&mut self.modules);
        for module in loaded {
            let is_same = |(it, _): &(Module, _)| {
                (&it.file, &it.sections, &it.memory)
                    == (&module.file, &module.sections, &module.memory)
            };
            let entry = match old.iter().position(is_same) {
                Some(index) => old.swap_remove(index).1,
                None => {
                    self.is_changed = true;
                    let file = files.iter().find(|it| Some(&it.path) == module.file.as_ref());
                    file.map_or(Ok(String::new()), |file| self.module_entry(&module, file))?
                }
            };
            self.modules.push((module, entry));
        }
        for (module, entry) in old {
            self.is_changed = true;
            // gdb keeps its breakpoints in a module that it never knew, but freed pages must not.
            let is_gone = |(start, _): &&_| !entry.is_empty() || !self.is_in_module(*start);
            let gone: Vec<_> = module.memory.iter().filter(is_gone).collect();
            self.unloaded.extend(gone.into_iter().map(|&(start, size)| span(start, size)));
        }
        Ok(())
    }

    fn module_entry(&mut self, module: &Module, file: &ModuleFile) -> Result<String> {
        self.serial += 1;
        let name = format!("{}.{}.ko", file.name, self.serial);
        let path = self.folder.write(&name, &without_addresses(file.elf.bytes()))?;
        let mut entry = format!(r#"<library name="{path}">"#);
        for (name, _) in &file.sections {
            self.last_unloaded = self.last_unloaded.wrapping_add(UNLOADED_STRIDE);
            let address = module.section(name).map_or(self.last_unloaded, |address| address.0);
            entry += &format!(r#"<section address="{address:#x}"/>"#);
        }
        Ok(entry + "</library>")
    }

    /// Notes whose code a fastcall runs. Generated code has no blob.
    pub fn set_text(&mut self, fastcall: &Fastcall, blob: Option<&'a Blob>) -> Result<()> {
        let start = fastcall.text;
        let known = self.blobs.get(&start).map(|&(known, _)| std::ptr::from_ref(known));
        if known == blob.map(std::ptr::from_ref) {
            return Ok(());
        }
        self.is_changed = true;
        if let Some((old, path)) = self.blobs.remove(&start) {
            // Processes may take turns without end. At worst it goes with the folder.
            let _ = std::fs::remove_file(path);
            self.unloaded.push(span(start, old.image.len() as u64));
        }
        if let Some(blob) = blob {
            let module = blob.module.file_stem().unwrap_or_default().to_string_lossy();
            let name = blob.section.rsplit('.').next().unwrap_or_default();
            self.serial += 1;
            let path =
                self.folder.write(&format!("{module}.{name}.{}", self.serial), blob.elf())?;
            self.blobs.insert(start, (blob, path));
        }
        Ok(())
    }
}

pub fn span(start: VirtAddr, size: u64) -> Range<VirtAddr> {
    start..VirtAddr(start.0.saturating_add(size))
}

/// The linker gives some sections of a module an address, which Linux ignores. gdb then takes the
/// file for one that is laid out already, and puts the lines of every section into `.text`.
pub fn without_addresses(module: &[u8]) -> Vec<u8> {
    let mut copy = module.to_vec();
    if let Ok((header, _)) = from_bytes::<FileHeader64<LittleEndian>>(module)
        && let Some(table) = copy.get_mut(length(header.e_shoff.get(LittleEndian))..)
        && let count = header.e_shnum.get(LittleEndian).into()
        && let Ok((sections, _)) = slice_from_bytes_mut::<SectionHeader64<_>>(table, count)
    {
        sections.iter_mut().for_each(|section| section.sh_addr.set(LittleEndian, 0));
    }
    copy
}
