// SPDX-License-Identifier: MIT OR Apache-2.0

//! Breakpoints, and guest memory as it would be without them.
//!
//! A breakpoint is `out dx, eax`. Under QEMU's emulated SVM, neither INT3 nor a debug register
//! causes an exit, but port I/O does, as it does everywhere. This form is one byte long, so it fits
//! over any instruction. Whatever port DX happens to name, the access reaches the VMM: KVM's own
//! devices are two ports wide, and take only what lies wholly inside them. It also leaves the
//! guest's own INT3 and debug registers alone.
//!
//! With IBT, an indirect branch or an exception must land on an intact `endbr64`. So a breakpoint on
//! one patches the next instruction, and a vCPU that gets there is moved back. That is exact, since
//! `endbr64` changes no register. But a jump straight to the next instruction counts as a hit too.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use kvm_bindings::{
    KVM_CAP_DISABLE_QUIRKS, KVM_X86_QUIRK_OUT_7E_INC_RIP, kvm_enable_cap, kvm_regs,
};
use kvm_ioctls::{VcpuFd, VmFd};
use parking_lot::Mutex;
use vm_memory::{Bytes, GuestAddress, GuestMemoryBackend};

use super::layout::PAGE_SIZE;
use super::registers::translate;
use crate::DebugError;
use crate::ram::Ram;

const OUT_DX_EAX: u8 = 0xef;
const ENDBR64: [u8; 4] = [0xf3, 0x0f, 0x1e, 0xfa];
const ENDBR64_SIZE: u64 = ENDBR64.len() as u64;

pub struct Breakpoints {
    ram: Ram,
    patches: Mutex<BTreeMap<u64, Patch>>,
}

/// A byte of the guest that is replaced.
struct Patch {
    original: u8,
    /// The breakpoints that it serves: one at its own address, one on an `endbr64` before it, or both.
    owners: BTreeSet<u64>,
}

impl Breakpoints {
    /// The size of the port write by which a breakpoint exits. No device takes such a write.
    pub const IO_SIZE: usize = 4;

    pub fn new(vm: &VmFd, ram: Ram) -> Self {
        // KVM exits with RIP still at an `out`, except for port 0x7e. Before Linux 5.2 that cannot
        // be turned off, and a breakpoint with DX = 0x7e is missed.
        let mut quirk = kvm_enable_cap { cap: KVM_CAP_DISABLE_QUIRKS, ..Default::default() };
        quirk.args[0] = KVM_X86_QUIRK_OUT_7E_INC_RIP.into();
        let _ = vm.enable_cap(&quirk);
        Self { ram, patches: Mutex::default() }
    }

    pub fn set(&self, address: u64) -> Result<(), DebugError> {
        let mut code = [0; ENDBR64.len()];
        // No function starts so close to the end of its page that the next instruction is in another.
        let is_endbr = address % PAGE_SIZE + ENDBR64_SIZE < PAGE_SIZE
            && self.read(address, &mut code).is_ok()
            && code == ENDBR64;
        let (place, mut original) = (if is_endbr { address + ENDBR64_SIZE } else { address }, [0]);
        self.read(place, &mut original)?;
        let mut patches = self.patches.lock();
        let mut owners = patches.remove(&place).map(|it| it.owners).unwrap_or_default();
        owners.insert(address);
        patches.insert(place, Patch { original: original[0], owners });
        self.store(place, &[OUT_DX_EAX])
    }

    pub fn clear(&self, address: u64) {
        let mut patches = self.patches.lock();
        for place in places(address) {
            let Some(patch) = patches.get_mut(&place) else { continue };
            if patch.owners.remove(&address) && patch.owners.is_empty() {
                self.restore(place, patch);
                patches.remove(&place);
            }
        }
    }

    pub fn clear_all(&self) {
        let patches = std::mem::take(&mut *self.patches.lock());
        patches.iter().for_each(|(&place, patch)| self.restore(place, patch));
    }

    pub fn is_empty(&self) -> bool {
        self.patches.lock().is_empty()
    }

    fn restore(&self, place: u64, patch: &Patch) {
        // The guest may have patched its own code there since.
        if self.is_in_place(place) {
            let _ = self.store(place, &[patch.original]);
        }
    }

    /// Whether a breakpoint is set on the instruction at `address`.
    pub fn is_at(&self, address: u64) -> bool {
        places(address).any(|place| self.owners(place).contains(&address))
    }

