// SPDX-License-Identifier: MIT OR Apache-2.0

//! The supervisor's events.
//!
//! The engine's answers queue up behind its other events. So whoever waits for an answer must go on
//! taking those, and they are kept here until their turn.

use std::collections::VecDeque;
use std::sync::mpsc::{Receiver, SyncSender};
use std::thread;
use std::time::Duration;

use fclab_engine::Event as EngineEvent;

use crate::event::Event;

pub struct Inbox {
    events: Receiver<Event>,
    sender: SyncSender<Event>,
    kept: VecDeque<Event>,
}

/// Says that the work is over, however it ends.
struct Finish<'a>(&'a SyncSender<Event>);

impl Drop for Finish<'_> {
    fn drop(&mut self) {
        let _ = self.0.send(Event::Done);
    }
}

impl Inbox {
    pub fn new(events: Receiver<Event>, sender: SyncSender<Event>) -> Self {
        Self { events, sender, kept: VecDeque::new() }
    }

    pub fn next(&mut self, timeout: Duration) -> Option<Event> {
        self.kept.pop_front().or_else(|| self.events.recv_timeout(timeout).ok())
    }

    /// Makes `event` the next one.
    pub fn put_back(&mut self, event: Event) {
        self.kept.push_front(event);
    }

    /// Does `work` on another thread. It must soon pause the guest, since all events are kept
    /// meanwhile. It gets a way to mark a [cut](Self::take_until_cut) among them.
    pub fn beside<T: Send>(&mut self, work: impl FnOnce(&dyn Fn()) -> T + Send) -> T {
        let sender = &self.sender;
        thread::scope(|scope| {
            let worker = scope.spawn(move || {
                let _finish = Finish(sender);
                work(&|| drop(sender.send(Event::Cut)))
            });
            self.kept.extend(self.events.iter().take_while(|it| !matches!(it, Event::Done)));
            worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }

    /// Drops all that an engine has said, which has been killed.
    pub fn drop_engine(&mut self, timeout: Duration) {
        while let Ok(event) = self.events.recv_timeout(timeout) {
            match event {
                Event::Engine(EngineEvent::Exited) => break,
                Event::Engine(_) => {}
                other => self.kept.push_back(other),
            }
        }
    }

    /// Those that were kept, which stay.
    pub fn engine_events(&self) -> impl Iterator<Item = &EngineEvent> {
        self.kept.iter().filter_map(|it| if let Event::Engine(it) = it { Some(it) } else { None })
    }

    /// Takes the engine's events from before the cut. Requests and signals stay.
    pub fn take_until_cut(&mut self) -> Vec<Event> {
        let cut = self.kept.iter().position(|it| matches!(it, Event::Cut)).map_or(0, |at| at + 1);
        let is_past = |event: &Event| match event {
            Event::Engine(event) => !matches!(event, EngineEvent::Exited),
            other => matches!(other, Event::Stuck(_) | Event::Cut),
        };
        let (past, rest): (Vec<_>, Vec<_>) = self.kept.drain(..cut).partition(is_past);
        rest.into_iter().rev().for_each(|event| self.put_back(event));
        past
    }
}
