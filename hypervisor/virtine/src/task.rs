// SPDX-License-Identifier: MIT OR Apache-2.0

//! Calls that run on other threads, for callers that must not block.

use std::collections::VecDeque;
use std::panic::{self, AssertUnwindSafe};
use std::pin::Pin;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Waker};
use std::time::Duration;
use std::{fmt, thread};

use crate::fork::PerProcess;
use crate::{Backtrace, Cancellation, Error, Result, backtrace, machine};

/// As many as the VMs that a pool keeps by default.
const MAX_WORKERS: usize = 64;
/// A worker ends after this long without a task.
const MAX_IDLE: Duration = Duration::from_secs(10);

type Job = Box<dyn FnOnce() + Send>;
type Work<T> = Box<dyn FnOnce() -> Result<T> + Send>;

/// Does `work`, which calls virtines, on another thread.
///
/// Up to 64 tasks run at once, and the others wait their turn. So a task must not wait for another.
///
/// ```no_run
/// #[virtine::virtine]
/// fn count(text: &str) -> usize {
///     text.split(' ').count()
/// }
///
/// async fn handle(text: String) -> virtine::Result<usize> {
///     virtine::spawn(move || count(&text)).await
/// }
/// ```
pub fn spawn<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Task<T> {
    let state = State { work: Some(Box::new(work)), outcome: None, waker: None };
    let (state, done, cancellation) = (Mutex::new(state), Condvar::new(), Cancellation::new());
    let shared = Arc::new(Shared { state, done, cancellation });
    let job = shared.clone();
    if let Err(error) = Workers::get().submit(Box::new(move || job.run())) {
        shared.abandon(error);
    }
    Task(shared)
}

/// The result of [`spawn`]: a future for any executor, or a handle to [`join`](Self::join).
///
/// Dropping a task cancels it, so it works with `tokio::select!` and `tokio::time::timeout`.
#[must_use = "dropping a task cancels it"]
pub struct Task<T>(Arc<Shared<T>>);

struct Shared<T> {
    state: Mutex<State<T>>,
    done: Condvar,
    cancellation: Cancellation,
}

struct State<T> {
    /// Until it starts.
    work: Option<Work<T>>,
    outcome: Option<Outcome<T>>,
    waker: Option<Waker>,
}

struct Outcome<T> {
    result: thread::Result<Result<T>>,
    backtrace: Option<Backtrace>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl<T> Task<T> {
    /// Waits for the result. If the work itself panicked, outside its virtines, so does this.
    pub fn join(self) -> Result<T> {
        let mut state = lock(&self.0.state);
        loop {
            match state.outcome.take() {
                Some(outcome) => return outcome.adopt(),
                None => state = self.0.done.wait(state).unwrap_or_else(PoisonError::into_inner),
            }
        }
    }

    /// Makes the task's running and later calls fail with [`Error::Cancelled`].
    pub fn cancel(&self) {
        self.0.cancellation.cancel();
        self.0.abandon(Error::Cancelled);
    }

    /// Whether [`join`](Self::join) would return at once.
    pub fn is_finished(&self) -> bool {
        lock(&self.0.state).outcome.is_some()
    }
}

impl<T> Future for Task<T> {
    type Output = Result<T>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<T>> {
        let mut state = lock(&self.0.state);
        let Some(outcome) = state.outcome.take() else {
            state.waker = Some(context.waker().clone());
            return Poll::Pending;
        };
        Poll::Ready(outcome.adopt())
    }
}

impl<T> Drop for Task<T> {
    fn drop(&mut self) {
        self.cancel();
    }
}

impl<T> fmt::Debug for Task<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Task").field("is_finished", &self.is_finished()).finish()
    }
}

impl<T> Shared<T> {
    fn run(&self) {
        let Some(work) = lock(&self.state).work.take() else { return };
        let result = panic::catch_unwind(AssertUnwindSafe(|| self.cancellation.run(work)));
        self.finish(Outcome { result, backtrace: backtrace::replace(None) });
    }

    /// Ends the task unless it has started.
    fn abandon(&self, why: Error) {
        let work = lock(&self.state).work.take();
        if work.is_some() {
            self.finish(Outcome { result: Ok(Err(why)), backtrace: None });
        }
    }

    fn finish(&self, outcome: Outcome<T>) {
        let mut state = lock(&self.state);
        state.outcome = Some(outcome);
        let waker = state.waker.take();
        drop(state);
        self.done.notify_one();
        waker.into_iter().for_each(Waker::wake);
    }
}

impl<T> Outcome<T> {
    /// Makes it as if this thread had done the work.
    fn adopt(self) -> Result<T> {
        let result = self.result.unwrap_or_else(|payload| panic::resume_unwind(payload));
        result.inspect_err(|_| drop(backtrace::replace(self.backtrace)))
    }
}

#[derive(Default)]
struct Workers {
    queue: Mutex<Queue>,
    wake: Condvar,
}

#[derive(Default)]
struct Queue {
    jobs: VecDeque<Job>,
    workers: usize,
    idle: usize,
}

impl Workers {
    fn get() -> &'static Self {
        static WORKERS: PerProcess<Workers> = PerProcess::new();
        WORKERS.get()
    }

    fn submit(&'static self, job: Job) -> Result<()> {
        let mut queue = lock(&self.queue);
        if queue.jobs.len() >= queue.idle && queue.workers < MAX_WORKERS {
            match machine::spawn("virtine-task", || self.work()) {
                Ok(_) => queue.workers += 1,
                Err(error) if queue.workers == 0 => return Err(error),
                Err(_) => {}
            }
        }
        queue.jobs.push_back(job);
        self.wake.notify_one();
        Ok(())
    }

    fn work(&self) {
        loop {
            let mut queue = lock(&self.queue);
            queue.idle += 1;
            let woken = self.wake.wait_timeout_while(queue, MAX_IDLE, |it| it.jobs.is_empty());
            let (mut queue, _) = woken.unwrap_or_else(PoisonError::into_inner);
            queue.idle -= 1;
            let Some(job) = queue.jobs.pop_front() else { return queue.workers -= 1 };
            drop(queue);
            // A waker, or the drop of a result that nobody wants, may panic too.
            drop(panic::catch_unwind(AssertUnwindSafe(job)));
        }
    }
}
