// SPDX-License-Identifier: MIT OR Apache-2.0

//! Time limits, with no signal and no system call for a call that keeps to its own.
//!
//! One thread sleeps until the earliest deadline that it has heard of. It stops an overdue VM by
//! taking its memory away, so that the very next instruction cannot be fetched. The same thread does
//! the pools' chores.
//!
//! Reading the clock is a twentieth of what a call adds to `KVM_RUN`. So while calls come thick and
//! fast, one with a long limit stores only that limit. The thread then looks within a tick, and turns
//! the limit of a call that it finds running into a deadline.

use std::ops::Range;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;
use std::{mem, ptr, thread};

use kvm_bindings::kvm_userspace_memory_region;
use kvm_ioctls::VmFd;

use super::MAIN_SLOT;
use crate::fork::PerProcess;
use crate::{Error, Result};

/// Times are nanoseconds of the monotonic clock, or one of these.
const NEVER: u64 = u64::MAX;
const EXPIRED: u64 = u64::MAX - 1;
/// With a limit added to it, a deadline whose start is not known yet.
const UNDATED: u64 = 1 << 63;
const LATEST: u64 = UNDATED - 1;
const SECOND: u64 = 1_000_000_000;
/// The limits that may be left undated, in seconds. They end up to a tick late.
const LONG: Range<u64> = 1..1 << 32;
const TICK: u64 = SECOND / 50;
/// Waking the thread costs a system call, so only one in this many of the dated calls does.
const CALLS_PER_WAKE: u64 = 32;

/// When it is due, and the work, which says whether it is to be done again.
type Chore = (u64, Box<dyn FnMut() -> bool + Send>);

struct Watchdog {
    /// No armed deadline is earlier.
    next_check: AtomicU64,
    /// Whether the next check is at most a tick away.
    looks_soon: AtomicBool,
    dated_calls: AtomicU64,
    alarms: Mutex<Vec<Weak<Alarm>>>,
    chores: Mutex<Vec<Chore>>,
    wake: Condvar,
}

/// A VM, and the deadline of its call.
pub struct Alarm {
    pub vm: VmFd,
    deadline: AtomicU64,
    watchdog: Arc<Watchdog>,
}

impl Alarm {
    pub fn new(vm: VmFd) -> Result<Arc<Self>> {
        let alarm = Arc::new(Self { vm, deadline: NEVER.into(), watchdog: Watchdog::get()? });
        let mut alarms = alarm.watchdog.lock();
        alarms.retain(|alarm| alarm.strong_count() > 0);
        alarms.push(Arc::downgrade(&alarm));
        drop(alarms);
        Ok(alarm)
    }

    #[inline]
    pub fn arm(&self, limit: Duration) {
        if LONG.contains(&limit.as_secs()) {
            let limit = limit.as_secs() * SECOND + u64::from(limit.subsec_nanos());
            self.deadline.store(UNDATED + limit, SeqCst);
            if self.watchdog.looks_soon.load(SeqCst) {
                return;
            }
        }
        self.arm_with_clock(limit);
    }

    fn arm_with_clock(&self, limit: Duration) {
        let (now, limit) = (now(), limit.as_nanos().try_into().unwrap_or(NEVER));
        let deadline = now.saturating_add(limit).min(LATEST);
        self.deadline.store(deadline, SeqCst);
        self.watchdog.check_by(deadline);
        if self.watchdog.dated_calls.fetch_add(1, Relaxed) % CALLS_PER_WAKE == CALLS_PER_WAKE - 1 {
            self.watchdog.looks_soon.store(true, SeqCst);
            self.watchdog.check_by(now + TICK);
        }
    }

    /// The deadline, which is counted from now if it was undated.
    fn dated(&self) -> u64 {
        let date =
            |it| (UNDATED..EXPIRED).contains(&it).then(|| (it - UNDATED + now()).min(LATEST));
        match self.deadline.fetch_update(SeqCst, SeqCst, date) {
            Ok(_) => self.dated(),
            Err(deadline) => deadline,
        }
    }

    /// Has the watchdog's thread do `chore` once a second, until that returns false.
    #[cold]
    pub fn every_second(&self, chore: impl FnMut() -> bool + Send + 'static) {
        let due = now() + SECOND;
        self.watchdog.chores().push((due, Box::new(chore)));
        self.watchdog.check_by(due);
    }

