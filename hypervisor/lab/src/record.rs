// SPDX-License-Identifier: MIT OR Apache-2.0

//! The result file of a command that boots one guest.

use std::sync::Arc;
use std::time::Duration;

use fclab_util::output::{Error, Output};
use parking_lot::Mutex;
use serde::Serialize;

use crate::{
    Engine, Exit, Failure, KernelEvent, KernelEvents, Outcome, StartKind, Vm, VmInfo, exit_status,
};

/// The contents of `--result`. What is not known is null.
#[derive(Clone, Default, Serialize)]
#[allow(missing_docs, reason = "docs/reference/command-line.md has the keys")]
pub struct Record {
    pub outcome: Option<Outcome>,
    pub exit_status: u8,
    pub signal: Option<u8>,
    reason: Option<String>,
    last_messages: Vec<String>,
    places: Vec<String>,
    kernel_events: Vec<KernelEvent>,
    kernel_event_count: u64,
    name: Option<String>,
    engine: Option<Engine>,
    emulated: Option<bool>,
    start: Option<StartKind>,
    boot_retries: Option<u32>,
    pub boot_time_ms: Option<u64>,
    total_time_ms: Option<u64>,
}

impl Record {
    /// What is known before the boot.
    pub fn of(vm: &VmInfo) -> Self {
        let (name, engine) = (Some(vm.name.clone()), vm.engine);
        Self { name, engine: Some(engine), emulated: Some(engine.is_emulated()), ..Self::default() }
    }

    /// Adds what is known of a guest once the work in it is done.
    pub fn add_guest(&mut self, vm: &Vm, total_time: Duration) {
        if let Ok(boot) = vm.await_boot() {
            (self.boot_retries, self.boot_time_ms) = (Some(boot.retries), milliseconds(boot.time));
            self.start = Some(boot.start);
        }
        self.add_events(vm.kernel_events(), total_time);
    }

    /// Adds what its kernel has reported in so much time.
    pub fn add_events(&mut self, events: KernelEvents, total_time: Duration) {
        self.total_time_ms = milliseconds(total_time);
        (self.kernel_events, self.kernel_event_count) = (events.first, events.count);
    }

    /// The command has ended.
    pub fn add_exit(&mut self, exit: &Exit) {
        (self.outcome, self.exit_status) = (Some(exit.into()), exit_status(exit));
        self.signal = if let Exit::Signal(signal) = *exit { Some(signal) } else { None };
    }

    /// The guest has ended before its command.
    pub fn add_failure(&mut self, failure: Failure) {
        (self.outcome, self.exit_status, self.signal) =
            (Some(failure.outcome), failure.status(), failure.signal);
        (self.reason, self.last_messages) = (Some(failure.reason), failure.last_messages);
        self.places = failure.places;
    }
}

fn milliseconds(time: Duration) -> Option<u64> {
    time.as_millis().try_into().ok()
}

/// The files for a record. Whichever thread comes first writes them, once.
#[derive(Clone)]
pub struct ResultFiles(Arc<Mutex<State>>);

struct State {
    outputs: Vec<Output>,
    /// What was known when the guest started, if it has.
    started: Option<Record>,
}

impl ResultFiles {
    /// Changes no file yet.
    pub fn new(outputs: Vec<Output>) -> Self {
        Self(Arc::new(Mutex::new(State { outputs, started: None })))
    }

    /// The guest has started, so an old result must no longer be found.
    pub fn start(&self, record: &Record) -> Result<(), Error> {
        let mut state = self.0.lock();
        state.started = Some(record.clone());
        state.outputs.iter().try_for_each(Output::set_aside)
    }

    /// A run that never started says why only where that replaces nothing.
    pub fn write(&self, record: &Record) -> Result<(), Error> {
        let (outputs, has_started) = {
            let mut state = self.0.lock();
            (std::mem::take(&mut state.outputs), state.started.is_some())
        };
        let text = fclab_util::json::document("run", record) + "\n";
        let wanted = outputs.iter().filter(|output| has_started || !output.has_contents());
        wanted.map(|output| output.write(&text)).fold(Ok(()), Result::and)
    }

    /// Records an end for which the run itself has no time.
    pub fn write_failure(&self, failure: Failure) {
        let mut record = self.0.lock().started.clone().unwrap_or_default();
        record.add_failure(failure);
        // Saying so could block.
        let _ = self.write(&record);
    }
}
