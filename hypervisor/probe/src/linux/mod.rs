// SPDX-License-Identifier: MIT OR Apache-2.0

//! A general view of a guest's Linux, through its debug information.

mod arm64;
mod list;
mod locate;
mod modules;
mod record;
mod symbolize;
mod tasks;
mod vma;
mod x86_64;

use std::ops::Range;
use std::rc::Rc;

pub(crate) use self::locate::Image;
pub use self::modules::{MODULE_FREE, MODULE_INIT, Module};
pub(crate) use self::record::layout;
pub use self::symbolize::Location;
pub use self::tasks::Task;
pub(crate) use self::vma::Vma;
pub(crate) use self::x86_64::{ENTRY_TEXT, SWITCH_TO, SYSCALL_ENTRY};
use crate::arch::FIXED_DIRECT_MAPS;
use crate::arch::arm64::HIGH_START;
use crate::working_set::WorkingSet;
use crate::{
    Arch, DebugFiles, DebugInfo, Error, PAGE_SIZE, PageTables, PhysAddr, Result, Target, VirtAddr,
};

/// A kernel in a machine's memory.
///
/// It remembers only what is fixed from boot, and asks for no registers after
/// [`attach`](Self::attach), so it can be used while the guest runs. Names that come from the guest
/// are as the guest has them: clean them before they reach a terminal.
pub struct Kernel<'t> {
    target: &'t dyn Target,
    debug: Rc<DebugInfo>,
    pub(crate) image: Image,
    /// Where all of RAM is mapped, and how far that goes.
    direct_map: Option<(VirtAddr, u64)>,
    /// The pages that audits have needed.
    pub(crate) audited: Rc<WorkingSet>,
}

/// Each struct or enum that starts a path for [`DebugInfo::field`], in the code that reads cores.
/// The last is x86's alone.
pub const CORE_TYPES: [&str; 13] = [
    "address_space",
    "bin_attribute",
    "file",
    "mm_struct",
    "module",
    "module_memory",
    "module_sect_attr",
    "module_sect_attrs",
    "rb_node",
    "signal_struct",
    "task_struct",
    "vm_area_struct",
    "tss_struct",
];

impl<'t> Kernel<'t> {
    /// Finds the kernel that `debug` describes. A live VM should be paused, or this is slower.
    pub fn attach(target: &'t dyn Target, debug: DebugInfo) -> Result<Self> {
        let image = locate::locate(target, &debug)?;
        let (debug, audited) = (Rc::new(debug), Rc::default());
        let mut kernel = Self { target, debug, image, direct_map: None, audited };
        kernel.direct_map = kernel.find_direct_map();
        Ok(kernel)
    }