    pub fn time_left(&self) -> Duration {
        match self.dated() {
            EXPIRED => Duration::ZERO,
            deadline => Duration::from_nanos(deadline.saturating_sub(now())),
        }
    }

    /// Returns whether the deadline has expired, after which the VM is of no use.
    #[inline]
    pub fn disarm(&self) -> bool {
        self.deadline.swap(NEVER, SeqCst) == EXPIRED
    }

    /// Stops the VM now, if it is in a call.
    pub fn ring(&self) {
        self.check(LATEST);
    }

    /// Stops the VM if its deadline has passed, and else returns when to check again.
    fn check(&self, now: u64) -> u64 {
        let deadline = self.dated();
        if deadline > now {
            return deadline;
        }
        if self.deadline.compare_exchange(deadline, EXPIRED, SeqCst, SeqCst).is_ok() {
            let nothing = kvm_userspace_memory_region { slot: MAIN_SLOT, ..Default::default() };
            // SAFETY: a region of no size deletes the slot, and gives KVM no memory.
            while unsafe { self.vm.set_user_memory_region(nothing) }
                .is_err_and(|error| [libc::EINTR, libc::ENOMEM].contains(&error.errno()))
            {
            }
        }
        NEVER
    }
}

/// An `Instant` does not fit into an atomic.
fn now() -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is a valid place, and this clock always exists.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &raw mut time) };
    time.tv_sec.cast_unsigned() * SECOND + time.tv_nsec.cast_unsigned()
}

impl Watchdog {
    fn get() -> Result<Arc<Self>> {
        static RUNNING: PerProcess<Mutex<Option<Arc<Watchdog>>>> = PerProcess::new();
        let mut running = RUNNING.get().lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(watchdog) = &*running {
            return Ok(watchdog.clone());
        }
        let watchdog = Arc::new(Self {
            next_check: NEVER.into(),
            looks_soon: false.into(),
            dated_calls: 0.into(),
            alarms: Mutex::default(),
            chores: Mutex::default(),
            wake: Condvar::new(),
        });
        let watching = watchdog.clone();
        spawn("virtine-timer", move || watching.watch())?;
        Ok(running.insert(watchdog).clone())
    }

    #[inline]
    fn check_by(&self, time: u64) {
        if time < self.next_check.load(SeqCst) {
            let _asleep = self.lock();
            self.next_check.fetch_min(time, SeqCst);
            self.wake.notify_one();
        }
    }

    fn chores(&self) -> MutexGuard<'_, Vec<Chore>> {
        self.chores.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn lock(&self) -> MutexGuard<'_, Vec<Weak<Alarm>>> {
        self.alarms.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn watch(&self) {
        loop {
            let alarms = self.lock();
            let (now, next_check) = (now(), self.next_check.load(SeqCst));
            if now < next_check {
                drop(self.wake.wait_timeout(alarms, Duration::from_nanos(next_check - now)));
                continue;
            }
            // From here on, a call that is armed either is seen below or lowers this itself.
            self.next_check.store(NEVER, SeqCst);
            self.looks_soon.store(false, SeqCst);
            let watched = alarms.clone();
            drop(alarms);
            for alarm in watched.iter().filter_map(Weak::upgrade) {
                self.next_check.fetch_min(alarm.check(now), SeqCst);
            }
            let due: Vec<_> = self.chores().extract_if(.., |(due, _)| *due <= now).collect();
            for (_, mut chore) in due {
                if chore() {
                    self.chores().push((now + SECOND, chore));
                }
            }
            let next_chore = self.chores().iter().map(|(due, _)| *due).min();
            self.next_check.fetch_min(next_chore.unwrap_or(NEVER), SeqCst);
        }
    }
}

/// Starts a thread that takes none of the program's signals.
pub fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<thread::JoinHandle<()>> {
    // SAFETY: signal sets are plain data, and the caller's mask is put back.
    unsafe {
        let (mut all, mut before) = (mem::zeroed(), mem::zeroed());
        libc::sigfillset(&raw mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &raw const all, &raw mut before);
        let thread = thread::Builder::new().name(name.into()).spawn(work);
        libc::pthread_sigmask(libc::SIG_SETMASK, &raw const before, ptr::null_mut());
        thread.map_err(Error::host("start a thread"))
    }
}
