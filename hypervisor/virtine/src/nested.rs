// SPDX-License-Identifier: MIT OR Apache-2.0

//! A virtine that calls another in a VM of its own.
//!
//! The outer virtine is untrusted, and names the inner one's entry itself. That gains it nothing:
//! the inner VM starts from the same snapshot, within the outer's time, and with some of its grants.

use std::cell::RefCell;
use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::time::Duration;
use std::{ptr, slice};

use serde::{Deserialize, Serialize};

use crate::call::Answer;
use crate::hypercall::clock;
use crate::machine::Vm;
use crate::serve::{Entry, FLUSH};
use crate::wire::{self, MAX_MEMORY, Reader, Writer, failed};
use crate::{Arg, Error, Grants, Hypercall, Pool, Request, Result, is_inside, pool};

/// How many VMs may stand within a call's own.
const MAX_DEPTH: usize = 4;
const MAX_ORDER: u64 = 4096;

/// Runs the virtines that a virtine calls in VMs of their own, with only some of its grants.
///
/// ```no_run
/// use virtine::{Nested, virtine};
///
/// #[virtine]
/// fn parse(text: &str) -> u32 {
///     text.parse().unwrap()
/// }
///
/// #[virtine]
/// fn report(text: &str) {
///     // `parse` can neither print, nor end this call, nor see its memory.
///     match Nested::new().run(|| parse(text)) {
///         Ok(number) => println!("{number}"),
///         Err(error) => println!("{error}"),
///     }
/// }
/// ```
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[must_use]
pub struct Nested {
    /// Each for one descriptor, or for any arguments.
    passed_on: Vec<(Hypercall, Option<i32>)>,
}

thread_local!(static ACTIVE: RefCell<Option<Nested>> = const { RefCell::new(None) });

impl Nested {
    /// Passes no grant on.
    pub fn new() -> Self {
        Self::default()
    }

    /// Passes on the grant to read a descriptor.
    pub fn read(self, descriptor: impl AsFd) -> Self {
        self.and(Hypercall::READ, Some(descriptor.as_fd().as_raw_fd()))
    }

    /// Passes on the grant to write a descriptor.
    pub fn write(self, descriptor: impl AsFd) -> Self {
        self.and(Hypercall::WRITE, Some(descriptor.as_fd().as_raw_fd()))
    }

    /// Passes on the grant of the clocks.
    pub fn clock(self) -> Self {
        clock::HYPERCALLS.into_iter().fold(self, Self::hypercall)
    }

    /// Passes on whatever grant there is for a hypercall.
    pub fn hypercall(self, hypercall: Hypercall) -> Self {
        self.and(hypercall, None)
    }

    fn and(mut self, hypercall: Hypercall, descriptor: Option<i32>) -> Self {
        self.passed_on.push((hypercall, descriptor));
        self
    }

    /// Does `work`, in which each call of a `#[virtine]` function gets a VM of its own.
    ///
    /// That VM has the snapshot, `memory` and `stack` of the calling virtine. Outside a virtine,
    /// where every call has its own VM anyway, this only does `work`.
    pub fn run<T>(&self, work: impl FnOnce() -> T) -> T {
        if !is_inside() {
            return work();
        }
        // A panic ends the virtine, so nothing has to be put back then.
        let outer = ACTIVE.replace(Some(self.clone()));
        let result = work();
        ACTIVE.set(outer);
        result
    }

    fn passes_on(&self, hypercall: Hypercall, descriptor: i32) -> bool {
        let mut all = self.passed_on.iter();
        all.any(|it| it.0 == hypercall && it.1.is_none_or(|only| only == descriptor))
    }
}

/// Whether a call of a `#[virtine]` function is a plain call here.
#[inline]
pub fn is_plain_call() -> bool {
    is_inside() && ACTIVE.with_borrow(Option::is_none)
}

/// What the outer virtine asks for, beside the arguments.
#[derive(Serialize, Deserialize)]
struct Order {
    entry: u64,
    time_limit: Duration,
    grants: Nested,
}

