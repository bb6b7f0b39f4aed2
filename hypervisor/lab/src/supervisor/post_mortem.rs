// SPDX-License-Identifier: MIT OR Apache-2.0

//! The time between a guest's death and the end of its engine.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use fclab_engine::Event as EngineEvent;

use super::{Attempt, SHORT_WAIT, Supervisor, TICK};
use crate::Failure;
use crate::control::server::PausedBy;
use crate::event::{Event, Reply};

/// What is to become of a dead guest.
enum Wish {
    Keep,
    End,
    Reset(Reply<u64>),
}

impl Supervisor {
    /// Examines a guest that has died, and keeps it for as long as the user asked. One that has a
    /// checkpoint is kept until the request for its reset, which this then gives.
    pub(super) fn post_mortem(
        &mut self,
        failure: &mut Failure,
        attempt: &mut Attempt,
        may_keep: bool,
    ) -> Option<Reply<u64>> {
        let (server, on_crash) = (Arc::clone(&self.server), self.plan.on_crash.clone());
        let mut wish = Wish::Keep;
        // The engine's answers queue up behind its other events, so those must still be read.
        failure.places = thread::scope(|scope| {
            let examiner = scope.spawn(|| on_crash.examine(&server));
            while !examiner.is_finished() {
                self.drain_one(SHORT_WAIT, &mut wish);
                if let Wish::End = wish {
                    // That ends the examiner's wait, even for an engine that does not answer.
                    attempt.instance.process.end(false);
                }
            }
            examiner.join().unwrap_or_default()
        });
        // Each core needs a VM of its own, which it is called after.
        let may_reset = attempt.checkpoint.is_some() && on_crash.core.is_none();
        let is_wanted = may_keep && on_crash.keeps_guest || may_reset;
        if is_wanted && self.server.is_paused_by(PausedBy::Crash) {
            self.plan.artifacts.console.flush();
            self.announce(&self.with_console(failure.clone()));
            while matches!(wish, Wish::Keep) && self.overdue().is_none() {
                self.drain_one(TICK, &mut wish);
            }
        }
        match wish {
            Wish::Reset(reply) if may_reset => Some(reply),
            _ => None,
        }
    }

    /// Logs one event of a dead guest, or takes it for a wish.
    fn drain_one(&mut self, timeout: Duration, wish: &mut Wish) {
        match self.inbox.next(timeout) {
            Some(Event::Engine(EngineEvent::Exited)) => {
                // `finish` waits for it.
                self.inbox.put_back(Event::Engine(EngineEvent::Exited));
                *wish = Wish::End;
            }
            Some(Event::Stop(_) | Event::Signalled(_)) => *wish = Wish::End,
            Some(Event::Reset(reply)) if !matches!(wish, Wish::End) => *wish = Wish::Reset(reply),
            Some(other) => self.log(other),
            None => {}
        }
    }
}
