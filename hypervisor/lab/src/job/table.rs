// SPDX-License-Identifier: MIT OR Apache-2.0

//! Routes a guest's messages to the commands that they are about.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::sync::mpsc::SyncSender;

use fclab_protocol::agent::{FromJob, JobId, Stream};
use fclab_protocol::window::WINDOW;
use parking_lot::Mutex;

use crate::Failure;

pub enum JobEvent {
    Guest(FromJob),
    /// The guest is gone.
    Lost(Failure),
    /// This process got a signal that asks it to end. It is on its way to the command.
    Signalled(u8),
    /// An output's writer has finished.
    Flushed(Stream, io::Result<()>),
}

/// Where the events of a job go.
pub enum Listener {
    Here(SyncSender<JobEvent>),
    /// Must not wait. A client hears of the guest's end by other means.
    Client(Box<dyn Fn(FromJob) + Send + Sync>),
}

impl Listener {
    fn hear(&self, event: FromJob) {
        match self {
            Self::Here(events) => drop(events.send(JobEvent::Guest(event))),
            Self::Client(pass_on) => pass_on(event),
        }
    }
}

/// The jobs of one guest, and the failure that later ones get.
#[derive(Default)]
pub struct Jobs {
    listeners: HashMap<JobId, Arc<Listener>>,
    next: JobId,
    pub failure: Option<Failure>,
    /// How often the guest was reset. A job's owner of an earlier time has no more say in it.
    pub resets: u64,
    /// The VM's own command, and whether it has a terminal.
    main: Option<(JobId, bool)>,
    held: Option<Held>,
}

/// What the command of a snapshot has said, until somebody wants it or not.
struct Held {
    id: JobId,
    output: [Vec<u8>; 2],
    end: Option<FromJob>,
}

impl Held {
    /// An honest guest sends no more than a window, since nothing is acknowledged.
    fn keep(&mut self, event: FromJob) {
        match event {
            FromJob::Output(stream, bytes) if self.output[stream as usize].len() < WINDOW => {
                self.output[stream as usize].extend(bytes);
            }
            FromJob::Ended { .. } => self.end = Some(event),
            _ => {}
        }
    }
}

impl Jobs {
    pub fn add(&mut self, listener: Listener) -> Result<JobId, Failure> {
        self.listen(self.next, listener)?;
        let id = self.next;
        self.next = id.wrapping_add(1);
        Ok(id)
    }

    /// For a job that runs already. The listener first gets what was held for it.
    pub fn listen(&mut self, id: JobId, listener: Listener) -> Result<(), Failure> {
        if let Some(failure) = &self.failure {
            return Err(failure.clone());
        }
        if let Some(Held { output, end, .. }) = self.held.take_if(|held| held.id == id) {
            let streams = [Stream::Stdout, Stream::Stderr].into_iter().zip(output);
            let output = streams.filter(|(_, bytes)| !bytes.is_empty());
            let output = output.map(|(stream, bytes)| FromJob::Output(stream, bytes));
            output.chain(end).for_each(|event| listener.hear(event));
            self.note_start(id, false);
        }
        self.listeners.insert(id, listener.into());
        Ok(())
    }

    /// For a job of the VM's own process. The first is its command.
    pub fn note_start(&mut self, id: JobId, has_terminal: bool) {
        self.main.get_or_insert((id, has_terminal));
    }

    /// The id of the next job, and the command that a snapshot could go on with.
    pub fn save(&self) -> (JobId, Option<JobId>) {
        let main = self
            .main
            .filter(|&(id, has_terminal)| !has_terminal && self.listeners.contains_key(&id));
        (self.next, main.map(|(id, _)| id))
    }

    pub fn restore(&mut self, next: JobId, main: Option<JobId>) {
        self.next = next;
        self.held = main.map(|id| Held { id, output: Default::default(), end: None });
    }

    /// The command of a snapshot, for as long as nobody has decided on it.
    pub fn held(&self) -> Option<JobId> {
        self.held.as_ref().map(|held| held.id)
    }

    pub fn drop_held(&mut self) -> Option<JobId> {
        self.held.take().map(|held| held.id)
    }

    pub fn remove(&mut self, id: JobId) {
        self.listeners.remove(&id);
    }

    /// A job whose owner has left may still be talking.
    pub fn deliver(jobs: &Mutex<Self>, id: JobId, event: FromJob) {
        let mut jobs = jobs.lock();
        if let Some(held) = jobs.held.as_mut().filter(|held| held.id == id) {
            return held.keep(event);
        }
        let listener = jobs.listeners.get(&id).cloned();
        drop(jobs);
        listener.into_iter().zip([event]).for_each(|(listener, event)| listener.hear(event));
    }

    /// The first failure is the one that counts.
    pub fn fail(jobs: &Mutex<Self>, failure: &Failure) {
        let listeners = {
            let mut jobs = jobs.lock();
            jobs.failure.get_or_insert_with(|| failure.clone());
            std::mem::take(&mut jobs.listeners)
        };
        for listener in listeners.values() {
            if let Listener::Here(events) = &**listener {
                let _ = events.send(JobEvent::Lost(failure.clone()));
            }
        }
    }
}