/// In the outer virtine, has the host make the call.
#[cold]
pub fn call<R>(
    entry: Entry,
    time_limit: Duration,
    write: &dyn Fn(&mut Writer<'_>) -> Result<()>,
    read: impl FnOnce(&mut Reader<'_>) -> Result<R>,
) -> Result<R> {
    let grants = ACTIVE.with_borrow(Clone::clone).unwrap_or_default();
    if grants.passes_on(Hypercall::WRITE, libc::STDOUT_FILENO) {
        drop(io::stdout().flush());
    }
    let order = Order { entry: (entry as *const ()).addr() as u64, time_limit, grants };
    let (order, input) = (postcard::to_stdvec(&order).map_err(failed)?, wire::to_vec(write, 128)?);
    let (number, mut length) = (Hypercall::NEST.number().into(), 0usize);
    // SAFETY: the host reads the two buffers, sets `length`, and returns a new mapping of that many
    // bytes. Nothing borrows the mapping once the reply is decoded.
    unsafe {
        let (order_at, input_at) = (order.as_ptr(), input.as_ptr());
        let address =
            libc::syscall(number, order_at, order.len(), input_at, input.len(), &raw mut length);
        let reply = ptr::with_exposed_provenance_mut::<u8>(address.try_into().map_err(failed)?);
        let result = match postcard::from_bytes(slice::from_raw_parts(reply, length)) {
            Ok(Ok(message)) => read(&mut Reader::new(message, MAX_MEMORY, None)),
            Ok(Err(error)) => Err(error),
            Err(error) => Err(failed(error)),
        };
        libc::munmap(reply.cast(), length);
        result
    }
}

/// On the host, makes the call if `request` asks for one, and leaves the rest to `granted`. There
/// are `depth` VMs around the one that asks.
pub fn answer(
    pool: &Pool,
    request: &mut Request<'_>,
    granted: Answer<'_>,
    depth: usize,
) -> Result<i64> {
    if request.hypercall != Hypercall::NEST {
        return granted(request);
    }
    let [order, order_length, input, input_length, length_at, _] = request.args;
    let order = request.bytes(order, order_length.min(MAX_ORDER))?;
    let order: Order = postcard::from_bytes(order).map_err(failed)?;
    let (input, limit) = (request.bytes(input, input_length)?, request.time_left());
    let mut narrowed =
        |inner: &mut Request<'_>| match order.grants.passes_on(inner.hypercall, inner.int(0)) {
            true => granted(inner),
            false => Grants::new().answer(inner),
        };
    let mut run = |vm: &mut Vm| {
        let mut frame = pool.frame();
        frame.copy_in(vm, &[Arg::In(input), Arg::Int(input_length), Arg::Int(FLUSH)])?;
        let answer = &mut |inner: &mut Request<'_>| answer(pool, inner, &mut narrowed, depth + 1);
        let place = pool::enter(vm, &frame, order.entry, limit.min(order.time_limit), answer)?;
        encode(Ok(wire::reply(&vm.memory, place, pool.options().memory + pool.options().stack)?))
    };
    let reply = match depth {
        ..MAX_DEPTH => pool.with_clean_vm(&mut run),
        _ => Err(Error::NestedTooDeeply(MAX_DEPTH)),
    };
    let reply = reply.or_else(|error| encode(Err(error)))?;
    let address = request.vm.heap.map(reply.len() as u64)?;
    request.vm.memory.write(address, &reply)?;
    request.vm.memory.write(length_at, &reply.len().to_le_bytes())?;
    Ok(address.cast_signed())
}

/// The host's own errors have no encoding, and end the outer call too.
fn encode(result: Result<&[u8]>) -> Result<Vec<u8>> {
    let result = result.map(serde_bytes::Bytes::new);
    postcard::to_stdvec(&result).map_err(|error| result.err().unwrap_or_else(|| failed(error)))
}
