// SPDX-License-Identifier: MIT OR Apache-2.0

//! A [`Connection`] as the probe sees it.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::atomic::Ordering;
use std::sync::mpsc::RecvTimeoutError;
use std::time::Duration;

use fclab_engine::ram_ranges;
use fclab_probe::solo::{Recording, Solo};
use fclab_probe::{
    Control, Cpus, Interruption, PhysAddr, PhysicalMemory, Registers, Step, Target, TargetError,
    Trap,
};
use fclab_vmm::{Chunk, DebugReply, DebugRequest, Extent, READ_MAX};

use super::Connection;
use super::cache::{CACHED_READ_MAX, LineCache, Prefetch};
use super::direct::DirectRam;
use super::out_of_turn;
use crate::control::protocol::{Answer, ToServer};

/// A long read goes in pieces of this size, of which those that are all zero cost nothing.
const PIECE: usize = 64 << 10;
/// After so many round trips, it pays to ask where the RAM is.
const FETCHES_BEFORE_DIRECT: u32 = 24;
const PAGE_BYTES: usize = 4096;

/// What this client holds, and so what it may remember.
#[derive(Default)]
pub struct ClientState {
    cache: LineCache,
    is_paused: bool,
    /// Whether the last change was a step.
    has_stepped: bool,
    trapped: BTreeSet<usize>,
    /// The round trips for memory since the last change.
    fetches: u32,
    direct: Option<DirectRam>,
}

impl Connection {
    /// How often the guest has left KVM for the VMM.
    pub fn exits(&self) -> Result<u64, TargetError> {
        match self.debug(DebugRequest::Exits)? {
            DebugReply::Exits(count) => Ok(count),
            _ => Err(out_of_turn()),
        }
    }

    /// Has QEMU listen for gdb at `socket`, for as long as this client stays.
    pub fn serve_gdb(&self, socket: &str) -> Result<(), TargetError> {
        self.ask(&ToServer::ServeGdb(socket.into())).map(drop)
    }

    fn debug(&self, request: DebugRequest) -> Result<DebugReply, TargetError> {
        if let Some(local) = &self.local {
            // After an error, the socket tells whether the VM is gone, and why.
            let explain = |reason| self.current_info().err().unwrap_or(TargetError::Failed(reason));
            return local(request).map_err(explain);
        }
        match self.ask(&ToServer::Debug(request))? {
            Answer::Debug(reply) => Ok(reply),
            _ => Err(out_of_turn()),
        }
    }

    /// For a request after which memory may be different.
    fn change(
        &self,
        request: DebugRequest,
        note: impl FnOnce(&mut ClientState),
    ) -> Result<DebugReply, TargetError> {
        let is_step = matches!(request, DebugRequest::Step(_));
        let reply = self.debug(request);
        let mut own = self.own.lock();
        (own.has_stepped, own.fetches, own.direct) = (is_step, 0, None);
        own.cache.clear();
        reply.inspect(|_| note(&mut own))
    }

    fn fetch(&self, ranges: Vec<(u64, usize)>) -> Result<Vec<Option<Vec<u8>>>, TargetError> {
        let DebugReply::Read(chunks) = self.debug(DebugRequest::Read(ranges.clone()))? else {
            return Err(out_of_turn());
        };
        let contents = |(chunk, (_, length))| match chunk {
            Chunk::Bytes(bytes) => Some(bytes.into_vec()),
            Chunk::Zeros => Some(vec![0; length]),
            Chunk::NoRam => None,
        };
        Ok(chunks.into_iter().zip(ranges).map(contents).collect())
    }

    /// `None` unless this client has paused the guest.
    fn direct<'a>(&self, own: &'a mut ClientState) -> Option<&'a DirectRam> {
        if own.is_paused && own.direct.is_none() {
            self.is_relocated.store(false, Ordering::Relaxed);
            own.direct = Some(match self.ask(&ToServer::Locate) {
                Ok(Answer::Locate(extents)) => {
                    DirectRam { extents, memory: self.descriptors.try_recv().ok().map(Into::into) }
                }
                // An error shows again in the reads that follow.
                _ => {
                    let extents = self.ram().into_iter().map(|range| Extent { range, at: None });
                    DirectRam { extents: extents.collect(), memory: None }
                }
            });
        }
        own.direct.as_ref()
    }

    fn read_through(&self, address: u64, buffer: &mut [u8]) -> Result<bool, TargetError> {
        let mut next = address;
        for batch in buffer.chunks_mut(READ_MAX) {
            let range = |piece: &[u8]| {
                let end = next.saturating_add(piece.len() as u64);
                (std::mem::replace(&mut next, end), piece.len())
            };
            let mut pieces = self.fetch(batch.chunks(PIECE).map(range).collect())?.into_iter();
            for place in batch.chunks_mut(PIECE) {
                match pieces.next().flatten() {
                    Some(bytes) if bytes.len() == place.len() => place.copy_from_slice(&bytes),
                    _ => return Ok(false),
                }
            }
        }
        Ok(true)
    }
}

impl PhysicalMemory for Connection {
    fn ram(&self) -> Vec<Range<u64>> {
        ram_ranges(self.info().arch, self.info().memory_bytes)
    }

    fn used(&self) -> Vec<Range<u64>> {
        self.direct(&mut self.own.lock()).map_or_else(|| self.ram(), DirectRam::used)
    }

