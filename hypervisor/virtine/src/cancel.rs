// SPDX-License-Identifier: MIT OR Apache-2.0

//! Ends calls from another thread.

use std::cell::RefCell;
use std::fmt;
use std::mem::ManuallyDrop;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::fork::PerProcess;
use crate::machine::{Alarm, Vm};
use crate::{Error, Result};

/// Lets any thread end the calls that are made in [`run`](Self::run). Clones act as one.
///
/// ```no_run
/// use virtine::{Cancellation, Error, virtine};
///
/// #[virtine]
/// fn spin() {
///     loop {}
/// }
///
/// let cancellation = Cancellation::new();
/// std::thread::scope(|scope| {
///     scope.spawn(|| cancellation.cancel());
///     assert!(matches!(cancellation.run(spin), Err(Error::Cancelled)));
/// });
/// ```
#[derive(Clone, Default)]
pub struct Cancellation(Arc<State>);

#[derive(Default)]
struct State {
    is_cancelled: AtomicBool,
    running: PerProcess<Mutex<Vec<Arc<Alarm>>>>,
}

thread_local! {
    /// Those that this thread runs in. It has no destructor, so that `atexit` handlers can call virtines.
    static ACTIVE: ManuallyDrop<RefCell<Vec<Cancellation>>> =
        const { ManuallyDrop::new(RefCell::new(Vec::new())) };
}

impl Cancellation {
    /// One that is not cancelled.
    pub fn new() -> Self {
        Self::default()
    }

    /// Does `work` on this thread. After [`cancel`](Self::cancel), each virtine that `work` is
    /// running or calls later fails with [`Error::Cancelled`].
    pub fn run<T>(&self, work: impl FnOnce() -> T) -> T {
        struct Leave;
        impl Drop for Leave {
            fn drop(&mut self) {
                ACTIVE.with(|active| {
                    let mut active = active.borrow_mut();
                    active.pop();
                    active.shrink_to_fit();
                });
            }
        }
        ACTIVE.with(|active| active.borrow_mut().push(self.clone()));
        let _leave = Leave;
        work()
    }

    /// Stops the running calls. As with a time limit, a hypercall's handler is left to finish.
    pub fn cancel(&self) {
        self.0.is_cancelled.store(true, SeqCst);
        self.running().iter().for_each(|alarm| alarm.ring());
    }

    /// Whether [`cancel`](Self::cancel) has been called.
    pub fn is_cancelled(&self) -> bool {
        self.0.is_cancelled.load(SeqCst)
    }

    fn running(&self) -> MutexGuard<'_, Vec<Arc<Alarm>>> {
        self.0.running.get().lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl fmt::Debug for Cancellation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cancellation").field("is_cancelled", &self.is_cancelled()).finish()
    }
}

/// Whether this thread's calls can be cancelled.
#[inline]
pub fn is_possible() -> bool {
    ACTIVE.with(|active| !active.borrow().is_empty())
}

/// Does `work` with a VM whose alarm is armed, and lets this thread's cancellations ring the alarm.
pub fn watch(vm: &mut Vm, work: &mut dyn FnMut(&mut Vm) -> Result<[u64; 2]>) -> Result<[u64; 2]> {
    let watch = Watch::begin(vm.alarm.clone());
    let result = if watch.is_cancelled() { Err(Error::Cancelled) } else { work(vm) };
    result.map_err(|error| if watch.is_cancelled() { Error::Cancelled } else { error })
}

struct Watch {
    alarm: Arc<Alarm>,
    by: Vec<Cancellation>,
}

impl Watch {
    fn begin(alarm: Arc<Alarm>) -> Self {
        let by = ACTIVE.with(|active| active.borrow().clone());
        by.iter().for_each(|cancellation| cancellation.running().push(alarm.clone()));
        Self { alarm, by }
    }

    fn is_cancelled(&self) -> bool {
        self.by.iter().any(Cancellation::is_cancelled)
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        for cancellation in &self.by {
            cancellation.running().retain(|alarm| !Arc::ptr_eq(alarm, &self.alarm));
        }
    }
}
