// SPDX-License-Identifier: MIT OR Apache-2.0

//! When to stop waiting for a command that was asked to end.
//!
//! A command that takes a signal and goes on is waited for, as a local one would be. But neither a
//! guest that cannot run nor a reader that does not read may keep this process alive.

use std::time::{Duration, Instant};

use crate::signals::{SIGINT, SIGTERM};
use crate::{Exit, Failure};

/// How long output that nobody reads may hold up a timeout or a stop.
const FLUSH_AFTER_STOP: Duration = Duration::from_secs(1);
/// The same for a command that a signal has ended. Its children have one second of this.
const FLUSH_AFTER_SIGNAL: Duration = Duration::from_secs(4);
/// How long a command on a terminal gets to act on a signal, which an interactive shell ignores.
const HANG_UP_AFTER: Duration = Duration::from_secs(2);
/// How long the guest gets to deliver a signal.
const DELIVERY_TIMEOUT: Duration = Duration::from_secs(5);
/// What the supervisor gets on top of that, to report a guest that hangs.
const HANG_REPORT_TIMEOUT: Duration = Duration::from_secs(3);

pub struct Deadlines {
    has_terminal: bool,
    /// Whether the VM is this process's.
    is_supervised: bool,
    /// The last one that asked for the end.
    signal: Option<u8>,
    delivery: Option<Instant>,
    /// When the command's own time runs out, and how much it had.
    limit: Option<(Instant, Duration)>,
    /// With the signal or the failure to report then.
    end: Option<(Instant, Result<u8, Failure>)>,
}

impl Deadlines {
    pub fn new(has_terminal: bool, is_supervised: bool) -> Self {
        Self { has_terminal, is_supervised, signal: None, delivery: None, limit: None, end: None }
    }

    /// This process got `signal`. If the command `has_ended`, only a reader can be in the way.
    pub fn signalled(&mut self, signal: u8, has_ended: bool) {
        let is_first = self.signal.replace(signal).is_none();
        let limit = match (self.is_supervised, signal) {
            _ if has_ended => return self.end = Some((Instant::now(), Ok(signal))),
            _ if self.has_terminal => return self.end_in(HANG_UP_AFTER, Ok(signal)),
            // After one Ctrl-C, the report on a hung guest and its core may take their time.
            (true, SIGINT) if is_first => return,
            (true, _) => DELIVERY_TIMEOUT + HANG_REPORT_TIMEOUT,
            (false, _) => DELIVERY_TIMEOUT,
        };
        self.delivery.get_or_insert(Instant::now() + limit);
    }

    pub fn limit(&mut self, start: Instant, limit: Duration) {
        self.limit = start.checked_add(limit).map(|deadline| (deadline, limit));
    }

    pub fn drop_limit(&mut self) {
        self.limit = None;
    }

    /// The failure to report, if the command's time has just run out. The caller kills it.
    pub fn take_timeout(&mut self, now: Instant) -> Option<Failure> {
        let (_, limit) = self.limit.take_if(|(deadline, _)| *deadline <= now)?;
        let failure = Failure::timed_out(format!("timed out after {limit:?}"));
        self.end_in(FLUSH_AFTER_SIGNAL, Err(failure.clone()));
        Some(failure)
    }

    pub fn signal(&self) -> Option<u8> {
        self.signal
    }

    pub fn delivered(&mut self) {
        self.delivery = None;
    }

    /// The command's process is gone. If it had dealt with Ctrl-C and gone on, all its output is owed.
    pub fn exited(&mut self, exit: &Exit) {
        let came_late = self.delivery.take().is_some();
        if let Some(signal) = self.signal
            && (came_late || signal == SIGTERM || *exit == Exit::Signal(signal))
        {
            self.end_in(FLUSH_AFTER_SIGNAL, Ok(signal));
        }
    }

    /// The guest is gone.
    pub fn lost(&mut self, failure: &Failure) {
        self.delivery = None;
        if self.signal.is_some() || failure.is_timeout_or_signal() {
            self.end = Some((Instant::now() + FLUSH_AFTER_STOP, Err(failure.clone())));
        }
    }

    fn end_in(&mut self, time: Duration, cause: Result<u8, Failure>) {
        self.end.get_or_insert((Instant::now() + time, cause));
    }

    pub fn time_left(&self) -> Duration {
        let first = self
            .end
            .iter()
            .map(|(deadline, _)| *deadline)
            .chain(self.delivery)
            .chain(self.limit.map(|it| it.0))
            .min();
        first.map_or(Duration::MAX, |deadline| deadline.saturating_duration_since(Instant::now()))
    }

    /// The signal or the failure to end with, if a deadline has passed.
    pub fn overdue(&self, now: Instant) -> Option<Result<u8, Failure>> {
        match &self.end {
            Some((deadline, cause)) if *deadline <= now => Some(cause.clone()),
            _ => self.delivery.filter(|deadline| *deadline <= now).and(self.signal).map(Ok),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn gives_up(deadlines: &Deadlines) -> bool {
        deadlines.overdue(Instant::now() + Duration::from_secs(60)).is_some()
    }

    #[test]
    fn a_command_that_has_its_signal_is_waited_for_until_it_dies_of_it() {
        let mut deadlines = Deadlines::new(false, false);
        deadlines.signalled(SIGINT, false);
        assert!(gives_up(&deadlines));
        deadlines.delivered();
        assert!(!gives_up(&deadlines));
        deadlines.exited(&Exit::Code(0));
        assert!(!gives_up(&deadlines));
        deadlines.exited(&Exit::Signal(SIGINT));
        assert!(gives_up(&deadlines));
    }
}
