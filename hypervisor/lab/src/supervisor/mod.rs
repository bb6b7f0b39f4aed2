// SPDX-License-Identifier: MIT OR Apache-2.0

//! The thread that starts an engine, watches over its guest, and ends it.

mod inbox;
mod post_mortem;
mod snapshots;
mod start;
mod stuck;

use std::mem;
use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender};
use std::time::{Duration, Instant};

use fclab_engine::{Devices, Event as EngineEvent, Instance};
use fclab_protocol::agent::{FromGuest, ToGuest};
use fclab_protocol::wire::Decoder;
use fclab_vmm::Stop;
use tracing::warn;

use self::inbox::Inbox;
use self::start::Stage;
pub use self::start::{BootRecord, StartKind};
use self::stuck::StallDetector;
use crate::artifacts::Artifacts;
use crate::control::server::{PausedBy, Server};
use crate::event::Event;
use crate::job::table::Jobs;
use crate::signals::{SIGINT, SIGPIPE};
use crate::snapshot::Conversation;
use crate::watchdog::{Alarm, Phase, Symptom, Watchdog};
use crate::{Failure, Outcome, Plan};

const SHORT_WAIT: Duration = Duration::from_millis(10);
const TICK: Duration = Duration::from_millis(100);
/// How long to wait for the last output of an engine that was killed.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a client's pause or breakpoint may keep a signal from the command.
const HELD_SIGNAL_LIMIT: Duration = Duration::from_secs(3);

/// Why the watch ends.
enum End {
    /// Its reason says it all.
    Plain(Failure),
    OuterHung,
    EngineGone,
    /// The guest's console explains it.
    Guest(Failure),
}

pub struct Supervisor {
    plan: Plan,
    inbox: Inbox,
    server: Arc<Server>,
    /// Gets the end of the boot.
    booted: Sender<Result<BootRecord, Failure>>,
    started: Instant,
}

/// The state of one attempt to start.
struct Attempt {
    instance: Instance,
    stage: Stage,
    start: StartKind,
    is_from_cache: bool,
    decoder: Decoder,
    watchdog: Watchdog,
    retries: u32,
    /// Unlike a line on the console, pvpanic is beyond doubt.
    has_panicked: bool,
    stall_detector: Option<StallDetector>,
    /// A signal since which the guest has not answered, and its time.
    signal: Option<(u8, Instant)>,
    checkpoint: Option<Conversation>,
}

impl Supervisor {
    pub fn new(
        plan: Plan,
        events: Receiver<Event>,
        server: Arc<Server>,
        booted: Sender<Result<BootRecord, Failure>>,
    ) -> Self {
        let inbox = Inbox::new(events, server.events.clone());
        Self { plan, inbox, server, booted, started: Instant::now() }
    }

    /// Runs for as long as the guest does. The engine's process dies with the calling thread.
    pub fn run(mut self) {
        let failure = self.run_attempt(0);
        self.server.attach(None);
        self.plan.claim = None;
        self.plan.spec.devices = Devices::default();
        self.plan.artifacts = Artifacts::default();
        self.announce(&failure);
        self.server.close();
    }

    fn announce(&self, failure: &Failure) {
        self.server.announce(failure);
        let _ = self.booted.send(Err(failure.clone()));
    }

    fn run_attempt(&mut self, retries: u32) -> Failure {
        let mut attempt = match self.launch(retries) {
            Ok(attempt) => attempt,
            Err(failure) => return failure,
        };
        let end = self.watch_to_the_end(&mut attempt);
        let how = self.finish(&mut attempt.instance, matches!(end, End::EngineGone));
        if attempt.has_not_woken(&end) {
            drop(attempt);
            self.give_up_warm_start();
            return self.run_attempt(retries + 1);
        }

        let with_engine_log = |reason| Failure {
            last_messages: self.plan.artifacts.engine_log.unseen(),
            ..Failure::engine(reason)
        };
        match end {
            End::Plain(failure) => failure,
            End::Guest(failure) => self.with_console(failure),
            End::EngineGone => with_engine_log(format!("{how}; `fclab doctor` checks this host")),
            End::OuterHung if retries > 0 => with_engine_log(
                "the emulated host hung twice while booting; on a busy machine raise \
                 FCLAB_OUTER_BOOT_TIMEOUT, or use --engine qemu"
                    .into(),
            ),
            End::OuterHung => {
                warn!("the emulated host hung while booting; trying once more");
                self.run_attempt(retries + 1)
            }
        }
    }

