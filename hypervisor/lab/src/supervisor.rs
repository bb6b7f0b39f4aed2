// SPDX-License-Identifier: MIT OR Apache-2.0

//! The thread that starts an engine, watches over its guest, and ends it.

use std::collections::HashMap;
use std::mem;
use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, SyncSender};
use std::time::{Duration, Instant};

use fclab_agent::protocol::{FromGuest, JobId, Setup, ToGuest};
use fclab_agent::wire::Decoder;
use fclab_vmm::Stop;
use parking_lot::Mutex;

use crate::engine::{AgentLink, Running};
use crate::job::JobEvent;
use crate::text::{notice, printable};
use crate::watchdog::{Alarm, Phase, Sign, Watchdog};
use crate::{BootRecord, Engine, Failure, Outcome, Plan, plan};

const TICK: Duration = Duration::from_millis(100);
/// How long to wait for the last output of an engine that was killed.
const LAST_WORDS: Duration = Duration::from_secs(5);

/// What the supervisor hears, from the engine's threads and from the VM's owner.
pub enum News {
    /// Output of the guest's serial port.
    Console(Vec<u8>),
    /// Output of QEMU, the outer kernel or the VMM process.
    EngineLog(Vec<u8>),
    /// A piece of the agent's stream.
    Agent(Vec<u8>),
    /// The VMM has started the machine.
    MachineUp,
    Suspect(Sign),
    Stopped(Stop),
    EngineFailed(String),
    /// The engine's process has closed all its streams. The last news of every engine.
    EngineGone,
    /// The owner is done with the VM.
    Shutdown,
}

/// Who waits for news of which job, and the failure that later jobs get.
#[derive(Default)]
pub struct Jobs {
    pub listeners: HashMap<JobId, SyncSender<JobEvent>>,
    pub failure: Option<Failure>,
}

/// Why the watch ends.
enum End {
    Wanted,
    OuterHung,
    EngineGone,
    /// The guest's console explains it.
    Guest(Failure),
    /// Its reason says it all.
    Engine(Failure),
}

pub struct Supervisor {
    pub plan: Plan,
    pub news: Receiver<News>,
    pub reporter: SyncSender<News>,
    pub jobs: Arc<Mutex<Jobs>>,
    /// Gets the way to the agent when the guest is ready. If it never is, `jobs` has the reason.
    pub ready: Sender<(AgentLink, BootRecord)>,
    pub started: Instant,
}

/// The state of one attempt to boot.
struct Watch {
    link: AgentLink,
    decoder: Decoder,
    dog: Watchdog,
    retries: u32,
    /// Unlike a line on the console, pvpanic is beyond doubt.
    has_panicked: bool,
}

impl Supervisor {
    /// Runs for as long as the guest does. The engine's process dies with the calling thread.
    pub fn run(mut self) {
        let failure = self.attempt(0);
        let listeners = {
            let mut jobs = self.jobs.lock();
            jobs.failure = Some(failure.clone());
            mem::take(&mut jobs.listeners)
        };
        for listener in listeners.into_values() {
            let _ = listener.send(JobEvent::Lost(failure.clone()));
        }
    }

    fn attempt(&mut self, retries: u32) -> Failure {
        let engine = self.plan.engine();
        let mut running = match self.plan.blueprint.launch(&self.reporter) {
            Ok(running) => running,
            Err(error) => {
                return Failure::engine(format!("cannot start the {engine} engine: {error}"));
            }
        };
        let phase = if engine == Engine::EmulatedKvm { Phase::OuterBoot } else { Phase::Boot };
        let end = self.watch(Watch {
            link: running.agent.clone(),
            decoder: Decoder::default(),
            dog: Watchdog::new(self.plan.patience, phase),
            retries,
            has_panicked: false,
        });
        let how = self.finish(&mut running, matches!(end, End::EngineGone));

        let with_engine_log = |reason| Failure {
            last_messages: self.plan.engine_log.unseen(),
            ..Failure::engine(reason)
        };
        match end {
            End::Wanted => Failure::engine("the VM was shut down"),
            End::Engine(failure) => failure,
            End::Guest(failure) => Failure { last_messages: self.plan.console.unseen(), ..failure },
            End::EngineGone => with_engine_log(format!("{how}; `fclab doctor` checks this host")),
            End::OuterHung if retries > 0 => with_engine_log(
                "the emulated host hung twice while booting; on a busy machine raise \
                 FCLAB_OUTER_BOOT_TIMEOUT, or use --engine qemu"
                    .into(),
            ),
            End::OuterHung => {
                notice("the emulated host hung while booting; trying once more");
                self.attempt(retries + 1)
            }
        }
    }

