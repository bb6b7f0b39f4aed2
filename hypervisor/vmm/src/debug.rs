// SPDX-License-Identifier: MIT OR Apache-2.0

//! Looks into a machine and steers it. Requests are plain data, so another process can send them.

use std::ops::Range;
use std::sync::atomic::Ordering;
use std::time::Duration;

use fclab_arch::Cpus;
use fclab_arch::solo::{Recording, Solo};
use kvm_bindings::KVM_MP_STATE_HALTED;
use kvm_ioctls::VcpuFd;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::cpu::thread::VcpuThreads;
use crate::snapshot::Checkpoint;
use crate::{DebugError, Extent, KvmError, Locate, Registers, SnapshotError, arch};

/// The most bytes in one [`DebugRequest::Read`].
pub const READ_MAX: usize = 2 << 20;

/// Something to do to a machine. Addresses are guest-physical.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum DebugRequest {
    /// Stops every vCPU, until a matching [`Resume`](Self::Resume).
    Pause,
    /// Undoes one [`Pause`](Self::Pause).
    Resume,
    /// Reads each (address, length), as if there were no breakpoints.
    Read(Vec<(u64, usize)>),
    /// Writes at an address, beneath any breakpoint.
    Write(u64, ByteBuf),
    /// Gives the state of every vCPU, all of which must be stopped.
    States,
    /// Sets the general registers, RIP and RFLAGS of a stopped vCPU.
    SetState(usize, Box<Registers>),
    /// Puts a breakpoint on an instruction that runs only in ring 0.
    SetBreakpoint(u64),
    /// Takes one away.
    ClearBreakpoint(u64),
    /// Runs one instruction of a stopped vCPU, even beneath a breakpoint.
    Step(usize),
    /// Lets a vCPU go on from [`Event::Trapped`](crate::Event::Trapped), past any breakpoint.
    Release(usize),
    /// Clears every breakpoint, and releases every vCPU.
    Detach,
    /// Counts the exits that KVM has passed to the VMM.
    Exits,
    /// Makes a stopped vCPU take an NMI before its next instruction, unless it blocks them.
    Nmi(usize),
    /// Makes a stopped vCPU take an exception in place of its next instruction.
    Exception {
        /// The vCPU.
        cpu: usize,
        /// Below 32, and not that of the NMI.
        vector: u8,
        /// For the vectors that have one.
        error_code: Option<u32>,
        /// A new value for CR2.
        address: Option<u64>,
    },
    /// Empties the TLB of every vCPU.
    FlushTlbs,
    /// Stops the machine for a moment, to see what each vCPU is doing.
    Sample,
    /// Sends the events that devices have held back, before the answer.
    FlushEvents,
    /// Gives all of a paused machine but its memory. Its disks must have all their answers.
    Save,
    /// Keeps all of such a machine, in place of an earlier checkpoint.
    Checkpoint,
    /// Takes such a machine back to its checkpoint, even after it has stopped. It stays paused.
    Reset,
    /// Runs a stopped vCPU by itself. It stays stopped as it was.
    Solo(Box<Solo>),
    /// Takes a stopped vCPU from the guest, and puts it in ring 0 on the page tables at an address,
    /// with interrupts off. If it is let go like that, the guest gets it back at its first port I/O.
    Lend(usize, u64),
    /// Gives the guest a stopped vCPU back.
    GiveBack(usize),
    /// Says where the RAM of a paused machine is, so that it can be read without the VMM.
    Locate(Locate),
}

/// What a vCPU was doing at one moment.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Sample {
    /// Its registers.
    pub state: Registers,
    /// Whether it waits in `hlt`.
    pub is_halted: bool,
    /// The CPU time that its thread has used.
    pub cpu_time: Duration,
}

/// A piece of guest memory.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Chunk {
    /// Its contents.
    Bytes(ByteBuf),
    /// It is all zero.
    Zeros,
    /// Not all of it is RAM.
    NoRam,
}

impl Chunk {
    /// Packs `bytes`, as [`Self::Zeros`] if it can.
    pub fn of(bytes: Vec<u8>) -> Self {
        // In words and without a branch, since the VMM may itself be emulated.
        let (words, rest) = bytes.as_chunks();
        let bits = words.iter().fold(0, |bits, word| bits | u64::from_ne_bytes(*word));
        if bits == 0 && rest.iter().all(|&byte| byte == 0) {
            Self::Zeros
        } else {
            Self::Bytes(bytes.into())
        }
    }
}

/// The answer to the [`DebugRequest`] of the same name.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the requests say it")]
pub enum DebugReply {
    /// For the requests that give nothing.
    Done,
    Read(Vec<Chunk>),
    States(Cpus),
    Step {
        state: Box<Registers>,
        /// The CPU lost the trap flag, and ran on to a breakpoint or for a moment.
        overran: bool,
    },
    Exits(u64),
    Sample(Vec<Sample>),
    Save {
        /// For [`Payload::Saved`](crate::Payload::Saved).
        state: ByteBuf,
        /// Sorted ranges, outside which RAM is all zero.
        used: Vec<Range<u64>>,
    },
    /// The number of pages that had changed.
    Reset(u64),
    Solo(Box<Recording>),
    /// Sorted, and outside them RAM is all zero.
    Locate(Vec<Extent>),
}

