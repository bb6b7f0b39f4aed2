// SPDX-License-Identifier: MIT OR Apache-2.0

//! What the server knows of a stopped guest.

use std::collections::BTreeMap;
use std::ops::Range;

use super::GdbHost;
use super::breakpoints::Breakpoints;
use super::libraries::Libraries;
use super::run_state::RunState;
use crate::arch::{BELOW_IMAGE, exception};
use crate::fastcall::layout::{
    DISPATCHER_PATHS, DISPATCHER_RETURNS, EXCEPTION_HANDLER, INDEX_REGISTER,
};
use crate::linux::{ENTRY_TEXT, MODULE_FREE, MODULE_INIT};
use crate::{
    Blob, Control, Damage, DebuggerFolder, Error, Fastcall, Kernel, PhysAddr, Registers, Result,
    TargetError, VirtAddr,
};

/// Several times what Linux has.
const ENTRY_TEXT_MAX: u64 = 64 << 10;

pub struct Debugger<'a> {
    pub kernel: &'a Kernel<'a>,
    pub control: &'a dyn Control,
    pub host: &'a dyn GdbHost,
    /// As of the last stop.
    pub cpus: Vec<Registers>,
    pub breakpoints: Breakpoints<'a>,
    pub libraries: Libraries<'a>,
    pub run: RunState,
    /// Why the guest can only be read, if so.
    pub frozen: Option<String>,
    /// The vCPU to name first, until gdb has asked where the guest stopped.
    pub first_cpu: Option<usize>,
    /// The dispatcher, up to and with its call.
    pub dispatch: Range<VirtAddr>,
    /// The same of its light path.
    pub light_dispatch: Range<VirtAddr>,
    /// Where a fastcall's exception is caught, with its vector.
    pub hand_overs: BTreeMap<VirtAddr, u8>,
    module_hooks: Vec<VirtAddr>,
}

impl<'a> Debugger<'a> {
    pub fn attach(
        kernel: &'a Kernel<'a>,
        control: &'a dyn Control,
        host: &'a dyn GdbHost,
        folder: &'a DebuggerFolder,
    ) -> Result<Self> {
        control.pause()?;
        let address = |name: &str| kernel.symbol(name).ok();
        let [dispatch, light_dispatch] = [0, 1].map(|path| {
            let ends = address(DISPATCHER_PATHS[path]).zip(address(DISPATCHER_RETURNS[path]));
            ends.map_or(VirtAddr(0)..VirtAddr(0), |(start, end)| start..end)
        });
        let mut this = Self {
            kernel,
            control,
            host,
            cpus: control.registers()?,
            breakpoints: Breakpoints::new(control),
            libraries: Libraries::new(folder),
            run: RunState::default(),
            frozen: None,
            first_cpu: None,
            dispatch,
            light_dispatch,
            hand_overs: or_default(hand_overs(kernel))?,
            module_hooks: [MODULE_INIT, MODULE_FREE].into_iter().filter_map(address).collect(),
        };
        if let Err(error) = this.take_control() {
            host.tell(&format!("gdb can only read this VM: {error}"));
            this.frozen = Some(error.to_string());
        }
        let first = this.panicked_cpu().or(host.trapped_cpu()).filter(|cpu| *cpu < this.cpus.len());
        this.first_cpu = first;
        this.refresh_all(first.unwrap_or(0))?;
        // gdb reads the list when it connects.
        this.libraries.take_change();
        Ok(this)
    }

    fn take_control(&mut self) -> Result<()> {
        let hooks = self.module_hooks.iter().chain(self.hand_overs.keys()).copied();
        hooks.collect::<Vec<_>>().into_iter().try_for_each(|address| self.hook(address))?;
        self.watch_fastcalls(true)?;
        // From here on only this server's pause holds the guest, and that ends however gdb does.
        Ok(self.control.keep_paused(false)?)
    }

    fn hook(&mut self, address: VirtAddr) -> Result<()> {
        self.breakpoints.add_hook(address, self.kernel.translate(address)?)
    }

    /// gdb does not say whether it has pending breakpoints, so only the user can turn this off.
    pub fn watch_fastcalls(&mut self, is_wanted: bool) -> Result<()> {
        match is_wanted {
            _ if self.dispatch.is_empty() => Ok(()),
            true => self.hook(self.dispatch.start),
            false => self.breakpoints.remove_hook(self.dispatch.start),
        }
    }

    pub fn registers(&self, cpu: usize) -> Result<Registers> {
        let missing = || Error::NotFound(format!("there is no vCPU {cpu}"));
        self.cpus.get(cpu).copied().ok_or_else(missing)
    }

    pub fn panicked_cpu(&self) -> Option<usize> {
        self.kernel.panicked_cpu().filter(|cpu| *cpu < self.cpus.len())
    }

