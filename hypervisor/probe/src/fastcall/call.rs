// SPDX-License-Identifier: MIT OR Apache-2.0

//! Single fastcalls, in few reads.

use std::cell::OnceCell;

use serde::Serialize;

use super::layout::{self, CallLayout};
use crate::bytes::length;
use crate::{
    Blob, Damage, DebugInfo, Error, Kernel, Location, Module, Registers, Result, VirtAddr,
};

/// A registered fastcall.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Fastcall {
    /// Its slot in the table.
    pub index: u64,
    /// The function's name.
    pub name: String,
    /// The provider's name.
    pub provider: String,
    /// Where it is entered.
    pub function: VirtAddr,
    /// What `munmap` takes to remove it. The next fastcall in the slot gets another.
    pub handle: VirtAddr,
    /// Where its copy of the blob starts.
    pub text: VirtAddr,
    /// Bytes in the blob.
    #[serde(rename = "text_size_bytes")]
    pub text_size: u64,
    /// Whether the dispatcher calls it by the light path, which saves only the index.
    #[serde(skip)]
    pub is_light: bool,
}

impl Fastcall {
    /// Names an address in its text, given its [`Kernel::blob`]. It reads nothing.
    pub fn locate(&self, address: VirtAddr, blob: Option<&Blob>) -> Option<Location> {
        let at = address.offset_in(self.text, self.text_size)?;
        let (symbol, offset) = match blob.and_then(|blob| blob.file.symbols.before(at)) {
            Some((symbol, offset)) => (symbol.name.clone(), offset),
            None => match address.0.checked_sub(self.function.0) {
                Some(offset) => (self.name.clone(), offset),
                None => (".text".into(), at),
            },
        };
        let source = blob.and_then(|blob| blob.line(at));
        Some(Location { symbol, offset, owner: Some(self.provider.clone()), source })
    }

    /// As `provider/name`.
    pub fn full_name(&self) -> String {
        format!("{}/{}", self.provider, self.name)
    }

    /// Whether `address` is in its text.
    pub fn contains(&self, address: VirtAddr) -> bool {
        address.offset_in(self.text, self.text_size).is_some()
    }
}

/// Names the addresses that one call runs through: in the kernel, in its fastcall and in modules.
pub struct Symbolizer<'a> {
    kernel: &'a Kernel<'a>,
    call: Option<(VirtAddr, &'a Fastcall)>,
    /// Read when the first address lies nowhere else.
    modules: OnceCell<Vec<Module>>,
}

impl<'a> Symbolizer<'a> {
    pub fn new(kernel: &'a Kernel, mm: Option<VirtAddr>, fastcall: Option<&'a Fastcall>) -> Self {
        Self { kernel, call: mm.zip(fastcall), modules: OnceCell::new() }
    }

    pub fn locate(&self, address: VirtAddr) -> Option<Location> {
        let kernel = self.kernel;
        let in_text = || self.call.and_then(|(mm, it)| it.locate(address, kernel.blob(mm, it)));
        let list = || kernel.modules(&mut Damage::default()).unwrap_or_default();
        let in_module = || kernel.locate(address, self.modules.get_or_init(list));
        kernel.locate(address, &[]).or_else(in_text).or_else(in_module)
    }

    pub fn label(&self, address: VirtAddr) -> Option<String> {
        self.locate(address).map(|location| location.label())
    }
}

impl Location {
    /// Whether this is the step of a call that had `label` in another run. Each CPU has its own
    /// copy of the entry stub, and the caller may be on another CPU now.
    pub fn is_same_step(&self, label: &str) -> bool {
        let (symbol, offset) = label.split_once("+0x").unwrap_or((label, "0"));
        let Ok(offset) = u64::from_str_radix(offset, 16) else { return false };
        let period = if symbol == layout::STUBS { layout::STUB_SIZE } else { u64::MAX };
        symbol == self.symbol && offset % period == self.offset % period
    }
}

