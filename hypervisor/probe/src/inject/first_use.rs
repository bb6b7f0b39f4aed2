// SPDX-License-Identifier: MIT OR Apache-2.0

//! Finds the last moment of a run before any fault of a campaign or a sweep can be due.

use super::session::Session;
use crate::fastcall::layout::REGISTER_FUNCTION;
use crate::{Control, Kernel, Result, VirtAddr};

/// Waits for a registration or a call. Its breakpoints go with its [`Control`].
pub struct FirstUse<'a> {
    session: Session<'a>,
    registration: VirtAddr,
}

impl<'a> FirstUse<'a> {
    /// Sets the breakpoints. The calls of the `excluded` processes do not count.
    pub fn arm(
        kernel: &'a Kernel<'a>,
        control: &'a dyn Control,
        excluded: &'a [u32],
    ) -> Result<Self> {
        let (mut session, registration) =
            (Session::new(kernel, control, excluded)?, kernel.symbol(REGISTER_FUNCTION)?);
        session.catch_calls().and_then(|()| session.set(registration))?;
        Ok(Self { session, registration })
    }

    /// Leaves a vCPU waiting before it, or says false if `is_over` comes first.
    pub fn wait(mut self, is_over: &dyn Fn() -> bool) -> Result<bool> {
        while let Some(trap) = self.session.next_trap(is_over)? {
            if trap.registers.pc() == self.registration || self.session.call_at(trap)?.is_some() {
                return Ok(true);
            }
            self.session.release(trap.cpu)?;
        }
        Ok(false)
    }
}
