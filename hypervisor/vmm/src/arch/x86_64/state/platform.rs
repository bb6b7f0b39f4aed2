// SPDX-License-Identifier: MIT OR Apache-2.0

//! What all vCPUs share: the clocks and the interrupt controllers.

use kvm_bindings::{
    KVM_IRQCHIP_IOAPIC, KVM_IRQCHIP_PIC_MASTER, KVM_IRQCHIP_PIC_SLAVE, kvm_clock_data, kvm_irqchip,
};
use kvm_ioctls::{VcpuFd, VmFd};
use serde::{Deserialize, Serialize};

use super::msrs::{self, TSC};
use crate::{KvmError, SnapshotError};

const CONTROLLERS: [u32; 3] = [KVM_IRQCHIP_PIC_MASTER, KVM_IRQCHIP_PIC_SLAVE, KVM_IRQCHIP_IOAPIC];
/// Minutes, at any frequency.
const FAR: u64 = 1 << 40;

#[derive(Serialize, Deserialize)]
pub struct Platform {
    /// It is 0 if the host's TSC is unstable.
    tsc_khz: u32,
    pub(super) tsc: u64,
    kvmclock_ns: u64,
    controllers: Vec<kvm_irqchip>,
}

impl Platform {
    pub fn save(vm: &VmFd, first: &VcpuFd) -> Result<Self, KvmError> {
        let controller = |chip_id| {
            let mut chip = kvm_irqchip { chip_id, ..Default::default() };
            vm.get_irqchip(&mut chip).map(|()| chip).map_err(KvmError::of("KVM_GET_IRQCHIP"))
        };
        Ok(Self {
            tsc_khz: first.get_tsc_khz().unwrap_or(0),
            tsc: msrs::get(first, &[TSC])?.first().map_or(0, |&(_, value)| value),
            kvmclock_ns: vm.get_clock().map_err(KvmError::of("KVM_GET_CLOCK"))?.clock,
            controllers: CONTROLLERS.into_iter().map(controller).collect::<Result<_, _>>()?,
        })
    }

    /// Both go on from where they were, so the guest sees no time pass.
    pub fn restore_clocks<'a>(
        &self,
        vm: &VmFd,
        fds: impl Iterator<Item = &'a VcpuFd>,
    ) -> Result<(), SnapshotError> {
        for (cpu, fd) in fds.enumerate() {
            if self.tsc_khz != 0 && fd.get_tsc_khz() != Ok(self.tsc_khz) {
                let lacking = format!("a TSC of {} kHz", self.tsc_khz);
                fd.set_tsc_khz(self.tsc_khz).map_err(|_| SnapshotError::OtherCpu(lacking))?;
            }
            // `kvm_synchronize_tsc()` takes a value within a second of the last one for a wish to
            // keep the offset. That puts the other vCPUs in step, but would not turn the first back.
            if cpu == 0 {
                msrs::set(fd, &[(TSC, self.tsc.wrapping_add(FAR)), (TSC, self.tsc)])?;
                let clock = kvm_clock_data { clock: self.kvmclock_ns, ..Default::default() };
                vm.set_clock(&clock).map_err(KvmError::of("KVM_SET_CLOCK"))?;
            } else {
                msrs::set(fd, &[(TSC, self.tsc)])?;
            }
        }
        Ok(())
    }

    /// After the local APICs, to which the I/O APIC sends what is pending.
    pub fn restore_controllers(&self, vm: &VmFd) -> Result<(), KvmError> {
        let set = |chip| vm.set_irqchip(chip).map_err(KvmError::of("KVM_SET_IRQCHIP"));
        self.controllers.iter().try_for_each(set)
    }
}
