// SPDX-License-Identifier: MIT OR Apache-2.0

//! The evidence that a vCPU is stuck in a fastcall.

use std::fmt;

use crate::arch::instruction;
use crate::{Activity, Kernel, Result, cpu_statuses};

/// A vCPU in a fastcall or in the dispatcher. It displays as one line, which quotes the guest.
#[derive(Clone, Debug)]
pub struct Stall(String);

impl Stall {
    /// `None` if `cpu` is elsewhere, or if the kernel has panicked, which may be why the call cannot
    /// end. The VM must be paused.
    pub fn of(kernel: &Kernel, cpu: usize) -> Result<Option<Self>> {
        if kernel.panicked_cpu().is_some() {
            return Ok(None);
        }
        let dispatcher = kernel.dispatcher()?;
        let mut cpus = cpu_statuses(kernel)?.into_iter().zip(kernel.target().registers()?);
        let Some((status, registers)) = cpus.nth(cpu) else { return Ok(None) };
        let Activity::At(frame, _) = status.activity else { return Ok(None) };
        let place = match status.fastcall {
            Some(fastcall) => format!("fastcall {}", fastcall.full_name()),
            None if dispatcher.contains(&registers.pc()) => "the fastcall dispatcher".into(),
            None => return Ok(None),
        };
        let instruction = instruction::format(&kernel.decode(&registers), |_| None);
        Ok(Some(Self(format!("vCPU {cpu} is stuck in {place} at {frame}, `{instruction}`"))))
    }
}

impl fmt::Display for Stall {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}
