// SPDX-License-Identifier: MIT OR Apache-2.0

//! From the launch of an engine to a guest that takes commands.

use std::mem;
use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use fclab_engine::snapshot::Writer;
use fclab_engine::{BootSaver, Event as EngineEvent, EventSink, Instance, Start};
use fclab_protocol::agent::{FromGuest, Present, Setup, ToGuest};
use fclab_protocol::wire::Decoder;
use fclab_util::output::Draft;
use fclab_util::text::printable;
use serde::Serialize;
use tracing::{debug, warn};

use super::stuck::StallDetector;
use super::{Attempt, DRAIN_TIMEOUT, End, Supervisor};
use crate::event::Event;
use crate::plan::Origin;
use crate::snapshot::{BootLogs, WarmSlot};
use crate::watchdog::{Phase, Watchdog};
use crate::{Engine, Failure, Outcome};

/// How the boot went.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct BootRecord {
    /// From the start of the engine until the guest could take commands.
    pub time: Duration,
    /// How often the engine was started again, since the emulated host hung or a warm start failed.
    pub retries: u32,
    /// Whether the guest really booted.
    pub start: StartKind,
}

/// Where a guest has started.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum StartKind {
    /// From a snapshot, the cache's or the user's.
    Warm,
    /// At its kernel's first instruction.
    Cold,
}

/// What the supervisor waits for.
pub enum Stage {
    /// The agent's first word, and then the end of its preload. The guest may be saved after that.
    Boot(Option<Box<Saving>>),
    /// A machine from a snapshot to run.
    Loading,
    /// The first sign of life of a guest from the cache.
    Waking,
    /// The end of the set-up, or nothing.
    Later,
}

pub struct Saving {
    slot: WarmSlot,
    draft: Draft,
    logs: BootLogs,
}

impl Stage {
    /// Keeps what the consoles say in a boot that will be saved.
    pub fn record(&mut self, event: &EngineEvent) {
        if let Self::Boot(Some(saving)) = self {
            record(&mut saving.logs, event);
        }
    }
}

impl Attempt {
    /// Whether `end` is the fault of a snapshot from the cache, and neither the guest's nor the user's.
    pub fn has_not_woken(&self, end: &End) -> bool {
        let is_own = match end {
            End::Plain(failure) => failure.outcome == Outcome::EngineFailed,
            End::Guest(failure) => !failure.is_timeout_or_signal(),
            End::OuterHung | End::EngineGone => true,
        };
        self.is_from_cache && matches!(self.stage, Stage::Loading | Stage::Waking) && is_own
    }
}

impl Supervisor {
    pub(super) fn launch(&mut self, retries: u32) -> Result<Attempt, Failure> {
        let (engine, events) = (self.plan.info.engine, self.server.events.clone());
        let sink: EventSink = Arc::new(move |event| events.send(Event::Engine(event)).is_ok());
        let (mut cached, mut decoder) = (None, Decoder::default());
        let (start, stage) = match &self.plan.origin {
            Origin::Snapshot(restore) => {
                let manifest = &restore.manifest;
                decoder = Decoder::starting_with(&manifest.conversation.unfinished);
                (Start::Saved(&restore.file, &manifest.image, &manifest.files), Stage::Loading)
            }
            Origin::Boot(boot) => match boot.warm.as_ref().and_then(WarmSlot::open) {
                Some(found) => {
                    let (file, booted) = &*cached.insert(found);
                    (Start::Warm(file, &booted.image), Stage::Loading)
                }
                None => {
                    let saving = boot.warm.clone().and_then(|slot| {
                        Some(
                            Saving { draft: slot.draft()?, slot, logs: BootLogs::default() }.into(),
                        )
                    });
                    let start = Start::Boot { linux: &boot.linux, will_save: saving.is_some() };
                    (start, Stage::Boot(saving))
                }
            },
        };
        let instance = self.plan.backend.launch(&self.plan.spec, start, &sink);
        if cached.as_ref().is_some_and(|(file, _)| !file.is_whole()) {
            return self.launch_without_cached(instance.ok(), retries);
        }
        let instance = instance.map_err(|error| {
            Failure::engine(printable(match &self.plan.origin {
                Origin::Boot(_) => format!("cannot start the {engine} engine: {error}"),
                Origin::Snapshot(it) => format!("cannot start from {:?}: {error}", it.path),
            }))
        })?;
        if let Some((_, booted)) = &cached {
            self.plan.artifacts.engine_log.push(&booted.logs.engine, |_| {});
            self.plan.artifacts.console.push(&booted.logs.console, |_| {});
        }
        let is_cold = matches!(stage, Stage::Boot(_));
        let mut attempt = Attempt {
            start: if is_cold { StartKind::Cold } else { StartKind::Warm },
            is_from_cache: cached.is_some(),
            watchdog: Watchdog::new(self.plan.timeouts, Phase::OuterBoot),
            instance,
            stage,
            decoder,
            retries,
            has_panicked: false,
            stall_detector: None,
            signal: None,
            checkpoint: None,
        };
        if engine != Engine::EmulatedKvm && is_cold {
            self.machine_is_up(&mut attempt);
        }
        Ok(attempt)
    }

    /// Drops a damaged snapshot, and the engine that was waiting for it.
    fn launch_without_cached(
        &mut self,
        engine: Option<Instance>,
        retries: u32,
    ) -> Result<Attempt, Failure> {
        if let Some(mut instance) = engine {
            instance.process.end(false);
            self.inbox.drop_engine(DRAIN_TIMEOUT);
        }
        if let Origin::Boot(boot) = &mut self.plan.origin {
            // One that cannot be removed must not be found again.
            boot.warm.take_if(|slot| !slot.discard());
        }
        self.launch(retries)
    }