    fn read(&self, address: PhysAddr, buffer: &mut [u8]) -> Result<(), TargetError> {
        let mut own = self.own.lock();
        if let Some(bytes) = own.cache.in_page(address.0, buffer.len()) {
            buffer.copy_from_slice(bytes);
            return Ok(());
        }
        let end = address.0.saturating_add(buffer.len() as u64);
        if (own.direct.is_some() || own.fetches >= FETCHES_BEFORE_DIRECT)
            && self.ram().iter().any(|ram| ram.start <= address.0 && end <= ram.end)
            && self.direct(&mut own).and_then(|ram| ram.read(address.0, buffer)).is_some()
        {
            if !self.is_relocated.swap(false, Ordering::Relaxed) {
                return Ok(());
            }
            (own.direct, own.fetches) = (None, 0);
        }
        let is_browsing = own.is_paused && !own.has_stepped || own.trapped.is_empty();
        let prefetch = if is_browsing { Prefetch::Page } else { Prefetch::Recent };
        let is_still = own.is_paused || !own.trapped.is_empty();
        let ClientState { cache, fetches, .. } = &mut *own;
        let mut count = || *fetches = fetches.saturating_add(1);
        let is_ram = if is_still && buffer.len() <= CACHED_READ_MAX {
            cache.read(address.0, buffer, prefetch, |ranges| {
                count();
                self.fetch(ranges)
            })?
        } else {
            count();
            self.read_through(address.0, buffer)?
        };
        if is_ram { Ok(()) } else { Err(TargetError::NoRam(address)) }
    }

    /// An error shows again in the reads that follow.
    fn prefetch(&self, pages: &[PhysAddr]) {
        let mut own = self.own.lock();
        let pages = if own.is_paused || !own.trapped.is_empty() { pages } else { &[] };
        for batch in pages.chunks(READ_MAX / PAGE_BYTES) {
            let fetched = self.fetch(batch.iter().map(|page| (page.0, PAGE_BYTES)).collect());
            for (page, bytes) in batch.iter().zip(fetched.unwrap_or_default()) {
                bytes.into_iter().for_each(|bytes| own.cache.add_page(page.0, bytes));
            }
        }
    }
}

impl Target for Connection {
    fn cpus(&self) -> Result<Cpus, TargetError> {
        match self.debug(DebugRequest::States)? {
            DebugReply::States(states) => Ok(states),
            _ => Err(out_of_turn()),
        }
    }
}

impl Control for Connection {
    fn pause(&self) -> Result<(), TargetError> {
        self.change(DebugRequest::Pause, |own| own.is_paused = true).map(drop)
    }

    fn resume(&self) -> Result<(), TargetError> {
        self.change(DebugRequest::Resume, |own| own.is_paused = false).map(drop)
    }

    fn keep_paused(&self, paused: bool) -> Result<(), TargetError> {
        self.ask(&ToServer::KeepPaused(paused)).map(drop)
    }

    fn write(&self, address: PhysAddr, bytes: &[u8]) -> Result<(), TargetError> {
        self.change(DebugRequest::Write(address.0, bytes.to_vec().into()), |_| {}).map(drop)
    }

    fn set_registers(&self, cpu: usize, registers: &Registers) -> Result<(), TargetError> {
        self.debug(DebugRequest::SetState(cpu, Box::new(*registers))).map(drop)
    }

    fn set_breakpoint(&self, address: PhysAddr) -> Result<(), TargetError> {
        self.own.lock().direct = None;
        self.debug(DebugRequest::SetBreakpoint(address.0)).map(drop)
    }

    fn clear_breakpoint(&self, address: PhysAddr) -> Result<(), TargetError> {
        self.debug(DebugRequest::ClearBreakpoint(address.0)).map(drop)
    }

    fn wait(&self, timeout: Duration) -> Result<Option<Trap>, TargetError> {
        match self.traps.recv_timeout(timeout) {
            Ok((cpu, state)) => {
                let mut own = self.own.lock();
                own.cache.clear();
                own.trapped.insert(cpu);
                Ok(Some(Trap { cpu, registers: *state }))
            }
            Err(RecvTimeoutError::Timeout) => Ok(None),
            Err(RecvTimeoutError::Disconnected) => Err(self.gone()),
        }
    }

    fn step(&self, cpu: usize) -> Result<Step, TargetError> {
        match self.change(DebugRequest::Step(cpu), |_| {})? {
            DebugReply::Step { state, overran } => Ok(Step { registers: *state, overran }),
            _ => Err(out_of_turn()),
        }
    }

    fn solo(&self, solo: Solo) -> Result<Recording, TargetError> {
        match self.change(DebugRequest::Solo(solo.into()), |_| {})? {
            DebugReply::Solo(recording) => Ok(*recording),
            _ => Err(out_of_turn()),
        }
    }

    fn lend(&self, cpu: usize, root: PhysAddr) -> Result<(), TargetError> {
        self.debug(DebugRequest::Lend(cpu, root.0)).map(drop)
    }

    fn give_back(&self, cpu: usize) -> Result<(), TargetError> {
        self.debug(DebugRequest::GiveBack(cpu)).map(drop)
    }

    fn release(&self, cpu: usize) -> Result<(), TargetError> {
        self.change(DebugRequest::Release(cpu), |own| own.trapped.retain(|&it| it != cpu)).map(drop)
    }

    fn interrupt(&self, cpu: usize, event: Interruption) -> Result<(), TargetError> {
        let request = match event {
            Interruption::Nmi => DebugRequest::Nmi(cpu),
            Interruption::Exception { vector, error_code, address } => {
                DebugRequest::Exception { cpu, vector, error_code, address: address.map(|it| it.0) }
            }
        };
        self.debug(request).map(drop)
    }

    fn flush_tlbs(&self) -> Result<(), TargetError> {
        self.debug(DebugRequest::FlushTlbs).map(drop)
    }
}
