// SPDX-License-Identifier: MIT OR Apache-2.0

//! Notices an unfinished line in the stdout of a Rust virtine that has no grants.
//!
//! A flush in the virtine would find it too, but would dirty a page in every call. So the snapshot
//! has a canary where the buffer's next byte goes, and the host looks whether the canary is still there.

use std::io::{self, Write};

use crate::call::Frame;
use crate::machine::{Memory, Vm};
use crate::{Error, Grants, Hypercall, Result};

/// No UTF-8 text has this byte.
const CANARY: u8 = 0xff;
const REFUSED: Error = Error::Refused { hypercall: Hypercall::WRITE, descriptor: Some(1) };

/// The address of the canary.
#[derive(Clone, Copy)]
pub struct Canary(u64);

/// Runs in the virtine, as the last thing before the snapshot.
pub extern "C" fn print_canary() {
    let mut stdout = io::stdout();
    drop(stdout.write_all(&[CANARY]).and_then(|()| stdout.flush()));
}

impl Canary {
    /// Calls [`print_canary`], which the virtine has at `function`, and sees where it writes from.
    pub fn place(vm: &mut Vm, frame: &Frame, function: u64) -> Result<Self> {
        let (mut canary, mut grants) = (Self(0), Grants::new());
        grants.handle(Hypercall::WRITE, |request| match request.args {
            [_, address, 1, ..] => {
                canary = Self(address);
                Ok(1)
            }
            // `init` has printed.
            _ => Err(REFUSED),
        });
        frame.call(vm, function, &mut |request| grants.answer(request))?;
        drop(grants);
        Ok(canary)
    }

    /// Fails as `println!` does, if the call has printed.
    #[inline(always)]
    pub fn check(self, memory: &mut Memory) -> Result<()> {
        let is_gone = memory.may_have_changed(self.0) && memory.bytes(self.0, 1)? != [CANARY];
        if is_gone { Err(REFUSED) } else { Ok(()) }
    }
}