    /// The next attempt boots, and saves nothing.
    pub(super) fn give_up_warm_start(&mut self) {
        warn!("the guest in the cache does not start, so it is dropped; booting");
        self.server.attach(None);
        if let Origin::Boot(boot) = &mut self.plan.origin {
            boot.warm.take().as_ref().map(WarmSlot::discard);
        }
    }

    fn machine_is_up(&self, attempt: &mut Attempt) {
        attempt.watchdog.enter(Phase::Boot);
        self.server.attach(Some(&attempt.instance));
    }

    pub(super) fn on_started(&mut self, attempt: &mut Attempt) {
        if attempt.watchdog.phase() == Phase::OuterBoot {
            self.machine_is_up(attempt);
        }
        match (&attempt.stage, &self.plan.origin) {
            (Stage::Loading, Origin::Boot(_)) => {
                attempt.stage = Stage::Waking;
                attempt.instance.agent.try_send(&ToGuest::Ping);
                self.send_setup(attempt, true);
            }
            (Stage::Loading, Origin::Snapshot(restore)) => {
                attempt.stage = Stage::Later;
                let (now, kept) = (self.present(), restore.manifest.conversation.main_job);
                attempt.instance.agent.try_send(&ToGuest::Resume { now, kept });
            }
            _ => {}
        }
    }

    pub(super) fn on_start_message(
        &mut self,
        attempt: &mut Attempt,
        message: FromGuest,
    ) -> ControlFlow<End> {
        match (&attempt.stage, &self.plan.origin, message) {
            (Stage::Boot(_), Origin::Boot(boot), FromGuest::Hello) => {
                attempt.instance.agent.try_send(&ToGuest::Preload(boot.preload.clone()));
            }
            (Stage::Boot(_), _, FromGuest::Preloaded) => return self.on_preloaded(attempt),
            // In a user's snapshot, a ping may have been under way.
            (Stage::Waking | Stage::Later, _, FromGuest::Pong) => attempt.stage = Stage::Later,
            (Stage::Later, _, FromGuest::Ready) => {
                self.watch_running_guest(attempt);
                self.plan.spec.devices.open_ports();
                let (time, retries) = (self.started.elapsed(), attempt.retries);
                self.server.agent.get_or_init(|| attempt.instance.agent.clone());
                let _ = self.booted.send(Ok(BootRecord { time, retries, start: attempt.start }));
            }
            (.., FromGuest::Failed(reason)) => {
                return Break(End::Guest(Failure::engine(printable(reason))));
            }
            _ => return Break(End::Guest(Failure::garbled("a message out of turn"))),
        }
        Continue(())
    }

    pub(super) fn watch_running_guest(&self, attempt: &mut Attempt) {
        attempt.watchdog.enter(Phase::Running);
        let (process, limit) = (&attempt.instance.process, self.plan.timeouts.fastcall);
        attempt.stall_detector = StallDetector::start(&self.server, process, limit);
    }

    fn on_preloaded(&mut self, attempt: &mut Attempt) -> ControlFlow<End> {
        let saver = attempt.instance.boot_saver.clone();
        if let (Stage::Boot(Some(saving)), Some(saver)) =
            (mem::replace(&mut attempt.stage, Stage::Later), &saver)
        {
            // The run does not need the cache.
            let _ = self.save_boot(&**saver, *saving).inspect_err(|it| debug!("not saved: {it}"));
            if !self.plan.spec.machine.disks.is_empty()
                && let Err(error) = self.inbox.beside(|_| saver.reveal_disks())
            {
                return Break(End::Plain(Failure::engine(error)));
            }
        }
        self.send_setup(attempt, saver.is_some());
        Continue(())
    }

    fn save_boot(&mut self, saver: &dyn BootSaver, saving: Saving) -> std::io::Result<()> {
        let (Saving { slot, draft, mut logs }, server) = (saving, &*self.server);
        let mut writer = Writer::new(&draft.file);
        // A debugger may have changed the guest.
        let save = || (!server.was_asked()).then(|| saver.save(&mut writer));
        let image = self.inbox.beside(|_| server.exclusively(save)).transpose()?;
        // The guest is idle, so whatever has come from its consoles meanwhile is from before.
        self.inbox.engine_events().for_each(|event| record(&mut logs, event));
        let Some(image) = image.filter(|_| !logs.is_too_long()) else { return Ok(()) };
        slot.finish(writer, image, logs)?;
        slot.publish(draft)
    }

    fn send_setup(&self, attempt: &Attempt, were_disks_blank: bool) {
        let Origin::Boot(boot) = &self.plan.origin else { return };
        attempt.instance.agent.try_send(&ToGuest::Setup(Setup {
            now: self.present(),
            revealed_disks: if were_disks_blank { self.plan.spec.machine.disks.len() } else { 0 },
            writable: self.plan.surroundings.writable.clone(),
            ..boot.setup.clone()
        }));
    }

    fn present(&self) -> Present {
        let (clock, mut seed) = (SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(), [0; 32]);
        getrandom::fill(&mut seed).expect("Linux has random numbers");
        Present { clock, hostname: self.plan.info.name.clone(), seed }
    }
}

fn record(logs: &mut BootLogs, event: &EngineEvent) {
    match event {
        _ if logs.is_too_long() => {}
        EngineEvent::Console(bytes) => logs.console.extend(bytes),
        EngineEvent::Log(bytes) => logs.engine.extend(bytes),
        _ => {}
    }
}
