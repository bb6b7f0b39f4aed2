// SPDX-License-Identifier: MIT OR Apache-2.0

//! Notices an unfinished line in the stdout of a Rust virtine that has no grants.
//!
//! A flush in the virtine would find it too, but would dirty a page in every call. So the snapshot
//! has a mark where the buffer's next byte goes, and the host looks whether the mark is still there.

use std::io::{self, Write};

use crate::call::Entrance;
use crate::machine::{Memory, Vm};
use crate::{Error, Grants, Hypercall, Result};

/// No UTF-8 text has this byte.
const MARK: u8 = 0xff;
const REFUSED: Error = Error::Refused { hypercall: Hypercall::WRITE, descriptor: Some(1) };

/// The address of the mark.
#[derive(Clone, Copy)]
pub struct Mark(u64);

/// Runs in the virtine, as the last thing before the snapshot.
pub extern "C" fn print_mark() {
    let mut stdout = io::stdout();
    drop(stdout.write_all(&[MARK]).and_then(|()| stdout.flush()));
}

impl Mark {
    /// Calls [`print_mark`], which the virtine has at `function`, and sees where it writes from.
    pub fn place(vm: &mut Vm, entrance: Entrance, function: u64) -> Result<Self> {
        let (mut mark, mut grants) = (Self(0), Grants::new());
        grants.handle(Hypercall::WRITE, |request| match request.args {
            [_, address, 1, ..] => {
                mark = Self(address);
                Ok(1)
            }
            // `init` has printed.
            _ => Err(REFUSED),
        });
        entrance.call(vm, function, &mut [], &mut grants)?;
        drop(grants);
        Ok(mark)
    }

    /// Fails as `println!` does, if the call has printed.
    #[inline]
    pub fn check(self, memory: &mut Memory) -> Result<()> {
        let is_gone = memory.may_have_changed(self.0) && memory.bytes(self.0, 1)? != [MARK];
        if is_gone { Err(REFUSED) } else { Ok(()) }
    }
}
