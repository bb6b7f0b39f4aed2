// SPDX-License-Identifier: MIT OR Apache-2.0

//! The host's side of a `#[virtine]` function.

use std::io::{self, Write};
use std::sync::{Mutex, OnceLock, PoisonError};

use crate::call::Frame;
use crate::fork::PerProcess;
use crate::machine::Vm;
use crate::serve::{Entry, FLUSH, FREE, LEND};
use crate::wire::{self, Reader, Writer};
use crate::{Grants, Image, Options, Pool, Request, Result, backtrace, is_inside, nested, pool};

/// What a buffer has beyond its arguments, so that a small result fits there.
const SLACK: u64 = 128;

/// Functions with the same options share a pool.
static POOLS: PerProcess<Mutex<Vec<&'static Pool>>> = PerProcess::new();

/// One `#[virtine]` function.
#[derive(Debug)]
pub struct CallSite {
    entry: Entry,
    init: Option<fn()>,
    options: fn() -> Options,
    /// With the entry's address in the pool's VMs.
    ready: OnceLock<(&'static Pool, u64)>,
}

impl CallSite {
    /// Does nothing before the first call.
    pub const fn new(entry: Entry, init: Option<fn()>, options: fn() -> Options) -> Self {
        Self { entry, init, options, ready: OnceLock::new() }
    }

    /// Calls the function with the arguments that `write` gives, and lets `read` take the reply.
    #[inline]
    pub fn call<R>(
        &self,
        grants: &mut Grants<'_>,
        write: impl Fn(&mut Writer<'_>) -> Result<()>,
        read: impl FnOnce(&mut Reader<'_>) -> Result<R>,
    ) -> Result<R> {
        let (pool, entry) = match self.ready.get() {
            Some(ready) => *ready,
            None if is_inside() => {
                return nested::call(self.entry, (self.options)().time_limit, &write, read);
            }
            None => self.prepare().map_err(backtrace::none)?,
        };
        let has_grants = !grants.is_empty();
        // What the host has printed so far comes first.
        if has_grants && grants.has_stdout() {
            drop(io::stdout().flush());
        }
        pool.with_vm(|vm, keeps_state| {
            let mut frame = send(pool, vm, &write)?;
            let flags =
                if keeps_state { FLUSH | FREE } else { LEND | (u64::from(has_grants) * FLUSH) };
            frame.args[2] = flags;
            let answer = &mut |request: &mut Request<'_>| {
                nested::answer(pool, request, &mut |request| grants.answer(request), 0)
            };
            let place = pool::enter(vm, &frame, entry, pool.options().time_limit, answer)?;
            if let Some(canary) = pool.snapshot().stdout_canary.filter(|_| flags & FLUSH == 0) {
                canary.check(&mut vm.memory)?;
            }
            // A result that the guest really built cannot be larger than its heap and stack.
            let room = pool.options().memory + pool.options().stack;
            read(&mut Reader::new(wire::reply(&vm.memory, place, room)?, room, Some(&vm.memory)))
        })
    }

    #[cold]
    fn prepare(&self) -> Result<(&'static Pool, u64)> {
        let (image, mut options) = (Image::own()?, (self.options)());
        let entry = image.function_at(self.entry as *const ())?;
        if let Some(init) = self.init {
            // With no arguments and no result, Rust's calling convention asks no more than C's.
            options = options.init(image.function_at(init as *const ())?);
        }
        let mut pools = POOLS.get().lock().unwrap_or_else(PoisonError::into_inner);
        let pool = match pools.iter().find(|pool| *pool.options() == options) {
            Some(pool) => *pool,
            None => {
                let pool = &*Box::leak(Box::new(Pool::new(&image, options)?));
                pools.push(pool);
                pool
            }
        };
        let entry = pool.snapshot().biases.locate(entry)?;
        Ok(*self.ready.get_or_init(|| (pool, entry)))
    }
}

/// Encodes the arguments straight into the VM's memory.
#[inline]
fn send(pool: &Pool, vm: &mut Vm, write: &impl Fn(&mut Writer<'_>) -> Result<()>) -> Result<Frame> {
    let mut room = SLACK;
    loop {
        let mut frame = pool.frame();
        let address = frame.allocate(vm, room)?;
        let mut writer = Writer::new(vm.memory.bytes_mut(address, room)?);
        write(&mut writer)?;
        let Err(length) = writer.finish() else {
            frame.args[..2].copy_from_slice(&[address, room]);
            return Ok(frame);
        };
        vm.unmap_buffers();
        room = length as u64 + SLACK;
    }
}
