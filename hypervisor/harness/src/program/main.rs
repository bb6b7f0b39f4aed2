// SPDX-License-Identifier: MIT OR Apache-2.0

//! The harness's program. The host loads it, and starts it anew for each [`Command`].

#![no_std]
#![no_main]

mod cpu;
mod fuzz;
mod run;

use fclab_harness::{Command, FUEL_MAX, Input, Op, WORKSPACE, Workspace};

use crate::run::{Outcome, Runner};

extern "sysv64" fn main(command: Command) -> u64 {
    // SAFETY: the host has mapped zeroed memory there, in which it writes only plain numbers, and
    // only while the harness is stopped. This is the one reference to it.
    let workspace = unsafe { &mut *(WORKSPACE as *mut Workspace) };
    match command {
        Command::Enter => workspace.out_of_fuel = cpu::catch_exceptions(),
        Command::Fuzz => fuzz::batch(workspace),
        Command::Prepare => {
            let mut input = Input::new(Op::default());
            workspace.plan.candidates.first().inspect(|it| input.assign(&it.input));
            let outcome = Runner::new(workspace).run(&input, FUEL_MAX, false);
            return matches!(outcome, Outcome::Returned(_)).into();
        }
    }
    0
}

/// The host sees an exception outside any call.
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // SAFETY: the exception's handler never returns here.
    unsafe { core::arch::asm!("ud2", options(noreturn)) }
}