    /// Kills the engine, logs its last words, and says how it ended.
    fn finish(&mut self, running: &mut Running, is_gone: bool) -> String {
        let how = running.process.end(is_gone);
        while !is_gone && let Ok(news) = self.news.recv_timeout(LAST_WORDS) {
            match news {
                News::Console(bytes) => self.plan.console.push(&bytes, |_| {}),
                News::EngineLog(bytes) => self.plan.engine_log.push(&bytes, |_| {}),
                News::EngineGone => break,
                _ => {}
            }
        }
        self.plan.console.flush();
        self.plan.engine_log.flush();
        how
    }

    fn watch(&mut self, mut watch: Watch) -> End {
        let mut last_tick = Instant::now();
        loop {
            if let Ok(news) = self.news.recv_timeout(TICK)
                && let Break(end) = self.on_news(&mut watch, news)
            {
                return end;
            }
            if let Some(limit) = self.plan.timeout.filter(|&limit| self.started.elapsed() >= limit)
            {
                let when =
                    if watch.dog.phase() == Phase::Running { "" } else { ", during the boot" };
                let failure =
                    Failure::new(Outcome::TimedOut, format!("timed out after {limit:?}{when}"));
                return End::Guest(failure);
            }
            let elapsed = mem::replace(&mut last_tick, Instant::now()).elapsed();
            match watch.dog.tick(elapsed) {
                None => {}
                Some(Alarm::Ping) if watch.has_panicked => {}
                Some(Alarm::Ping) => watch.link.offer(&ToGuest::Ping),
                Some(Alarm::OuterHung) => return End::OuterHung,
                Some(Alarm::Dead(failure)) => return End::Guest(failure),
            }
        }
    }

    fn on_news(&mut self, watch: &mut Watch, news: News) -> ControlFlow<End> {
        match news {
            News::Console(bytes) => {
                let mut look = |line: &str| {
                    Sign::in_line(line).into_iter().for_each(|sign| watch.dog.suspect(sign))
                };
                self.plan.console.push(&bytes, &mut look);
                // The decompressor halts in mid-line.
                look(&self.plan.console.unfinished());
            }
            News::EngineLog(bytes) => self.plan.engine_log.push(&bytes, |_| {}),
            News::Agent(bytes) => {
                watch.decoder.push(&bytes);
                while let Some(message) = watch.decoder.pop().transpose() {
                    match message {
                        Ok(message) => self.on_message(watch, message)?,
                        Err(error) => return Break(End::Guest(garbled(error))),
                    }
                }
            }
            News::MachineUp => watch.dog.enter(Phase::Boot),
            News::Suspect(sign) => {
                watch.has_panicked |= sign == Sign::Panicked;
                watch.dog.suspect(sign);
            }
            News::Stopped(stop) => return Break(End::Guest(stopped(stop, &watch.dog))),
            News::EngineFailed(reason) => return Break(End::Engine(Failure::engine(reason))),
            News::EngineGone => return Break(End::EngineGone),
            News::Shutdown => return Break(End::Wanted),
        }
        Continue(())
    }

    fn on_message(&mut self, watch: &mut Watch, message: FromGuest) -> ControlFlow<End> {
        watch.dog.heard(matches!(message, FromGuest::Pong) && !watch.has_panicked);
        match (watch.dog.phase(), message) {
            (Phase::Boot, FromGuest::Hello) => {
                let setup = Setup { clock: plan::now(), ..self.plan.setup.clone() };
                watch.link.offer(&ToGuest::Setup(setup));
            }
            (Phase::Boot, FromGuest::Ready) => {
                watch.dog.enter(Phase::Running);
                let record = BootRecord { time: self.started.elapsed(), retries: watch.retries };
                let _ = self.ready.send((watch.link.clone(), record));
            }
            (Phase::Boot, FromGuest::Failed(reason)) => {
                return Break(End::Guest(Failure::engine(printable(reason))));
            }
            (Phase::Running, FromGuest::Pong) => {}
            (Phase::Running, FromGuest::Job(id, news)) => {
                let listener = self.jobs.lock().listeners.get(&id).cloned();
                // A job whose owner has left may still be talking.
                let _ = listener.map(|listener| listener.send(JobEvent::Guest(news)));
            }
            _ => return Break(End::Guest(garbled("a message out of turn"))),
        }
        Continue(())
    }
}

/// The guest broke the agent's protocol, which only a damaged kernel or a rogue root can do.
pub fn garbled(how: impl std::fmt::Display) -> Failure {
    Failure::new(Outcome::GuestCrashed, format!("the guest garbled the agent's stream: {how}"))
}

fn stopped(stop: Stop, dog: &Watchdog) -> Failure {
    let crashed = |reason| Failure::new(Outcome::GuestCrashed, reason);
    match stop {
        Stop::KvmFailed(reason) => Failure::engine(format!("KVM cannot run the guest: {reason}")),
        Stop::PowerOff => crashed("the guest powered off"),
        Stop::TripleFault => crashed("the guest kernel crashed with a triple fault"),
        Stop::Reset => dog.announced().unwrap_or_else(|| crashed("the guest rebooted")),
    }
}
