// SPDX-License-Identifier: MIT OR Apache-2.0

//! The lines from devices to the interrupt controller.

use std::sync::Arc;

use crate::memory::Vm;

/// A wire that a device drives.
pub trait Line: Send {
    fn set(&self, asserted: bool);
}

/// A pin of the interrupt controller.
#[derive(Clone)]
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
