// SPDX-License-Identifier: MIT OR Apache-2.0

//! A guest command that runs while its caller does something else.

use std::sync::{Arc, OnceLock};
use std::thread;

use fclab_protocol::agent::{Command, JobId, ToJob};

use super::out_of_turn;
use crate::control::protocol::{Answer, ToServer};
use crate::job::{Job, JobHandle, Sink};
use crate::sinks::Capture;
use crate::{Connection, Exit, Failure, Output};

/// A command in the guest. Only the `wait` methods block. Dropping this hangs up on it.
///
/// Each output is kept until it is taken, up to 16 MiB.
pub struct Process {
    handle: JobHandle,
    outputs: [Capture; 2],
    end: Arc<OnceLock<Result<Exit, Failure>>>,
    /// Its id in the VM, once that was needed.
    id: OnceLock<JobId>,
    connection: Connection,
}

impl Process {
    pub(super) fn start(job: Job, command: Command, over: Connection) -> Result<Self, Failure> {
        Self::new(job, over, |job, stdout, stderr| job.start(command, stdout, Some(stderr)))
    }

    /// The same command for a new job.
    pub(super) fn again(&self, job: Job, over: Connection) -> Result<Self, Failure> {
        let id = self.id()?;
        let process = Self::new(job, over, |job, stdout, stderr| job.adopt(id, stdout, stderr))?;
        // The answer shows that the VM now passes its output on.
        process.id().map(|_| process)
    }

    fn id(&self) -> Result<JobId, Failure> {
        if let Some(&id) = self.id.get() {
            return Ok(id);
        }
        self.handle.flush();
        match self.connection.ask(&ToServer::JobId).map_err(Failure::engine)? {
            Answer::JobId(id) => Ok(*self.id.get_or_init(|| id)),
            _ => Err(Failure::engine(out_of_turn())),
        }
    }

    fn new(
        mut job: Job,
        connection: Connection,
        begin: impl FnOnce(&mut Job, Sink, Sink) -> Result<(), Failure>,
    ) -> Result<Self, Failure> {
        let [stdout, stderr] = [Capture::default(), Capture::default()];
        begin(&mut job, Box::new(stdout.clone()), Box::new(stderr.clone()))?;
        let (handle, end) = (job.handle(), Arc::<OnceLock<_>>::default());
        let place = Arc::clone(&end);
        let wait = move || drop(place.set(job.wait(|| {}).map(|end| end.exit)));
        thread::Builder::new().spawn(wait).map_err(Failure::engine)?;
        Ok(Self { handle, outputs: [stdout, stderr], end, id: OnceLock::new(), connection })
    }

    /// Adds a few bytes to its stdin, which it is expected to read.
    pub fn send(&self, bytes: &[u8]) {
        self.handle.send(ToJob::Input(bytes.into()));
    }

    /// Closes its stdin.
    pub fn end_input(&self) {
        self.handle.end_input();
    }

    /// Sends it `SIGKILL`.
    pub fn kill(&self) {
        self.handle.send(ToJob::Signal(libc::SIGKILL));
    }

    /// Takes the next complete line of its stdout.
    pub fn line(&self) -> Option<Vec<u8>> {
        self.outputs[0].take_line()
    }

    /// Waits for that line. Gives `None` if the command ends without one.
    pub fn wait_for_line(&self) -> Option<Vec<u8>> {
        loop {
            match (self.has_ended(), self.line()) {
                (false, None) => thread::sleep(std::time::Duration::from_millis(2)),
                (_, line) => return line,
            }
        }
    }

    /// Waits for its end, and gives the output that has not been taken.
    pub fn wait(&self) -> Result<Output, Failure> {
        let exit = self.end.wait().clone()?;
        let [stdout, stderr] = self.take_output();
        Ok(Output { exit, stdout, stderr })
    }

    /// Takes its stdout and its stderr so far, even if it has ended with the guest.
    pub fn take_output(&self) -> [Vec<u8>; 2] {
        self.outputs.each_ref().map(Capture::take)
    }

    /// Whether it has ended, or the guest has.
    pub fn has_ended(&self) -> bool {
        self.end.get().is_some()
    }

    /// What [`Self::wait`] gives, if that takes no waiting.
    pub fn output(&self) -> Option<Result<Output, Failure>> {
        self.has_ended().then(|| self.wait())
    }
}