    /// The frame for a breakpoint at `address`, which it has none of in fastcall text.
    pub fn breakpoint_frame(&self, address: VirtAddr) -> Result<Option<PhysAddr>> {
        let is_code = |cpu| {
            self.page(cpu, address).is_ok_and(|page| page.access.executable && !page.access.user)
        };
        let is_code = || (0..self.cpus.len()).any(is_code);
        let text = self.kernel.text()?;
        if text.contains(&address) || self.libraries.is_in_module(address) && is_code() {
            return self.kernel.translate(address).map(Some);
        }
        let is_fastcall = match self.libraries.blob_at(address) {
            Some((blob, offset)) => offset < blob.code_size,
            None => BELOW_IMAGE.contains(&address) && is_code(),
        };
        is_fastcall.then_some(None).ok_or_else(|| {
            Error::NotFound(format!(
                "cannot break at {address}; choose code of a fastcall, of a module, or of the \
                 kernel that is not __init"
            ))
        })
    }

    /// Brings the libraries up to date. Where processes disagree, that of `preferred` wins.
    pub fn refresh_all(&mut self, preferred: usize) -> Result<()> {
        self.refresh_modules()?;
        (0..self.cpus.len()).chain([preferred]).try_for_each(|cpu| self.refresh(cpu).map(drop))
    }

    /// Brings the libraries up to date for the place of `cpu`, and gives its fastcall, if any.
    pub fn refresh(&mut self, cpu: usize) -> Result<Option<Fastcall>> {
        let registers = self.shown_registers(cpu)?;
        if self.module_hooks.contains(&registers.pc()) {
            self.refresh_modules()?;
        }
        let Some((mm, fastcall)) = or_default(self.call(cpu, &registers))? else {
            return Ok(None);
        };
        self.libraries.set_text(&fastcall, self.kernel.blob(mm, &fastcall))?;
        self.forget_unloaded().map(|()| Some(fastcall))
    }

    /// Whether a look at `cpu` would take from gdb the library in which `other` stands.
    pub fn would_evict(&self, cpu: usize, other: usize) -> bool {
        let evicts = || {
            let (mm, fastcall) = self.call(cpu, self.cpus.get(cpu)?).ok()??;
            let pc = self.cpus.get(other)?.pc();
            let (known, offset) = self.libraries.blob_at(pc)?;
            let is_known = |blob: &Blob| std::ptr::eq(blob, known);
            let is_same_place = fastcall.text.plus(offset) == pc;
            Some(is_same_place && !self.kernel.blob(mm, &fastcall).is_some_and(is_known))
        };
        evicts().unwrap_or(false)
    }

    fn refresh_modules(&mut self) -> Result<()> {
        let modules = or_default(self.kernel.modules(&mut Damage::default()))?;
        self.libraries.set_modules(modules, self.kernel.debug().modules())?;
        self.forget_unloaded()
    }

    fn forget_unloaded(&mut self) -> Result<()> {
        let unloaded = std::mem::take(&mut self.libraries.unloaded);
        unloaded.into_iter().try_for_each(|range| self.breakpoints.remove_in(range))
    }

    /// The fastcall that a vCPU is in or about to dispatch, with its `mm`.
    fn call(&self, cpu: usize, registers: &Registers) -> Result<Option<(VirtAddr, Fastcall)>> {
        let is_starting = registers.pc() == self.dispatch.start;
        if !is_starting && !BELOW_IMAGE.contains(&registers.pc()) {
            return Ok(None);
        }
        let Some(mm) = self.kernel.current_task(cpu)?.mm else {
            return self.borrowed_call(registers);
        };
        let index = match is_starting {
            true => Some(registers.get(INDEX_REGISTER)),
            false => self.kernel.called_index(mm, cpu)?,
        };
        let own = index.map_or(Ok(None), |index| self.kernel.fastcall(mm, index))?;
        match own.map(|fastcall| (mm, fastcall)) {
            Some(own) if is_starting || own.1.contains(registers.pc()) => Ok(Some(own)),
            own => Ok(self.borrowed_call(registers)?.or(own)),
        }
    }

    /// A replay runs a function on any vCPU, while its process waits on one of them.
    fn borrowed_call(&self, registers: &Registers) -> Result<Option<(VirtAddr, Fastcall)>> {
        for cpu in 0..self.cpus.len() {
            if let Some(mm) = self.kernel.current_task(cpu)?.mm
                && let Some(space) = self.kernel.space(mm, &mut Damage::default())?
                && let Some(fastcall) = space.fastcall(registers.pc())
            {
                return Ok(Some((mm, fastcall.clone())));
            }
        }
        Ok(None)
    }
}

/// A guest with corrupt data needs a debugger most, so a failed read only loses some symbols.
fn or_default<T: Default>(result: Result<T>) -> Result<T> {
    match result {
        Err(error @ Error::Target(TargetError::Gone(_))) => Err(error),
        other => Ok(other.unwrap_or_default()),
    }
}

/// The places at which a fastcall's exception is handed over, with their vectors.
fn hand_overs(kernel: &Kernel) -> Result<BTreeMap<VirtAddr, u8>> {
    let Ok(handler) = kernel.symbol(EXCEPTION_HANDLER) else { return Ok(BTreeMap::new()) };
    let [start, end] = [kernel.symbol(ENTRY_TEXT[0])?, kernel.symbol(ENTRY_TEXT[1])?];
    let code = kernel.read_bytes(start, end.0.wrapping_sub(start.0).min(ENTRY_TEXT_MAX))?;
    Ok(exception::hand_overs(&code, start, handler).collect())
}
