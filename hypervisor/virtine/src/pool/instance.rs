// SPDX-License-Identifier: MIT OR Apache-2.0

//! A VM that keeps its state from one call to the next.

use std::cell::Cell;
use std::fmt;
use std::mem::{self, ManuallyDrop};
use std::sync::Arc;

use super::idle::Vms;
use crate::fork::Process;
use crate::machine::Vm;
use crate::{Error, Result, backtrace};

/// A virtine that keeps its memory between calls, until it is [`reset`](Self::reset).
///
/// ```no_run
/// use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
/// use virtine::{Instance, virtine};
///
/// #[virtine]
/// fn add(amount: u32) -> u32 {
///     static TOTAL: AtomicU32 = AtomicU32::new(0);
///     TOTAL.fetch_add(amount, Relaxed) + amount
/// }
///
/// let mut instance = Instance::new();
/// assert_eq!(instance.run(|| add(1))?, 1);
/// assert_eq!(instance.run(|| add(2))?, 3);
/// instance.reset();
/// assert_eq!(instance.run(|| add(2))?, 2);
/// # Ok::<(), virtine::Error>(())
/// ```
#[derive(Default)]
pub struct Instance(Box<State>);

#[derive(Default)]
enum State {
    /// The next call starts from its pool's snapshot.
    #[default]
    Fresh,
    Running {
        vm: Box<Vm>,
        pool: Arc<Vms>,
        process: Process,
    },
    /// A call has stopped halfway, and may have left any lock held or any change half made.
    Lost,
}

thread_local! {
    /// The state of the instance that this thread runs in. It has no destructor, so that `atexit`
    /// handlers can call virtines.
    static CURRENT: ManuallyDrop<Cell<Option<Box<State>>>> =
        const { ManuallyDrop::new(Cell::new(None)) };
}

#[inline]
fn replace(state: Option<Box<State>>) -> Option<Box<State>> {
    CURRENT.with(|current| current.replace(state))
}

impl Instance {
    /// It gets its VM at its first call.
    pub fn new() -> Self {
        Self::default()
    }

    /// Does `work` on this thread, and runs each virtine that `work` calls in this instance.
    ///
    /// The functions must share a pool, or the call fails with [`Error::OtherPool`]. Once a call has
    /// stopped without returning, the later ones fail with [`Error::StateLost`].
    pub fn run<T>(&mut self, work: impl FnOnce() -> T) -> T {
        struct Leave<'a>(&'a mut Instance, Option<Box<State>>);
        impl Drop for Leave<'_> {
            fn drop(&mut self) {
                self.0.0 = replace(self.1.take()).unwrap_or_else(|| State::Lost.into());
            }
        }
        let outer = replace(Some(mem::take(&mut self.0)));
        let _leave = Leave(self, outer);
        work()
    }

    /// Goes back to the snapshot.
    pub fn reset(&mut self) {
        if let State::Running { vm, pool, process } = mem::take(&mut *self.0)
            && process.is_current()
        {
            pool.give_back(vm, false);
        }
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        self.reset();
    }
}

impl fmt::Debug for Instance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let state = match *self.0 {
            State::Fresh => "fresh",
            State::Running { .. } => "running",
            State::Lost => "lost",
        };
        f.debug_tuple("Instance").field(&state).finish()
    }
}

/// This thread's instance, for one call. Virtines that the call's handlers call are outside it.
pub struct Loan(Option<Box<State>>);

#[inline]
pub fn borrow() -> Option<Loan> {
    replace(None).map(|state| Loan(Some(state)))
}

impl Loan {
    pub fn with_vm<T>(
        &mut self,
        vms: &Arc<Vms>,
        work: impl FnOnce(&mut Vm) -> Result<T>,
    ) -> Result<T> {
        let state = &mut **self.0.get_or_insert_default();
        if matches!(state, State::Running { pool, .. } if !Arc::ptr_eq(pool, vms)) {
            return Err(backtrace::none(Error::OtherPool));
        }
        let mut vm = match mem::replace(state, State::Lost) {
            State::Fresh => {
                vms.take().inspect_err(|_| *state = State::Fresh).map_err(backtrace::none)?
            }
            State::Running { vm, process, .. } if process.is_current() => vm,
            _ => return Err(backtrace::none(Error::StateLost)),
        };
        let result = work(&mut vm);
        if vm.is_poisoned || vm.is_mid_call() {
            vms.give_back(vm, false);
        } else {
            vm.unmap_buffers();
            *state = State::Running { vm, pool: vms.clone(), process: Process::current() };
        }
        result
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        replace(self.0.take());
    }
}