    fn with_console(&self, failure: Failure) -> Failure {
        Failure { last_messages: self.plan.artifacts.console.unseen(), ..failure }
    }

    fn overdue(&self) -> Option<Duration> {
        self.plan.timeouts.total.filter(|&limit| self.started.elapsed() >= limit)
    }

    /// Kills the engine, logs its last output, and says how it ended.
    fn finish(&mut self, instance: &mut Instance, is_gone: bool) -> String {
        let how = instance.process.end(is_gone);
        while !is_gone && let Some(event) = self.inbox.next(DRAIN_TIMEOUT) {
            match event {
                Event::Engine(EngineEvent::Exited) => break,
                other => self.log(other),
            }
        }
        self.plan.artifacts.console.flush();
        self.plan.artifacts.engine_log.flush();
        how
    }

    /// Logs the event, if it is output.
    fn log(&mut self, event: Event) {
        let Artifacts { console, engine_log, .. } = &mut self.plan.artifacts;
        match event {
            Event::Engine(EngineEvent::Console(bytes)) => console.push(&bytes, |_| {}),
            Event::Engine(EngineEvent::Log(bytes)) => engine_log.push(&bytes, |_| {}),
            _ => {}
        }
    }

    /// Examines a guest that dies, and goes on if that is then reset.
    fn watch_to_the_end(&mut self, attempt: &mut Attempt) -> End {
        loop {
            let mut end = self.watch(attempt);
            attempt.stall_detector = None;
            let has_not_woken = attempt.has_not_woken(&end);
            let End::Guest(failure) = &mut end else { return end };
            if !failure.is_crash() || has_not_woken {
                return end;
            }
            // Ctrl-C is how a user gets at a hung guest. Any other signal wants this process gone.
            let may_keep = attempt.signal.is_none_or(|(signal, _)| signal == SIGINT);
            let Some(reply) = self.post_mortem(failure, attempt, may_keep) else { return end };
            if let Break(end) = self.reset(attempt, &reply) {
                return end;
            }
        }
    }

    fn watch(&mut self, attempt: &mut Attempt) -> End {
        let mut last_tick = Instant::now();
        loop {
            if let Some(event) = self.inbox.next(TICK)
                && let Break(end) = self.on_event(attempt, event)
            {
                return end;
            }
            if let Some(limit) = self.overdue() {
                let has_booted = attempt.watchdog.phase() == Phase::Running;
                let when = if has_booted { "" } else { ", during the boot" };
                let reason = format!("timed out after {limit:?}{when}");
                return End::Guest(Failure::timed_out(reason));
            }
            if self.plan.artifacts.console.has_lost_reader {
                return End::Plain(Failure::stopped(SIGPIPE));
            }
            if let Some((signal, since)) = attempt.signal
                && since.elapsed() >= HELD_SIGNAL_LIMIT
                && self.server.is_held()
            {
                return End::Plain(Failure::stopped(signal));
            }
            let elapsed = mem::replace(&mut last_tick, Instant::now()).elapsed();
            let counted = if self.server.is_held() { Duration::ZERO } else { elapsed };
            match attempt.watchdog.tick(counted) {
                None => {}
                Some(Alarm::Ping) if attempt.has_panicked => {}
                Some(Alarm::Ping) => attempt.instance.agent.try_send(&ToGuest::Ping),
                Some(Alarm::OuterHung) => return End::OuterHung,
                Some(Alarm::Dead(failure)) => return End::Guest(failure),
            }
        }
    }

    fn on_event(&mut self, attempt: &mut Attempt, event: Event) -> ControlFlow<End> {
        match event {
            Event::Engine(event) => return self.on_engine_event(attempt, event),
            Event::Stuck(failure) => return Break(End::Guest(failure)),
            // A guest that is paused cannot act on the signal.
            Event::Signalled(signal) if self.server.is_paused_by(PausedBy::User) => {
                return Break(End::Plain(Failure::stopped(signal)));
            }
            Event::Signalled(signal) => {
                let since = attempt.signal.map_or_else(Instant::now, |(_, since)| since);
                attempt.signal = Some((signal, since));
                attempt.watchdog.suspect(Symptom::Signalled);
            }
            Event::Stop(failure) => return Break(End::Plain(failure)),
            Event::Snapshot(path, reply) => return self.snapshot(attempt, &path, &reply),
            Event::Checkpoint(reply) => return self.checkpoint(attempt, &reply),
            Event::Reset(reply) => return self.reset(attempt, &reply),
            Event::Modules(loaded, reply) => {
                let files: Vec<_> = loaded.iter().map(|it| it.file.clone().into()).collect();
                self.plan.modules_folder.iter().for_each(|it| it.set_users_modules(&files));
                self.plan.classifier.set_modules(&self.server.replace_users_modules(loaded));
                let _ = reply.send(Ok(()));
            }
            Event::Cut | Event::Done => {}
        }
        Continue(())
    }

