// SPDX-License-Identifier: MIT OR Apache-2.0

//! The time between a guest's death and the end of its engine.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use super::{MOMENT, News, Supervisor, TICK};
use crate::Failure;
use crate::control::owner::Holder;
use crate::engine::Process;

impl Supervisor {
    /// Examines a guest that has died, and keeps it for as long as the user asked.
    pub(super) fn post_mortem(
        &mut self,
        failure: &mut Failure,
        engine: &mut Process,
        may_keep: bool,
    ) {
        let (owner, aftermath) = (Arc::clone(&self.owner), self.plan.aftermath.clone());
        let mut is_wanted = true;
        // The engine's answers queue up behind its other news, so that must still be read.
        failure.places = thread::scope(|scope| {
            let examiner = scope.spawn(|| aftermath.examine(&owner));
            while !examiner.is_finished() {
                is_wanted &= self.take_note(MOMENT);
                if !is_wanted {
                    // That ends the examiner's wait, even for an engine that does not answer.
                    engine.end(false);
                }
            }
            examiner.join().unwrap_or_default()
        });
        if may_keep && aftermath.keeps_guest() && self.owner.is_held_by(Holder::Crash) {
            self.plan.artifacts.console.flush();
            self.announce(&Failure {
                last_messages: self.plan.artifacts.console.unseen(),
                ..failure.clone()
            });
            while is_wanted && self.overdue().is_none() {
                is_wanted = self.take_note(TICK);
            }
        }
    }

    /// Logs one piece of news about a dead guest, and says whether there is a point in keeping it.
    fn take_note(&mut self, patience: Duration) -> bool {
        match self.news.recv_timeout(patience) {
            Ok(News::Console(bytes)) => self.plan.artifacts.console.push(&bytes, |_| {}),
            Ok(News::EngineLog(bytes)) => self.plan.artifacts.engine_log.push(&bytes, |_| {}),
            Ok(News::EngineGone) => {
                // `finish` waits for it. There is room, since nothing else of the engine is left.
                let _ = self.owner.news.try_send(News::EngineGone);
                return false;
            }
            Ok(News::Stop(_) | News::Signalled(_) | News::Shutdown) => return false,
            _ => {}
        }
        true
    }
}
