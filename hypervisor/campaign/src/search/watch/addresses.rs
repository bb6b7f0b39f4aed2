// SPDX-License-Identifier: MIT OR Apache-2.0

//! Tells an address in a function's memory from a number that only looks like one.
//!
//! Any negative `int` may look like an address in the kernel's image, and a process can pass what
//! it likes. So a kernel address counts only if a call has found it, before any call has stored it.

use std::collections::HashSet;

use fclab_checker::{Function, Trace};
use fclab_harness::RETURN_ADDRESS;
use fclab_probe::{Kernel, Role, VirtAddr};

use crate::search::scene::Layout;

const KEPT_MAX: usize = 1 << 16;

#[derive(Default)]
pub struct Addresses {
    kernels: HashSet<u64>,
    /// What a process has passed, or a call has computed.
    numbers: HashSet<u64>,
}

fn is_high(value: u64) -> bool {
    value >> 56 == 0xff && value.cast_signed() < -4095
}

impl Addresses {
    pub fn add_numbers(&mut self, values: impl IntoIterator<Item = u64>) {
        let room = KEPT_MAX - self.numbers.len();
        self.numbers.extend(values.into_iter().filter(|&it| is_high(it)).take(room));
    }

    /// Learns from one of the command's own calls.
    pub fn learn(&mut self, kernel: &Kernel, layout: &Layout, trace: &Trace) {
        let return_slot = trace.steps.first().map(Function::stack_pointer);
        for word in trace.steps.iter().flat_map(|step| &step.words) {
            match layout.role(word.virtual_address) {
                Some(Role::Shared) => self.add_numbers([word.before]),
                Some(role) if !role.is_per_cpu() || Some(word.virtual_address) == return_slot => {
                    self.find(kernel, layout, word.before);
                }
                _ => {}
            }
            let is_number =
                !self.kernels.contains(&word.after) && layout.role(word.after).is_none();
            self.add_numbers(Some(word.after).filter(|&it| it != word.before && is_number));
        }
    }

    /// `value` is in memory that the process cannot write, and no call that was seen has put it there.
    pub fn find(&mut self, kernel: &Kernel, layout: &Layout, value: u64) {
        let is_known = self.numbers.contains(&value) || self.kernels.contains(&value);
        if is_high(value)
            && !is_known
            && layout.role(value).is_none()
            && self.kernels.len() < KEPT_MAX
        {
            match kernel.translate(VirtAddr(value)) {
                Ok(_) => _ = self.kernels.insert(value),
                Err(_) => self.add_numbers([value]),
            }
        }
    }

    /// In a sandbox, [`RETURN_ADDRESS`] stands for the dispatcher's.
    pub fn is_kernels(&self, value: u64) -> bool {
        value == RETURN_ADDRESS || self.kernels.contains(&value)
    }

    pub fn is_address(&self, layout: &Layout, value: u64) -> bool {
        is_high(value)
            && (self.is_kernels(value)
                || layout.role(value).is_some() && !self.numbers.contains(&value))
    }
}
