// SPDX-License-Identifier: MIT OR Apache-2.0

//! A pool's VMs between calls: their reset, and the release of their memory.

use std::mem;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

use crate::fork::PerProcess;
use crate::machine::Vm;
use crate::start_up::Snapshot;
use crate::{Options, Result};

/// With this many VMs waiting for the background reset, a caller resets one itself.
const BACKLOG: usize = 2;
/// Resetting this many pages costs less than waking a thread, and changing to another vCPU.
const NOT_WORTH_A_THREAD: usize = 64;

pub struct Vms {
    pub snapshot: Snapshot,
    pub options: Options,
    idle: PerProcess<Mutex<Idle>>,
    work: PerProcess<Condvar>,
}

#[derive(Default)]
struct Idle {
    clean: Vec<Parked>,
    used: Vec<Parked>,
    is_closed: bool,
    /// Whether `sweep` is due to run.
    is_swept: bool,
}

struct Parked {
    vm: Box<Vm>,
    /// Which thread ran it last. A vCPU that changes threads makes older kernels wait for an RCU
    /// grace period.
    thread: usize,
    /// Whether a sweep has found it here.
    is_stale: bool,
}

#[inline]
fn this_thread() -> usize {
    thread_local!(static MARK: u8 = const { 0 });
    MARK.with(|mark| (&raw const *mark).addr())
}

impl Vms {
    pub fn new(snapshot: Snapshot, options: Options) -> Self {
        Self { snapshot, options, idle: PerProcess::new(), work: PerProcess::new() }
    }

    #[inline(always)]
    fn lock(&self) -> MutexGuard<'_, Idle> {
        self.idle.get().lock().unwrap_or_else(PoisonError::into_inner)
    }

    #[inline(always)]
    pub fn take(&self) -> Result<Box<Vm>> {
        let (mut idle, thread) = (self.lock(), this_thread());
        match idle.clean.pop_if(|parked| parked.thread == thread) {
            Some(parked) => Ok(parked.vm),
            None => self.take_another(idle),
        }
    }

    fn take_another(&self, mut idle: MutexGuard<'_, Idle>) -> Result<Box<Vm>> {
        let own = idle.clean.iter().rposition(|parked| parked.thread == this_thread());
        if let Some(place) = own.or(idle.clean.len().checked_sub(1)) {
            return Ok(idle.clean.swap_remove(place).vm);
        }
        let used = (idle.used.len() >= BACKLOG).then(|| idle.used.pop()).flatten();
        drop(idle);
        match used {
            Some(Parked { mut vm, .. }) => vm.reset(&self.snapshot.memory).map(|()| vm),
            None => self.snapshot.spawn().map(Box::new),
        }
    }

    #[inline]
    pub fn give_back(self: &Arc<Self>, mut vm: Box<Vm>, has_cleaner: bool) {
        if vm.is_poisoned || self.options.keep == 0 {
            return;
        }
        let is_for_cleaner = has_cleaner && vm.memory.dirty_pages() > NOT_WORTH_A_THREAD;
        if !is_for_cleaner {
            self.reset_and_park(vm, this_thread());
        } else if let Some(mut idle) = self.room() {
            idle.used.push(Parked { vm, thread: this_thread(), is_stale: false });
            drop(idle);
            self.work.get().notify_one();
        }
    }

    /// The lists, if they have room. A VM that finds none is destroyed outside the lock.
    #[inline(always)]
    fn room(&self) -> Option<MutexGuard<'_, Idle>> {
        let idle = self.lock();
        (idle.clean.len() + idle.used.len() < self.options.keep && !idle.is_closed).then_some(idle)
    }

    #[inline(always)]
    fn reset_and_park(self: &Arc<Self>, mut vm: Box<Vm>, thread: usize) {
        if vm.reset(&self.snapshot.memory).is_ok()
            && let Some(mut idle) = self.room()
        {
            if vm.memory.is_worth_releasing() && !mem::replace(&mut idle.is_swept, true) {
                let vms = Arc::downgrade(self);
                vm.alarm.every_second(move || vms.upgrade().is_some_and(|it| it.sweep()));
            }
            idle.clean.push(Parked { vm, thread, is_stale: false });
        }
    }

    /// Releases the memory of the VMs that no call has used since the last sweep. Returns whether
    /// any VM still has some.
    fn sweep(&self) -> bool {
        let mut idle = self.lock();
        let is_due = |parked: &mut Parked| {
            mem::replace(&mut parked.is_stale, true) && parked.vm.memory.is_worth_releasing()
        };
        let due: Vec<_> = idle.clean.extract_if(.., is_due).collect();
        let has_more = idle.clean.iter().any(|parked| parked.vm.memory.is_worth_releasing());
        idle.is_swept = has_more;
        drop(idle);
        for mut parked in due {
            if parked.vm.release_memory().is_ok()
                && let Some(mut idle) = self.room()
            {
                idle.clean.insert(0, parked);
            }
        }
        has_more
    }

    /// Resets VMs until the pool is closed.
    pub fn clean(self: &Arc<Self>) {
        loop {
            let has_no_work = |idle: &mut Idle| idle.used.is_empty() && !idle.is_closed;
            let idle = self.work.get().wait_while(self.lock(), has_no_work);
            let next = idle.unwrap_or_else(PoisonError::into_inner).used.pop();
            let Some(parked) = next else { return };
            self.reset_and_park(parked.vm, parked.thread);
        }
    }

    pub fn close(&self) {
        let _vms = mem::replace(&mut *self.lock(), Idle { is_closed: true, ..Idle::default() });
        self.work.get().notify_one();
    }
}
