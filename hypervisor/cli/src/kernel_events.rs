// SPDX-License-Identifier: MIT OR Apache-2.0

//! Tells the user when the guest's kernel warns or kills a process.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use fclab_lab::{KERNEL_EVENTS_MAX, KernelEvent, KernelEventKind as Kind, KernelEvents};

use crate::log::notice;

/// Events are shown in batches, after what the command wrote just before them.
const BATCH_TIME: Duration = Duration::from_millis(500);
/// The rest of a batch is only counted.
const SHOWN_MAX: usize = 10;

/// Prints on a thread of its own, since stderr may block. Dropping it waits for that.
pub struct Reporter {
    /// `None` ends the thread.
    events: SyncSender<Option<KernelEvent>>,
    missed: Arc<AtomicU64>,
    thread: Option<JoinHandle<()>>,
}

impl Reporter {
    pub fn start() -> Self {
        let (events, queue) = mpsc::sync_channel(KERNEL_EVENTS_MAX);
        let missed = Arc::<AtomicU64>::default();
        let counter = Arc::clone(&missed);
        Self { events, missed, thread: Some(thread::spawn(move || report(&queue, &counter))) }
    }

    /// It never waits.
    pub fn listener(
        &self,
        is_reported: fn(Kind) -> bool,
    ) -> impl FnMut(&KernelEvent) + Send + use<> {
        let (events, missed) = (self.events.clone(), Arc::clone(&self.missed));
        move |event| {
            if is_reported(event.kind) && events.try_send(Some(event.clone())).is_err() {
                missed.fetch_add(1, Ordering::Relaxed);
            }
        }
    }
}

impl Drop for Reporter {
    fn drop(&mut self) {
        let _ = self.events.send(None);
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

fn report(queue: &Receiver<Option<KernelEvent>>, missed: &AtomicU64) {
    let (mut advised, mut is_over) = (BTreeSet::new(), false);
    while !is_over && let Ok(Some(first)) = queue.recv() {
        let (mut batch, deadline) = (vec![first], Instant::now() + BATCH_TIME);
        while let Some(left) = deadline.checked_duration_since(Instant::now()).filter(|_| !is_over)
        {
            match queue.recv_timeout(left) {
                // One of each kind gets through a flood of another.
                Ok(Some(event))
                    if batch.len() < SHOWN_MAX || batch.iter().all(|it| it.kind != event.kind) =>
                {
                    batch.push(event);
                }
                Ok(Some(_)) => _ = missed.fetch_add(1, Ordering::Relaxed),
                Ok(None) => is_over = true,
                Err(_) => break,
            }
        }
        show(&batch, missed.swap(0, Ordering::Relaxed), &mut advised);
    }
}

/// Prints those that a VM has kept.
pub fn show_all(events: &KernelEvents) {
    let unkept = events.count.saturating_sub(events.first.len() as u64);
    show(&events.first, unkept, &mut BTreeSet::new());
}

fn show(events: &[KernelEvent], missed: u64, advised: &mut BTreeSet<Kind>) {
    for event in events {
        let source = event.source.as_ref().map(|place| format!(" ({place})")).unwrap_or_default();
        event.lines.iter().for_each(|line| notice(format_args!("{line}{source}")));
        advice(event.kind).filter(|_| advised.insert(event.kind)).into_iter().for_each(notice);
    }
    if missed > 0 {
        notice(format_args!(
            "the kernel made {missed} more reports; `dmesg` in the guest has them"
        ));
    }
}

fn advice(kind: Kind) -> Option<&'static str> {
    Some(match kind {
        Kind::Warning => {
            "-v shows the whole warning, and `-a panic_on_warn=1` makes it end the run"
        }
        Kind::Oops => {
            "-v shows the whole oops, and `-a oops=panic --on-crash pause` keeps it for gdb"
        }
        Kind::FastcallFault => {
            "`fclab trace --steps` shows the instruction, and with `--wait-gdb` gdb stops at the fault"
        }
        Kind::OutOfMemory => "give the guest more with --memory",
        Kind::UnknownArgument => "check its spelling in --append; --env sets a command's variables",
        _ => return None,
    })
}
