// SPDX-License-Identifier: MIT OR Apache-2.0

//! One call: its arguments in, its hypercalls answered, its results out.

use crate::hypercall::dispatch;
use crate::machine::{Stop, Vm};
use crate::{Error, Request, Result};

const MAX_ARGS: usize = 6;
/// Buffers up to this size go on the stack, whose top page every call dirties anyway.
const SMALL: u64 = 512;
const ALIGNMENT: u64 = 64;

/// An argument of a function with the C calling convention.
///
/// A buffer is copied into the virtine, and the function gets a pointer to the copy, aligned to 64
/// bytes. Pass its length as another argument. Buffers are copied back only if the call succeeds.
#[derive(Debug)]
#[non_exhaustive]
pub enum Arg<'a> {
    /// An integer of any width.
    Int(u64),
    /// Copied in.
    In(&'a [u8]),
    /// Starts as zeros, and is copied back.
    Out(&'a mut [u8]),
    /// Copied in and back.
    InOut(&'a mut [u8]),
}

/// What gives a hypercall its result.
pub type Answer<'a> = &'a mut dyn FnMut(&mut Request<'_>) -> Result<i64>;

/// The stack and the registers with which a function is about to be called.
pub struct Frame {
    pub stack_pointer: u64,
    pub args: [u64; MAX_ARGS],
}

impl Frame {
    #[inline]
    pub fn new(stack_pointer: u64) -> Self {
        Self { stack_pointer, args: [0; MAX_ARGS] }
    }

    /// Makes room for a buffer. One on the heap holds zeros.
    #[inline]
    pub fn allocate(&mut self, vm: &mut Vm, length: u64) -> Result<u64> {
        if length > SMALL {
            return vm.map_buffer(length);
        }
        self.stack_pointer -= length.next_multiple_of(ALIGNMENT);
        Ok(self.stack_pointer)
    }

    /// The same, for one that holds zeros wherever it is.
    pub fn allocate_zeros(&mut self, vm: &mut Vm, length: u64) -> Result<u64> {
        let address = self.allocate(vm, length)?;
        if length <= SMALL {
            vm.memory.bytes_mut(address, length)?.fill(0);
        }
        Ok(address)
    }

    pub fn copy_in(&mut self, vm: &mut Vm, args: &[Arg<'_>]) -> Result<()> {
        if args.len() > MAX_ARGS {
            let (what, given) = ("the number of arguments", args.len());
            return Err(Error::Limit { what, given, least: 0, most: MAX_ARGS });
        }
        for (place, arg) in args.iter().enumerate() {
            let mut copy = |bytes: &[u8]| {
                let address = self.allocate(vm, bytes.len() as u64)?;
                vm.memory.write(address, bytes).map(|()| address)
            };
            self.args[place] = match arg {
                Arg::Int(value) => *value,
                Arg::In(bytes) => copy(bytes)?,
                Arg::InOut(bytes) => copy(bytes)?,
                Arg::Out(bytes) => self.allocate_zeros(vm, bytes.len() as u64)?,
            };
        }
        Ok(())
    }

    pub fn copy_out(&self, vm: &Vm, args: &mut [Arg<'_>]) -> Result<()> {
        for (address, arg) in self.args.into_iter().zip(args) {
            if let Arg::Out(bytes) | Arg::InOut(bytes) = arg {
                bytes.copy_from_slice(vm.memory.bytes(address, bytes.len() as u64)?);
            }
        }
        Ok(())
    }

    /// Returns `rax` and `rdx`.
    #[inline(always)]
    pub fn call(&self, vm: &mut Vm, function: u64, answer: Answer<'_>) -> Result<[u64; 2]> {
        loop {
            vm.start_call(function, self.stack_pointer, self.args);
            match (run(vm, answer)?, vm.regs()) {
                (Stop::Returned, regs) => return Ok([regs.rax, regs.rdx]),
                (Stop::WrongMode, _) => {}
                (_, regs) => return Err(Error::PrivilegedInstruction { at: regs.rip }),
            }
        }
    }
}

/// Runs until the guest stops for something other than a system call.
#[inline(always)]
pub fn run(vm: &mut Vm, answer: Answer<'_>) -> Result<Stop> {
    loop {
        match vm.run()? {
            Stop::SystemCall => {
                let result = dispatch(vm, &mut *answer)?;
                // The host's own writes do not fill KVM's ring.
                vm.check_reserve()?;
                vm.answer(result);
            }
            stop => return Ok(stop),
        }
    }
}