    /// The breakpoints for which the byte at `place` is replaced.
    pub fn owners(&self, place: u64) -> BTreeSet<u64> {
        let patches = self.patches.lock();
        let patch = patches.get(&place).filter(|_| self.is_in_place(place));
        patch.map(|it| it.owners.clone()).unwrap_or_default()
    }

    fn is_in_place(&self, place: u64) -> bool {
        self.ram.read_obj(GuestAddress(place)).is_ok_and(|byte: u8| byte == OUT_DX_EAX)
    }

    /// The registers that a vCPU has at the breakpoint whose patch it has just run into. A vCPU that
    /// has been `stepped_to` the patch has seen an `endbr64` before it already.
    pub fn hit(&self, fd: &VcpuFd, stepped_to: Option<u64>) -> Option<kvm_regs> {
        let regs = fd.get_regs().ok()?;
        let place = translate(fd, regs.rip)?;
        let back = place - self.owners(place).first()?;
        let rip = if stepped_to == Some(regs.rip) { regs.rip } else { regs.rip.wrapping_sub(back) };
        Some(kvm_regs { rip, ..regs })
    }

    pub fn read(&self, address: u64, bytes: &mut [u8]) -> Result<(), DebugError> {
        let range = self.range(address, bytes.len())?;
        self.ram.read_slice(bytes, GuestAddress(address)).or(Err(DebugError::NoRam(address)))?;
        for (&at, &Patch { original, .. }) in self.patches.lock().range(range) {
            let byte = usize::try_from(at - address).ok().and_then(|offset| bytes.get_mut(offset));
            byte.filter(|byte| **byte == OUT_DX_EAX).into_iter().for_each(|byte| *byte = original);
        }
        Ok(())
    }

    pub fn write(&self, address: u64, bytes: &[u8]) -> Result<(), DebugError> {
        let range = self.range(address, bytes.len())?;
        let mut bytes = bytes.to_vec();
        for (&at, Patch { original, .. }) in self.patches.lock().range_mut(range) {
            if let Some(byte) = usize::try_from(at - address).ok().and_then(|at| bytes.get_mut(at))
            {
                *original = std::mem::replace(byte, OUT_DX_EAX);
            }
        }
        self.store(address, &bytes)
    }

    fn range(&self, address: u64, length: usize) -> Result<Range<u64>, DebugError> {
        let end = address.checked_add(length as u64);
        let end = end.filter(|_| self.ram.check_range(GuestAddress(address), length));
        Ok(address..end.ok_or(DebugError::NoRam(address))?)
    }

    fn store(&self, address: u64, bytes: &[u8]) -> Result<(), DebugError> {
        self.ram.write_slice(bytes, GuestAddress(address)).map_err(|_| DebugError::NoRam(address))
    }
}

/// Where the patch of a breakpoint can be.
fn places(address: u64) -> impl Iterator<Item = u64> {
    [address, address.wrapping_add(ENDBR64_SIZE)].into_iter()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `endbr64; nop; ret`
    const CODE: [u8; 6] = [0xf3, 0x0f, 0x1e, 0xfa, 0x90, 0xc3];

    #[test]
    fn an_endbr64_stays_whole_and_can_share_its_patch() {
        let ram = Ram::from_ranges(&[(GuestAddress(0), 0x1000)]).unwrap();
        ram.write_slice(&CODE, GuestAddress(0x10)).unwrap();
        let breakpoints = Breakpoints { ram: ram.clone(), patches: Mutex::default() };
        let in_guest = || ram.read_obj::<[u8; 6]>(GuestAddress(0x10)).unwrap();
        let patched = [0xf3, 0x0f, 0x1e, 0xfa, OUT_DX_EAX, 0xc3];
        for [first, last] in [[0x10, 0x14], [0x14, 0x10]] {
            [0x10, 0x14, 0x10].into_iter().for_each(|address| breakpoints.set(address).unwrap());
            let mut seen = [0; 6];
            breakpoints.read(0x10, &mut seen).unwrap();
            assert_eq!([in_guest(), seen], [patched, CODE]);

            breakpoints.clear(first);
            assert_eq!(
                (in_guest(), [first, last].map(|it| breakpoints.is_at(it))),
                (patched, [false, true])
            );
            breakpoints.clear(last);
            assert_eq!(in_guest(), CODE);
        }
    }
}
