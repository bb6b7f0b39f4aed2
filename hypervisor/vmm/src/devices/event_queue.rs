// SPDX-License-Identifier: MIT OR Apache-2.0

//! Events that a vCPU must not wait for. A doorbell may be rung with interrupts off.

use std::sync::mpsc::{self, SyncSender};
use std::sync::{Arc, Weak};
use std::{io, mem, thread};

use parking_lot::Mutex;

use crate::{Event, EventSink};

/// No event overtakes one that was posted. So when the owner hears that a command has ended or the
/// kernel has died, it has every frame that was sent before.
pub struct EventQueue {
    /// Each device limits how many of its events can be here.
    waiting: Mutex<Vec<Event>>,
    /// Locked during a delivery, which keeps the order.
    sink: Mutex<EventSink>,
    doorbell: SyncSender<()>,
}

impl EventQueue {
    pub fn new(sink: EventSink) -> io::Result<Arc<Self>> {
        let (doorbell, rings) = mpsc::sync_channel(1);
        let queue = Arc::new(Self { waiting: Mutex::default(), sink: Mutex::new(sink), doorbell });
        let weak: Weak<Self> = Arc::downgrade(&queue);
        thread::Builder::new().name("events".into()).spawn(move || {
            rings.into_iter().filter_map(|()| weak.upgrade()).for_each(|queue| queue.flush());
        })?;
        Ok(queue)
    }

    /// Two ways in: one that may block as the sink does, and one that never blocks.
    pub fn sinks(self: &Arc<Self>) -> (EventSink, EventSink) {
        let (direct, queue) = (Arc::clone(self), Arc::clone(self));
        let post = move |event| {
            queue.waiting.lock().push(event);
            // If the channel is full, the thread is yet to look.
            let _ = queue.doorbell.try_send(());
        };
        (Arc::new(move |event| direct.deliver(Some(event))), Arc::new(post))
    }

    pub fn flush(&self) {
        self.deliver(None);
    }

    fn deliver(&self, last: Option<Event>) {
        let sink = self.sink.lock();
        let waiting = mem::take(&mut *self.waiting.lock());
        waiting.into_iter().chain(last).for_each(&**sink);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn posting_does_not_wait_and_is_not_overtaken() {
        let (sender, events) = mpsc::sync_channel(0);
        let queue = EventQueue::new(Arc::new(move |event| sender.send(event).unwrap()));
        let (send, post) = queue.unwrap().sinks();
        let numbered = |nic| Event::FramesTaken { nic };
        (0..100).map(numbered).for_each(&*post);
        thread::spawn(move || send(Event::Panicked));
        assert!(events.iter().take(101).eq((0..100).map(numbered).chain([Event::Panicked])));
    }
}