    /// The same kernel through `target`, which must be another way to the same machine.
    pub fn through<'u>(&self, target: &'u dyn Target) -> Kernel<'u> {
        let (debug, audited) = (Rc::clone(&self.debug), Rc::clone(&self.audited));
        Kernel { target, debug, image: self.image, direct_map: self.direct_map, audited }
    }

    /// Opens `files` and attaches. If they are gone, rebuilt or without types, the kernel's own
    /// kallsyms and BTF are tried, which takes a search of its memory.
    pub fn open(target: &'t dyn Target, files: &DebugFiles) -> Result<Self> {
        let attach = |debug| Self::attach(target, debug);
        let from_memory = || DebugInfo::from_memory(target, &files.modules).and_then(attach);
        let Some(vmlinux) = &files.vmlinux else { return from_memory() };
        match DebugInfo::open(vmlinux, &files.modules).and_then(attach) {
            Ok(kernel) if kernel.debug.has_types() => Ok(kernel),
            Err(error @ (Error::NoKernel(_) | Error::Target(_))) => Err(error),
            poor => from_memory().ok().filter(|kernel| kernel.debug.has_types()).map_or(poor, Ok),
        }
    }

    fn find_direct_map(&self) -> Option<(VirtAddr, u64)> {
        let base = match (self.arch(), self.symbol("page_offset_base")) {
            (Arch::Arm64, _) => self.arm64_direct_map(),
            (Arch::X86_64, Ok(variable)) => self.word(variable),
            // A kernel that cannot move it has no variable for it.
            (Arch::X86_64, Err(_)) => Ok(FIXED_DIRECT_MAPS[0]),
        };
        let base = VirtAddr(base.ok()?);
        let tables = self.tables();
        let found = tables.translate(self.target, base.plus(tables.root().0)).ok()?;
        (found == tables.root()).then_some((base, self.target.ram().last()?.end))
    }

    /// The machine.
    pub fn target(&self) -> &'t dyn Target {
        self.target
    }

    /// What it runs on.
    pub fn arch(&self) -> Arch {
        self.image.arch
    }

    /// The types that a core must carry.
    pub(crate) fn core_types(&self) -> &'static [&'static str] {
        &CORE_TYPES[..CORE_TYPES.len() - usize::from(self.arch() != Arch::X86_64)]
    }

    /// Where the direct map is, if KASLR has moved it.
    pub(crate) fn random_direct_map(&self) -> Option<VirtAddr> {
        let ram = self.target.ram().first()?.start;
        let is_fixed =
            |base: &VirtAddr| FIXED_DIRECT_MAPS.contains(&base.0) || base.plus(ram).0 == HIGH_START;
        self.direct_map().filter(|base| !is_fixed(base))
    }

    /// The debug information.
    pub fn debug(&self) -> &DebugInfo {
        &self.debug
    }

    /// How far the image lies above the addresses at which it was linked.
    pub fn kaslr_offset(&self) -> u64 {
        self.image.kaslr_offset
    }

    /// The kernel's own page tables. [`PageTables::with_root`] gives those of any CR3.
    pub fn tables(&self) -> PageTables {
        self.image.tables
    }

    /// Where physical address 0 is mapped.
    pub(crate) fn direct_map(&self) -> Option<VirtAddr> {
        self.direct_map.map(|(base, _)| base)
    }

    /// The text that the kernel keeps ready for its crash dumps.
    pub(crate) fn vmcoreinfo(&self) -> Result<Vec<u8>> {
        let text = VirtAddr(self.word(self.symbol("vmcoreinfo_data")?)?);
        let size = self.word(self.symbol("vmcoreinfo_size")?)?;
        if size == 0 {
            return Err(Error::Damaged("the kernel has not set up its VMCOREINFO".into()));
        }
        self.read_bytes(text, size.min(PAGE_SIZE))
    }

    /// Where a symbol of the kernel itself is now. For a per-CPU one, see [`Self::per_cpu`].
    pub fn symbol(&self, name: &str) -> Result<VirtAddr> {
        let linked = self.debug.symbol(name)?;
        // On x86, a per-CPU symbol may be a mere offset.
        let moves = linked >> 63 == 1;
        Ok(VirtAddr(linked).plus(if moves { self.kaslr_offset() } else { 0 }))
    }

    /// The kernel's own code, less what runs only while it boots and is then freed.
    pub(crate) fn text(&self) -> Result<Range<VirtAddr>> {
        Ok(self.symbol("_stext")?..self.symbol("_etext")?)
    }

    /// Where one CPU's copy of a per-CPU variable is. A base register cannot tell, since in entry
    /// code it is still the user's.
    pub fn per_cpu(&self, name: &str, cpu: usize) -> Result<VirtAddr> {
        let offsets = self.symbol("__per_cpu_offset")?;
        let offset = self.word(offsets.plus((cpu as u64).wrapping_mul(8)))?;
        Ok(self.symbol(name)?.plus(offset))
    }

    /// The CPU that called `panic`, if one has.
    pub(crate) fn panicked_cpu(&self) -> Option<usize> {
        let bytes = self.read_bytes(self.symbol("panic_cpu").ok()?, 4).ok()?;
        i32::from_le_bytes(bytes.try_into().ok()?).try_into().ok()
    }

    pub(crate) fn is_online(&self, cpu: usize) -> Result<bool> {
        self.is_in_mask("__cpu_online_mask", cpu)
    }

    /// Whether `cpu` is online or could come online.
    pub(crate) fn is_possible(&self, cpu: usize) -> Result<bool> {
        self.is_in_mask("__cpu_possible_mask", cpu)
    }

    fn is_in_mask(&self, mask: &str, cpu: usize) -> Result<bool> {
        let cpu = cpu as u64;
        let word = self.word(self.symbol(mask)?.plus(cpu / 64 * 8))?;
        Ok(word >> (cpu % 64) & 1 != 0)
    }

    /// The frames of the image and the direct map are known without a walk.
    fn linear(&self, address: VirtAddr) -> Option<PhysAddr> {
        let Image { start, size, frame, .. } = self.image;
        address.offset_in(start, size).map(|offset| frame.plus(offset)).or_else(|| {
            self.direct_map.and_then(|(base, size)| address.offset_in(base, size)).map(PhysAddr)
        })
    }

    /// The physical address of a kernel address. For what only one process maps, use
    /// [`Self::tables_of`].
    pub fn translate(&self, address: VirtAddr) -> Result<PhysAddr> {
        self.linear(address).map_or_else(|| self.tables().translate(self.target, address), Ok)
    }

    /// Fills `buffer` from a kernel address.
    pub fn read(&self, address: VirtAddr, buffer: &mut [u8]) -> Result<()> {
        match self.linear(address) {
            Some(frame) => Ok(self.target.read(frame, buffer)?),
            None => self.tables().read(self.target, address, buffer),
        }
    }
}
