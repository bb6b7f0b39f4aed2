// SPDX-License-Identifier: MIT OR Apache-2.0

//! A guest's kernel, seen through its debug information.

mod fastcalls;
mod list;
mod locate;
mod modules;
mod record;
mod space;
mod symbolize;
mod tasks;
mod views;

use std::cell::OnceCell;
use std::ops::Range;
use std::rc::Rc;

pub use self::fastcalls::{Caller, Fastcall};
pub(crate) use self::locate::IMAGE_AREA;
use self::locate::Image;
pub use self::modules::Module;
pub use self::space::{Region, Role, Space};
pub use self::symbolize::Location;
pub use self::tasks::Task;
pub(crate) use self::views::View;
use crate::bytes::length;
use crate::{
    DebugFiles, DebugInfo, Error, PAGE_SIZE, PageTables, PhysAddr, Result, Target, VirtAddr,
};

/// A kernel in a machine's memory.
///
/// It remembers only what is fixed from boot, and asks for no registers after
/// [`attach`](Self::attach), so it can be used while the guest runs. Names that come from the guest
/// are as the guest has them: clean them before they reach a terminal.
pub struct Kernel<'t> {
    target: &'t dyn Target,
    debug: Rc<DebugInfo>,
    image: Image,
    /// Where all of RAM is mapped, and how far that goes.
    direct_map: Option<(VirtAddr, u64)>,
    layouts: Rc<Layouts>,
}

/// Each is resolved when it is first needed.
#[derive(Default)]
struct Layouts {
    task: OnceCell<Result<tasks::Layout>>,
    module: OnceCell<Result<modules::Layout>>,
    fastcall: OnceCell<Result<fastcalls::Layout>>,
    space: OnceCell<Result<space::Layout>>,
}

impl<'t> Kernel<'t> {
    /// Finds the kernel that `debug` describes. A live VM should be paused, or this is slower.
    pub fn attach(target: &'t dyn Target, debug: DebugInfo) -> Result<Self> {
        let image = locate::locate(target, &debug)?;
        let debug = Rc::new(debug);
        let mut kernel = Self { target, debug, image, direct_map: None, layouts: Rc::default() };
        kernel.direct_map = kernel.find_direct_map();
        Ok(kernel)
    }

    /// The same kernel through `target`, which must be another way to the same machine.
    pub fn through<'u>(&self, target: &'u dyn Target) -> Kernel<'u> {
        let (debug, layouts) = (Rc::clone(&self.debug), Rc::clone(&self.layouts));
        Kernel { target, debug, image: self.image, direct_map: self.direct_map, layouts }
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
        /// Where it is in a kernel that cannot move it, and so has no variable for it.
        const FIXED: u64 = 0xffff_8880_0000_0000;

        let base = self.symbol("page_offset_base").map_or(Ok(FIXED), |at| self.word(at));
        let base = VirtAddr(base.ok()?);
        let tables = self.tables();
        let found = tables.translate(self.target, base.plus(tables.root().0)).ok()?;
        (found == tables.root()).then_some((base, self.target.ram().last()?.end))
    }

    /// The machine.
    pub fn target(&self) -> &'t dyn Target {
        self.target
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

    /// Where the image is, in both address spaces, and its size.
    pub(crate) fn image(&self) -> (VirtAddr, PhysAddr, u64) {
        (self.image.start, self.image.frame, self.image.size)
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
        let mut bytes = vec![0; length(size.min(PAGE_SIZE))];
        self.read(text, &mut bytes)?;
        Ok(bytes)
    }

    /// Whether each process has a second top-level table, for user mode and fastcalls.
    pub fn kpti(&self) -> Result<bool> {
        // The switch is a bit whose number no debug information gives, so look at its effect:
        // the entry text in the second table, which such a kernel has room for in any case.
        if self.debug.symbol("__pti_set_user_pgtbl").is_err() {
            return Ok(false);
        }
        Ok(self.word(self.symbol("init_top_pgt")?.plus(2 * PAGE_SIZE - 8))? != 0)
    }

    /// Where a symbol of the kernel itself is now. For a per-CPU one, see [`Self::per_cpu`].
    pub fn symbol(&self, name: &str) -> Result<VirtAddr> {
        let linked = self.debug.symbol(name)?;
        let moves = linked >= IMAGE_AREA;
        Ok(VirtAddr(linked).plus(if moves { self.kaslr_offset() } else { 0 }))
    }

    /// The kernel's own code, less what runs only while it boots and is then freed.
    pub(crate) fn text(&self) -> Result<Range<VirtAddr>> {
        Ok(self.symbol("_stext")?..self.symbol("_etext")?)
    }

    /// Where one CPU's copy of a per-CPU variable is. GS cannot tell: in a fastcall it is the
    /// user's.
    pub fn per_cpu(&self, name: &str, cpu: usize) -> Result<VirtAddr> {
        let offsets = self.symbol("__per_cpu_offset")?;
        let offset = self.word(offsets.plus((cpu as u64).wrapping_mul(8)))?;
        Ok(self.symbol(name)?.plus(offset))
    }

    /// The frames of the image and the direct map are known without a walk.
    fn linear(&self, address: VirtAddr) -> Option<PhysAddr> {
        let Image { start, size, frame, .. } = self.image;
        address.offset_in(start, size).map(|offset| frame.plus(offset)).or_else(|| {
            self.direct_map.and_then(|(base, size)| address.offset_in(base, size)).map(PhysAddr)
        })
    }

    /// The physical address of a kernel address. Fastcall space is not in the kernel's tables:
    /// use those of [`Self::tables_of`].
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

    fn layout<'a, T>(
        &self,
        cell: &'a OnceCell<Result<T>>,
        resolve: fn(&DebugInfo) -> Result<T>,
    ) -> Result<&'a T> {
        cell.get_or_init(|| resolve(&self.debug)).as_ref().map_err(Error::clone)
    }
}