impl Kernel<'_> {
    /// Whether the kernel was built with fastcalls. They may still be switched off.
    pub fn has_fastcalls(&self) -> bool {
        self.debug().symbol(layout::DISPATCHER).is_ok()
    }

    /// The debug information, with the unit of the fastcall types first in its search.
    pub(super) fn fastcall_types(&self) -> Result<&DebugInfo> {
        self.debug().search_first(layout::REGISTER_FUNCTION);
        self.has_fastcalls().then(|| self.debug()).ok_or(Error::NoFastcalls)
    }

    /// The types that a core must carry. None without fastcalls, since the search for a missing
    /// type goes through all of the DWARF.
    pub(crate) fn fastcall_core_types(&self) -> &'static [&'static str] {
        self.fastcall_types().map_or(&[], |_| &layout::CORE_TYPES)
    }

    pub(super) fn call_layout(&self) -> Result<CallLayout> {
        CallLayout::resolve(self.fastcall_types()?)
    }

    /// The `fastcall_space` of an `mm`, which it gets with its first fastcall.
    pub(super) fn space_address(&self, mm: VirtAddr) -> Result<Option<VirtAddr>> {
        self.pointer(mm.plus(self.call_layout()?.space.offset))
    }

    /// The fastcall in one slot of an `mm`, in three reads. `None` if the slot is empty or there
    /// is no such slot.
    pub fn fastcall(&self, mm: VirtAddr, index: u64) -> Result<Option<Fastcall>> {
        let slots = self.call_layout()?.slots;
        let space = self.space_address(mm)?.filter(|_| index < slots.count);
        let Some(space) = space else { return Ok(None) };
        let address = self.pointer(space.plus(slots.element(index)))?;
        address.map(|address| self.fastcall_at(address, index)).transpose()
    }

    /// The fastcall that a vCPU is about to dispatch, at the start of the entry path.
    pub(crate) fn called_fastcall(
        &self,
        mm: Option<VirtAddr>,
        registers: &Registers,
    ) -> Result<Option<Fastcall>> {
        mm.map_or(Ok(None), |mm| self.fastcall(mm, registers.get(layout::INDEX_REGISTER)))
    }

    /// The `provider/name` being registered, at the start of [`layout::REGISTER_FUNCTION`].
    pub(crate) fn registration_name(&self, registers: &Registers) -> Result<String> {
        let name = |which: usize| {
            let member = self.fastcall_types()?.field(layout::REGISTRATION_NAMES[which])?.offset;
            self.string(VirtAddr(self.word(VirtAddr(registers.arguments()[which]).plus(member))?))
        };
        Ok(format!("{}/{}", name(0)?, name(1)?))
    }

    /// The fastcall whose `struct fastcall` is at `address`.
    pub(super) fn fastcall_at(&self, address: VirtAddr, index: u64) -> Result<Fastcall> {
        let CallLayout { handle, name, provider, text, text_size, function, .. } =
            self.call_layout()?;
        let light = self.debug().field(layout::IS_LIGHT).ok();
        let fields = [handle, name, provider, text, text_size, function, light.unwrap_or(handle)];
        let record = self.record(address, &fields)?;
        Ok(Fastcall {
            index,
            name: record.text(name),
            provider: record.text(provider),
            function: record.address(function),
            handle: record.address(handle),
            text: record.address(text),
            text_size: record.number(text_size),
            is_light: light.is_some_and(|light| record.number(light) != 0),
        })
    }

    /// The slot that an `mm` is calling on `cpu`, or else the last that it called there.
    pub(crate) fn called_index(&self, mm: VirtAddr, cpu: usize) -> Result<Option<u64>> {
        let CallLayout { cpus, caller, caller_ip, caller_index, .. } = self.call_layout()?;
        let Some(space) = self.space_address(mm)? else { return Ok(None) };
        let saved = self.word(space.plus(cpus.element(cpu as u64)).plus(caller.offset))?;
        let saved = self.record(VirtAddr(saved), &[caller_ip, caller_index])?;
        let index = saved.number(caller_index);
        let is_saved = saved.pointer(caller_ip).is_some()
            || self.fastcall(mm, index)?.is_some_and(|it| it.is_light);
        Ok(is_saved.then_some(index))
    }

    /// The symbols and DWARF of a fastcall of `mm`. Code that the guest has generated has none.
    pub fn blob(&self, mm: VirtAddr, fastcall: &Fastcall) -> Option<&Blob> {
        let entry = fastcall.function.offset_in(fastcall.text, fastcall.text_size)?;
        let blobs = self.debug().blobs();
        // The kernel cuts long names.
        let fits = |blob: &&Blob| {
            blob.image.len() == length(fastcall.text_size)
                && blob.symbols().any(|(name, at)| at == entry && name.starts_with(&fastcall.name))
        };
        let candidates: Vec<&Blob> = blobs.filter(fits).collect();
        if let [] | [_] = candidates.as_slice() {
            return candidates.first().copied();
        }
        let mut text = vec![0; length(fastcall.text_size)];
        self.tables_of(mm).ok()?.read(self.target(), fastcall.text, &mut text).ok()?;
        candidates.into_iter().find(|blob| blob.image == text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_step_in_the_entry_stub_is_the_same_on_each_cpu() {
        let at = |symbol: &str, offset| Location {
            symbol: symbol.into(),
            offset,
            owner: None,
            source: None,
        };
        assert!(at(layout::STUBS, 0x20).is_same_step("fastcall_stubs"));
        assert!(at(layout::STUBS, 0x5).is_same_step("fastcall_stubs+0x45"));
        assert!(!at(layout::STUBS, 0x5).is_same_step("fastcall_stubs+0x20"));
        assert!(at("noop", 0x20).is_same_step("noop+0x20"));
        assert!(!at("noop", 0x20).is_same_step("noop") && !at("noop", 0).is_same_step("stack"));
    }
}
