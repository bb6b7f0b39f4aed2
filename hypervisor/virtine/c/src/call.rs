// SPDX-License-Identifier: MIT OR Apache-2.0

//! One call, as generated code makes it. Compiled objects depend on all that is `extern` here.

use std::cell::RefCell;
use std::ffi::{CStr, c_char, c_int};
use std::slice;

use virtine::{Error, Grants, Hypercall, ImageError, Options};

use crate::arrays::{Buffer, Copies};
use crate::failure::{Code, Failure, StderrCapture};
use crate::floating_point::Environment;
use crate::guest::Context;
use crate::policy::Rules;
use crate::pools::Known;
use crate::stdio::{Input, Streams, flush_stdout};
use crate::{errno, pools, scope, set_errno};

/// Calls `entry(frame, NULL, NULL)` in a virtine.
///
/// The frame has the other arguments and the result. It begins with a word for each buffer, which
/// gets the buffer's offset from those pointers, or `usize::MAX` for null.
pub unsafe extern "C" fn generated(
    name: *const c_char,
    entry: *const (),
    frame: *mut u8,
    size: usize,
    buffers: *const Buffer,
    count: usize,
) {
    // SAFETY: generated code passes its own frame and array, neither of them null.
    let (frame, buffers) =
        unsafe { (slice::from_raw_parts_mut(frame, size), slice::from_raw_parts(buffers, count)) };
    // SAFETY: it is a string literal.
    let name = || unsafe { CStr::from_ptr(name) }.to_string_lossy();
    let mut errno = errno();
    scope::lend(|scope| {
        if scope.as_ref().is_some_and(|scope| scope.outcome != Code::Ok) {
            return;
        }
        let rules = scope.as_ref().and_then(|scope| scope.rules.as_deref());
        match (Call { rules, entry, frame, buffers, errno: &mut errno }.make(), scope) {
            (Ok(()), _) => {}
            (Err(failure), Some(scope)) if scope.catches => scope.outcome = failure.record(&name()),
            (Err(failure), _) => {
                flush_stdout();
                failure.abort(&name())
            }
        }
    });
    set_errno(errno);
}

/// The function's declaration promises that each of its buffers is null, or as large as it says.
struct Call<'a> {
    rules: Option<&'a Rules>,
    entry: *const (),
    frame: &'a mut [u8],
    buffers: &'a [Buffer],
    errno: &'a mut c_int,
}

impl Call<'_> {
    fn make(self) -> Result<(), Failure> {
        let Some(rules) = self.rules else {
            let known = pools::find(&Options::new(), self.entry)?;
            return self.make_in(&known);
        };
        let known = pools::find(&rules.options, self.entry)?;
        rules.cancellation.run(|| match &rules.state {
            Some(state) => state.run(&known, || self.make_in(&known)),
            None => self.make_in(&known),
        })
    }

    fn make_in(self, Known { pool, enter, .. }: &Known) -> Result<(), Failure> {
        let context = Context {
            entry: pool
                .address_of(self.entry.cast(), 1)
                .ok_or(Error::from(ImageError::NotLinked))?,
            buffers: self.buffers.len(),
            errno: (*self.errno).into(),
            floating_point: Environment::current(),
            streams: Streams::default(),
        };
        // SAFETY: the declaration's promise.
        let copies = unsafe { Copies::new(self.buffers, pool) }?;
        // SAFETY: both types are integers with no padding.
        let (context, places) =
            unsafe { (as_bytes(slice::from_ref(&context)), as_bytes(&copies.places)) };

        let (stderr, input) = (RefCell::<StderrCapture>::default(), RefCell::<Input>::default());
        let mut grants = Grants::new();
        grants.handle(Hypercall::WRITE, |request| stderr.borrow_mut().on_write(request));
        self.rules.inspect(|rules| rules.grant(&mut grants, &input));

        let [constant, writable] = copies.sizes;
        let sizes = [context.len(), self.frame.len(), places.len(), constant, writable];
        let frame = RefCell::new(self.frame);
        let write = |argument, bytes: &mut [u8]| match argument {
            0 => bytes.copy_from_slice(context),
            1 => bytes.copy_from_slice(&frame.borrow()),
            2 => bytes.copy_from_slice(places),
            block => copies.fill(block - 3, bytes),
        };
        let read = |[context, reply, _, _, writable]: [&[u8]; 5]| {
            stderr.borrow().explain(Ok(()))?;
            // SAFETY: the bytes are those of a `Context`, which is valid with any.
            let context = unsafe { context.as_ptr().cast::<Context>().read_unaligned() };
            context.streams.adopt(&input.borrow())?;
            context.floating_point.adopt_flags();
            *self.errno = context.errno.try_into().unwrap_or(*self.errno);
            frame.borrow_mut().copy_from_slice(reply);
            copies.write_back(writable);
            Ok(())
        };
        pool.call_in_place(&mut grants, *enter, sizes, write, read).unwrap_or_else(|error| {
            let backtrace = virtine::backtrace();
            stderr.borrow().explain(Err(error)).map_err(|failure| failure.at(backtrace))
        })
    }
}

/// # Safety
///
/// `T` must have no padding.
unsafe fn as_bytes<T>(values: &[T]) -> &[u8] {
    // SAFETY: the caller's promise.
    unsafe { slice::from_raw_parts(values.as_ptr().cast(), size_of_val(values)) }
}