impl VcpuThreads {
    pub fn debug(
        &self,
        request: DebugRequest,
        checkpoint: &mut Option<Checkpoint>,
    ) -> Result<DebugReply, DebugError> {
        let (shared, breakpoints) = (&self.shared, &self.shared.breakpoints);
        let release = |cpu: usize| shared.run_control.update(|it| it.vcpus[cpu].is_trapped = false);
        match request {
            DebugRequest::Pause => {
                self.pause();
                // Keeps Linux from taking the gap for a lock-up. It fails until kvmclock is set up.
                for vcpu in &shared.vcpus {
                    let _ = vcpu.lock().kvmclock_ctrl();
                }
            }
            DebugRequest::Resume => self.resume(),
            DebugRequest::Read(ranges) => return self.read(&ranges).map(DebugReply::Read),
            DebugRequest::Write(address, bytes) => breakpoints.write(address, &bytes)?,
            DebugRequest::States => {
                let states =
                    (0..shared.vcpus.len()).map(|cpu| Ok(arch::read_state(&*self.stopped(cpu)?)?));
                return states.collect::<Result<_, _>>().map(Cpus::X86_64).map(DebugReply::States);
            }
            DebugRequest::SetState(cpu, new) => {
                arch::write_state(&*self.stopped(cpu)?, &new)?;
                shared.run_control.note_step(cpu, new.pc().0);
            }
            DebugRequest::SetBreakpoint(at) => self.while_paused(|| breakpoints.set(at))?,
            DebugRequest::ClearBreakpoint(at) => self.while_paused(|| breakpoints.clear(at)),
            DebugRequest::Step(cpu) => {
                let overran = self.step(cpu)?;
                let state = Box::new(arch::read_state(&*self.stopped(cpu)?)?);
                return Ok(DebugReply::Step { state, overran });
            }
            DebugRequest::Release(cpu) => {
                self.pass_breakpoint(cpu)?;
                release(cpu);
            }
            DebugRequest::Detach => self.while_paused(|| {
                breakpoints.clear_all();
                (0..shared.vcpus.len()).for_each(release);
            }),
            DebugRequest::Exits => {
                return Ok(DebugReply::Exits(shared.exits.load(Ordering::Relaxed)));
            }
            DebugRequest::Nmi(cpu) => arch::inject_nmi(&*self.stopped(cpu)?)?,
            DebugRequest::Exception { cpu, vector, error_code, address } => {
                arch::inject_exception(&*self.stopped(cpu)?, vector, error_code, address)?;
            }
            DebugRequest::FlushTlbs => {
                self.on_each_stopped(|_, fd| arch::flush_tlb(fd))?;
            }
            DebugRequest::Sample => {
                let samples = self.on_each_stopped(|cpu, fd| self.sample(cpu, fd))?;
                return Ok(DebugReply::Sample(samples));
            }
            DebugRequest::FlushEvents => shared.board.flush(),
            DebugRequest::Save => {
                let state = postcard::to_stdvec(&self.save()?).map_err(SnapshotError::from)?;
                return Ok(DebugReply::Save { state: state.into(), used: shared.vm.used_ram() });
            }
            DebugRequest::Checkpoint => self.checkpoint(checkpoint)?,
            DebugRequest::Reset => {
                let checkpoint = checkpoint.as_mut().ok_or(SnapshotError::NoCheckpoint)?;
                return self.reset(checkpoint).map(DebugReply::Reset);
            }
            DebugRequest::Solo(solo) => return Ok(DebugReply::Solo(self.solo(*solo)?.into())),
            DebugRequest::Lend(cpu, root) => self.lend(cpu, root)?,
            DebugRequest::GiveBack(cpu) => self.give_back(cpu)?,
            DebugRequest::Locate(how) => {
                let mut extents = shared.vm.locate(how);
                // Only the VMM knows what lies beneath a breakpoint.
                if !breakpoints.is_empty() {
                    extents.iter_mut().for_each(|extent| extent.at = None);
                }
                return Ok(DebugReply::Locate(extents));
            }
        }
        Ok(DebugReply::Done)
    }

    fn sample(&self, cpu: usize, fd: &VcpuFd) -> Result<Sample, KvmError> {
        let mode = fd.get_mp_state().map_err(KvmError::of("KVM_GET_MP_STATE"))?.mp_state;
        Ok(Sample {
            state: arch::read_state(fd)?,
            is_halted: mode == KVM_MP_STATE_HALTED,
            cpu_time: self.cpu_time(cpu),
        })
    }

    fn on_each_stopped<T>(
        &self,
        work: impl Fn(usize, &VcpuFd) -> Result<T, KvmError>,
    ) -> Result<Vec<T>, DebugError> {
        let cpus = 0..self.shared.vcpus.len();
        self.while_paused(|| cpus.map(|cpu| Ok(work(cpu, &*self.stopped(cpu)?)?)).collect())
    }

    fn read(&self, ranges: &[(u64, usize)]) -> Result<Vec<Chunk>, DebugError> {
        if ranges.iter().fold(0, |sum: usize, &(_, length)| sum.saturating_add(length)) > READ_MAX {
            return Err(DebugError::TooLong(READ_MAX));
        }
        let read = |&(address, length): &(u64, usize)| {
            let mut bytes = vec![0; length];
            let found = self.shared.breakpoints.read(address, &mut bytes);
            found.map_or(Chunk::NoRam, |()| Chunk::of(bytes))
        };
        Ok(ranges.iter().map(read).collect())
    }
}
