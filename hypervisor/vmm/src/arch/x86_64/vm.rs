// SPDX-License-Identifier: MIT OR Apache-2.0

//! The parts of the board that live in the host kernel.

use kvm_bindings::{
    KVM_IRQ_ROUTING_IRQCHIP, KVM_IRQCHIP_IOAPIC, KvmIrqRouting, kvm_irq_routing_entry,
    kvm_irq_routing_irqchip,
};
use kvm_ioctls::VmFd;

use super::layout::{IO_APIC_PINS, KVM_TSS};
use super::mwait;
use crate::{CpuError, CpuFeatures, KvmError};

/// Places the TSS, and creates the local APICs and the I/O APIC. Must come before the first vCPU.
pub fn configure_vm(vm: &VmFd, features: &CpuFeatures) -> Result<(), CpuError> {
    if features.has_mwait() {
        mwait::turn_exits_off(vm)?;
    }
    vm.set_tss_address(KVM_TSS).map_err(KvmError::of("KVM_SET_TSS_ADDR"))?;
    vm.create_irq_chip().map_err(KvmError::of("KVM_CREATE_IRQCHIP"))?;
    // KVM also wires the first 16 lines to a PIC. A guest never programs one on this board, and an
    // unprogrammed PIC delivers its lines as the CPU's exception vectors.
    let routes: Vec<_> = (0..IO_APIC_PINS)
        .map(|pin| {
            let mut route = kvm_irq_routing_entry {
                gsi: pin,
                type_: KVM_IRQ_ROUTING_IRQCHIP,
                ..Default::default()
            };
            route.u.irqchip = kvm_irq_routing_irqchip { irqchip: KVM_IRQCHIP_IOAPIC, pin };
            route
        })
        .collect();
    let routes = KvmIrqRouting::from_entries(&routes)?;
    Ok(vm.set_gsi_routing(&routes).map_err(KvmError::of("KVM_SET_GSI_ROUTING"))?)
}
