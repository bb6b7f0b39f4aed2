// SPDX-License-Identifier: MIT OR Apache-2.0

//! The interrupt controllers, which live in the host kernel, and the lines into them.

use std::sync::Arc;

use kvm_bindings::{
    KVM_IRQ_ROUTING_IRQCHIP, KVM_IRQCHIP_IOAPIC, KvmIrqRouting, kvm_irq_routing_entry,
    kvm_irq_routing_irqchip,
};

use crate::layout::IO_APIC_PINS;
use crate::memory::Vm;
use crate::{CpuError, KvmError};

/// Creates the local APICs and the I/O APIC. Must come before the first vCPU.
pub fn create_controllers(vm: &Vm) -> Result<(), CpuError> {
    vm.fd.create_irq_chip().map_err(KvmError::of("KVM_CREATE_IRQCHIP"))?;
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
    Ok(vm.fd.set_gsi_routing(&routes).map_err(KvmError::of("KVM_SET_GSI_ROUTING"))?)
}

/// A wire that a device drives.
pub trait Line: Send {
    fn set(&self, asserted: bool);
}

/// A pin of the I/O APIC.
pub struct IrqLine {
    vm: Arc<Vm>,
    pin: u32,
}

impl IrqLine {
    pub fn new(vm: &Arc<Vm>, pin: u32) -> Self {
        Self { vm: Arc::clone(vm), pin }
    }
}

impl Line for IrqLine {
    fn set(&self, asserted: bool) {
        // This fails only for a VM without interrupt controllers, or one that KVM has given up on.
        // The next `KVM_RUN` reports the latter.
        let _ = self.vm.fd.set_irq_line(self.pin, asserted);
    }
}