    fn on_engine_event(&mut self, attempt: &mut Attempt, event: EngineEvent) -> ControlFlow<End> {
        attempt.stage.record(&event);
        match event {
            EngineEvent::Console(bytes) => {
                let mut look = |line: &str| {
                    if let Some(symptom) = Symptom::in_line(line) {
                        attempt.watchdog.suspect(symptom);
                    }
                };
                self.plan.artifacts.console.push(&bytes, &mut look);
                // The decompressor halts in mid-line.
                look(&self.plan.artifacts.console.unfinished());
            }
            EngineEvent::Log(bytes) => self.plan.artifacts.engine_log.push(&bytes, |_| {}),
            EngineEvent::Agent(bytes) => {
                attempt.decoder.push(&bytes);
                while let Some(message) = attempt.decoder.pop().transpose() {
                    match message {
                        Ok(message) => self.on_message(attempt, message)?,
                        Err(error) => return Break(End::Guest(Failure::garbled(error))),
                    }
                }
            }
            EngineEvent::Started => self.on_started(attempt),
            EngineEvent::Trapped(cpu, state) => match self.plan.early_stop.take() {
                Some(early_stop) => early_stop.begin(&self.server, cpu),
                None => self.server.on_trap(cpu, state),
            },
            EngineEvent::Panicked => {
                attempt.has_panicked = true;
                attempt.watchdog.suspect(Symptom::Panicked);
            }
            EngineEvent::ProtocolError(how) => return Break(End::Plain(Failure::garbled(how))),
            EngineEvent::Stopped(stop) => {
                // On `qemu`, the guest's last output comes by other sockets. It has no more to say.
                while attempt.instance.vmm.is_none()
                    && let Some(event) = self.inbox.next(SHORT_WAIT)
                {
                    self.on_event(attempt, event)?;
                }
                return Break(End::Guest(stopped(stop, &attempt.watchdog)));
            }
            EngineEvent::Failed(reason) => return Break(End::Plain(Failure::engine(reason))),
            EngineEvent::Exited => return Break(End::EngineGone),
        }
        Continue(())
    }

    fn on_message(&mut self, attempt: &mut Attempt, message: FromGuest) -> ControlFlow<End> {
        attempt.watchdog.heard(matches!(message, FromGuest::Pong) && !attempt.has_panicked);
        match (attempt.watchdog.phase(), message) {
            (phase @ (Phase::Boot | Phase::Running), FromGuest::KernelLog(lines)) => {
                let classifier = &mut self.plan.classifier;
                for line in &lines {
                    if phase == Phase::Boot
                        && let Some(reason) = classifier.ignored_parameter(line)
                    {
                        return Break(End::Plain(Failure::engine(reason)));
                    }
                    if let Some(event) = classifier.push(line) {
                        self.server.on_kernel_event(event);
                    }
                }
            }
            (Phase::Running, FromGuest::Pong) => attempt.signal = None,
            (Phase::Boot | Phase::Running, FromGuest::Job(id, event)) => {
                Jobs::deliver(&self.server.jobs, id, event)
            }
            (Phase::Boot, message) => return self.on_start_message(attempt, message),
            _ => return Break(End::Guest(Failure::garbled("a message out of turn"))),
        }
        Continue(())
    }
}

fn stopped(stop: Stop, watchdog: &Watchdog) -> Failure {
    let crashed = |reason| Failure::new(Outcome::GuestCrashed, reason);
    match stop {
        Stop::KvmFailed(reason) => Failure::engine(format!("KVM cannot run the guest: {reason}")),
        Stop::PowerOff => crashed("the guest powered off"),
        Stop::TripleFault => crashed("the guest kernel crashed with a triple fault"),
        Stop::Reset => watchdog.announced().unwrap_or_else(|| crashed("the guest rebooted")),
    }
}
