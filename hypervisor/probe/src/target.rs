// SPDX-License-Identifier: MIT OR Apache-2.0

//! What the probe needs of a machine.

use std::time::Duration;

use crate::solo::{Recording, Solo};
use crate::{Cpus, Interruption, PhysAddr, PhysicalMemory, Registers, TargetError};

/// The most instructions of one call that are stepped, which take about a minute under emulation.
/// A call that spins must not hold a tool for ever.
pub const STEPS_MAX: usize = 20_000;

/// A machine that can be read: a live VM, or a core file.
pub trait Target: PhysicalMemory {
    /// The state of each vCPU. A live VM must be paused.
    fn cpus(&self) -> Result<Cpus, TargetError>;

    /// The same, for what works only on x86-64.
    fn registers(&self) -> Result<Vec<Registers>, TargetError> {
        match self.cpus()? {
            Cpus::X86_64(registers) => Ok(registers),
            Cpus::Arm64(_) => Err(TargetError::Failed("this works only with x86-64 guests".into())),
        }
    }
}

/// A vCPU that has reached a breakpoint. It waits before that instruction, while the others run on.
#[derive(Clone, Copy, Debug)]
pub struct Trap {
    /// Its number.
    pub cpu: usize,
    /// Its state.
    pub registers: Registers,
}

/// Where a single step has led.
#[derive(Clone, Copy, Debug)]
pub struct Step {
    /// The state after it.
    pub registers: Registers,
    /// Whether more than one instruction ran. An exception or an `iretq` clears the trap flag, and
    /// then the vCPU runs until the next breakpoint, or for a moment.
    pub overran: bool,
}

/// A live VM. All that is done through one `Control` is undone when it goes away, but for writes
/// and [`keep_paused`](Self::keep_paused).
pub trait Control: Target {
    /// Stops every vCPU, until [`resume`](Self::resume).
    fn pause(&self) -> Result<(), TargetError>;

    /// Undoes [`pause`](Self::pause). A vCPU that waits at a trap goes on waiting.
    fn resume(&self) -> Result<(), TargetError>;

    /// Sets or lifts the pause of `fclab pause`, which lasts beyond this `Control`.
    fn keep_paused(&self, paused: bool) -> Result<(), TargetError>;

    /// Writes to RAM, beneath any breakpoint.
    fn write(&self, address: PhysAddr, bytes: &[u8]) -> Result<(), TargetError>;

    /// Sets the general registers, RIP and RFLAGS of a vCPU that is stopped.
    fn set_registers(&self, cpu: usize, registers: &Registers) -> Result<(), TargetError>;

    /// Puts a breakpoint on the instruction at `address`. That must run only in ring 0,
    /// and its page must not be freed meanwhile. One `Control` at a time can have breakpoints.
    fn set_breakpoint(&self, address: PhysAddr) -> Result<(), TargetError>;

    /// Takes a breakpoint away. A trap that it has caused already is still reported.
    fn clear_breakpoint(&self, address: PhysAddr) -> Result<(), TargetError>;

    /// The next trap, if one comes in time.
    fn wait(&self, timeout: Duration) -> Result<Option<Trap>, TargetError>;

    /// Runs one instruction of a stopped vCPU, with interrupts held back. That is the real
    /// instruction, even beneath a breakpoint. The vCPU stays stopped as it was.
    fn step(&self, cpu: usize) -> Result<Step, TargetError>;

    /// Runs a stopped vCPU by itself. It stays stopped as it was.
    fn solo(&self, solo: Solo) -> Result<Recording, TargetError>;

    /// Takes a stopped vCPU from the guest, and puts it in ring 0 on the page tables at `root`, with
    /// interrupts off. A loan outlasts this `Control`: the guest then gets the vCPU back when that
    /// runs freely and uses an I/O port.
    fn lend(&self, cpu: usize, root: PhysAddr) -> Result<(), TargetError>;

    /// Undoes [`lend`](Self::lend).
    fn give_back(&self, cpu: usize) -> Result<(), TargetError>;

    /// Lets a vCPU go on from a trap, as soon as the VM is not paused. If it stands on a
    /// breakpoint, the real instruction runs at once and does not trap again.
    fn release(&self, cpu: usize) -> Result<(), TargetError>;

    /// Makes a stopped vCPU take `event` when it goes on. It must not stand on a breakpoint.
    fn interrupt(&self, cpu: usize, event: Interruption) -> Result<(), TargetError>;

    /// Empties the TLB of every vCPU, after a write to a page table.
    fn flush_tlbs(&self) -> Result<(), TargetError>;
}
