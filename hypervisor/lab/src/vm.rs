// SPDX-License-Identifier: MIT OR Apache-2.0

//! A running guest.

use std::io::Write;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use fclab_protocol::agent::{JobId, ToGuest, ToJob};
use fclab_util::text::printable;
use parking_lot::Mutex;

use crate::command::Environment;
use crate::control::server::{PausedBy, Server};
use crate::event::Event;
use crate::job::{Job, Sink};
use crate::plan::Origin;
use crate::signals;
use crate::sinks::{Capture, Tail};
use crate::snapshot::Manifest;
use crate::supervisor::{BootRecord, Supervisor};
use crate::{
    Connection, Exit, Failure, GuestCommand, KernelEvent, KernelEvents, Output, Plan, Process,
    Result, User, VmInfo, VmOptions, stdio,
};

/// How many events may wait for the supervisor before the engine is held back.
const EVENT_BACKLOG: usize = 64;
const IDLE_POLL: Duration = Duration::from_millis(50);

/// A guest. Dropping it ends the guest and the engine.
pub struct Vm {
    server: Arc<Server>,
    environment: Environment,
    booted: Mutex<(Receiver<BootEnd>, Option<BootEnd>)>,
    /// The artifact for the output of a detached command.
    output_file: Option<fclab_util::output::Output>,
    keeps_dead_guest: bool,
    /// The command that its snapshot had, safe to print.
    saved_command: Vec<String>,
    supervisor: Option<JoinHandle<()>>,
}

type BootEnd = Result<BootRecord, Failure>;

impl Vm {
    /// Boots the guest, and returns when it can take commands.
    ///
    /// The first boot on a machine builds the guest kernel, which takes minutes.
    pub fn boot(options: &VmOptions) -> Result<Self, Failure> {
        let vm = Self::start(Plan::new(options)?)?;
        vm.await_boot().map(|_| vm)
    }

    /// Sets the files of an earlier run aside, starts the boot, and returns at once.
    pub fn start(mut plan: Plan) -> Result<Self, Failure> {
        plan.start_files()?;
        let (reporter, events) = mpsc::sync_channel(EVENT_BACKLOG);
        let (booted, boot_ends) = mpsc::channel();
        let server = Server::new(plan.info.clone(), reporter);
        plan.artifacts.console.tail = Some(server.console.clone());
        let claim = plan.claim.as_ref().ok_or_else(|| Failure::engine("the VM has no name"))?;
        let listener = claim.listener.try_clone().map_err(Failure::engine)?;
        server.listen(listener).map_err(Failure::engine)?;
        let (output_file, environment) = (plan.artifacts.output.take(), plan.environment.clone());
        let keeps_dead_guest = plan.on_crash.keeps_guest;
        let mut saved_command = Vec::new();
        if let Origin::Snapshot(restore) = &plan.origin {
            let Manifest { conversation, command, .. } = &restore.manifest;
            server.jobs.lock().restore(conversation.next_job, conversation.main_job);
            saved_command = command.iter().map(printable).collect();
        }
        let supervisor = Supervisor::new(plan, events, Arc::clone(&server), booted);
        let supervisor =
            thread::Builder::new().name("supervisor".into()).spawn(|| supervisor.run());
        let supervisor = Some(supervisor.map_err(Failure::engine)?);
        let booted = Mutex::new((boot_ends, None));
        Ok(Self {
            server,
            environment,
            booted,
            output_file,
            keeps_dead_guest,
            saved_command,
            supervisor,
        })
    }

    /// Waits until the guest can take commands, and says how the boot went.
    pub fn await_boot(&self) -> Result<BootRecord, Failure> {
        let (ends, first) = &mut *self.booted.lock();
        first.get_or_insert_with(|| ends.recv().map_err(Failure::engine)?).clone()
    }

    /// The facts that `fclab ls` shows.
    pub fn info(&self) -> VmInfo {
        self.server.info()
    }

    /// What the kernel has reported so far. That includes all that an ended command caused.
    pub fn kernel_events(&self) -> KernelEvents {
        self.server.event_log.lock().events.clone()
    }

    /// Tells `listener` of each of those events, from the boot on. It must not wait.
    pub fn on_kernel_event(&self, listener: impl FnMut(&KernelEvent) + Send + 'static) {
        self.server.event_log.lock().listen(listener);
    }

    /// A way for any thread to end the VM. Its commands then end with the failure that is given.
    pub fn stopper(&self) -> impl Fn(Failure) + Send + Sync + use<> {
        let events = self.server.events.clone();
        move |failure| drop(events.send(Event::Stop(failure)))
    }

    /// A way to look into the guest and to steer it.
    pub fn connect(&self) -> Result<Connection> {
        self.server.connect()
    }

    /// Whether the guest has died, and is kept for inspection.
    pub fn is_kept(&self) -> bool {
        self.keeps_dead_guest && self.server.is_paused_by(PausedBy::Crash) && !self.has_ended()
    }

    /// Whether it is paused until the user resumes it.
    pub fn is_paused_by_user(&self) -> bool {
        self.server.is_paused_by(PausedBy::User)
    }

    fn has_ended(&self) -> bool {
        self.supervisor.as_ref().is_none_or(JoinHandle::is_finished)
    }

    /// Waits until the VM ends or this process gets a signal, and gives the reason.
    pub fn idle(&self) -> Failure {
        let mut caught = signals::catch(signals::TERMINATING).ok();
        while !self.has_ended() {
            let mut pending = caught.iter_mut().flat_map(|caught| caught.pending());
            if let Some(signal) = pending.next() {
                self.stopper()(Failure::stopped(signal.try_into().unwrap_or_default()));
            }
            thread::sleep(IDLE_POLL);
        }
        signals::keep_default_actions();
        let failure = self.server.jobs.lock().failure.clone();
        failure.unwrap_or_else(Failure::ended)
    }

    /// Runs `command` without input or a terminal, and keeps the last 16 MiB of its output
    /// for [`Connection::read_log`] and the artifacts. Signals to this process go to the command.
    pub fn run_detached(
        &self,
        command: &GuestCommand,
        on_start: impl FnMut(),
    ) -> Result<Exit, Failure> {
        let tail = self.server.output.get_or_init(Tail::default);
        let mut job = self.job(command)?;
        job.start(command.message(&self.environment, &[]), Box::new(tail.clone()), None)?;
        self.follow_detached(job, tail, on_start)
    }

    fn follow_detached(
        &self,
        job: Job,
        tail: &Tail,
        on_start: impl FnMut(),
    ) -> Result<Exit, Failure> {
        let _forwarder = stdio::forward_signals(job.handle(), false).map_err(Failure::engine)?;
        job.handle().end_input();
        let end = job.wait(on_start);
        for notice in end.iter().flat_map(|end| &end.notices) {
            // A tail takes all that it is given.
            let _ = writeln!(tail.clone(), "fclab: {notice}");
        }
        let saved =
            self.output_file.iter().try_for_each(|it| it.write_with(|file| tail.save(file)));
        end.and_then(|end| saved.map(|()| end.exit).map_err(Failure::engine))
    }

    /// Runs `command` as if it were a local one: on this process's stdin, stdout, stderr and
    /// terminal, and with the signals that this process gets from now on.
    pub fn run(&self, command: &GuestCommand) -> Result<Exit, Failure> {
        stdio::run(self.job(command)?, command, &self.environment)
    }

    /// Whether the VM has started from a snapshot in which its command was running. Unless that is
    /// resumed, it goes on in the background once another starts, and its output is dropped.
    pub fn has_saved_command(&self) -> bool {
        self.server.jobs.lock().held().is_some()
    }

    /// Waits for that command, as [`Self::run`] does. Its input has ended.
    pub fn resume_command(&self) -> Result<Exit, Failure> {
        let (job, id) = self.saved_job()?;
        stdio::resume(job, id)
    }

    /// The same, as [`Self::run_detached`] does.
    pub fn resume_command_detached(&self, on_start: impl FnOnce()) -> Result<Exit, Failure> {
        let (tail, (mut job, id)) =
            (self.server.output.get_or_init(Tail::default), self.saved_job()?);
        job.adopt(id, Box::new(tail.clone()), Box::new(tail.clone()))?;
        on_start();
        self.follow_detached(job, tail, || {})
    }

    /// Keeps the guest's state for [`Self::reset`], in place of an earlier one. It needs
    /// [`VmOptions::checkpoints`], and our VMM.
    ///
    /// From now on a guest that crashes or hangs is kept for a reset, unless [`VmOptions::on_crash`]
    /// asks for a core.
    pub fn checkpoint(&self) -> Result<(), Failure> {
        self.await_boot()?;
        let failed = |reason| Failure::engine(format!("cannot take a checkpoint: {reason}"));
        self.server.order(Event::Checkpoint).map_err(failed)
    }

    /// Takes the guest, its disks and its persistent memory back to the checkpoint, and gives the
    /// number of pages of RAM that had changed. Its clocks and its random numbers go back too.
    ///
    /// What it has sent, and what it has done to a writable folder, stays. Each command ends with a
    /// failure. One that ran at the checkpoint runs again, for [`Connection::rejoin`].
    pub fn reset(&self) -> Result<u64, Failure> {
        let failed = |reason| Failure::engine(format!("cannot reset the guest: {reason}"));
        self.server.order(Event::Reset).map_err(failed)
    }

    /// Runs `command` without input, and writes its stdout and stderr, merged, to `sink`.
    pub fn stream(
        &self,
        command: &GuestCommand,
        sink: impl Write + Send + 'static,
    ) -> Result<Exit, Failure> {
        self.run_without_input(command, Box::new(sink), None)
    }

    /// Runs `command` without input, and collects up to 16 MiB of each of its outputs.
    pub fn output(&self, command: &GuestCommand) -> Result<Output, Failure> {
        let [stdout, stderr] = [Capture::default(), Capture::default()];
        let exit = self.run_without_input(
            command,
            Box::new(stdout.clone()),
            Some(Box::new(stderr.clone())),
        )?;
        Ok(Output { exit, stdout: stdout.take(), stderr: stderr.take() })
    }

    /// Starts `command` with pipes for its streams, and returns at once.
    pub fn spawn(&self, command: &GuestCommand) -> Result<Process, Failure> {
        self.await_boot()?;
        self.disown_saved_command();
        self.connect()?.spawn(command, self.user())
    }

    /// Who runs its commands. `None` is root.
    pub fn user(&self) -> Option<&User> {
        self.environment.user.as_ref()
    }

    fn run_without_input(
        &self,
        command: &GuestCommand,
        stdout: Sink,
        stderr: Option<Sink>,
    ) -> Result<Exit, Failure> {
        let mut job = self.job(command)?;
        job.limit = command.limit;
        job.start(command.message(&self.environment, &[]), stdout, stderr)?;
        job.handle().end_input();
        job.wait(|| {}).map(|end| end.exit)
    }

    fn job(&self, command: &GuestCommand) -> Result<Job, Failure> {
        self.server.note_command(|| command.words());
        self.await_boot()?;
        self.disown_saved_command();
        self.new_job(None)
    }

    fn saved_job(&self) -> Result<(Job, JobId), Failure> {
        self.server.note_command(|| self.saved_command.clone());
        self.await_boot()?;
        let id = self.server.jobs.lock().held();
        let id = id.ok_or_else(|| Failure::engine("the VM has no saved command to resume"))?;
        Ok((self.new_job(Some(id))?, id))
    }

    fn disown_saved_command(&self) {
        let held = self.server.jobs.lock().drop_held();
        held.map(|id| self.server.agent.wait().send(&ToGuest::Job(id, ToJob::Disown)));
    }

    fn new_job(&self, running: Option<JobId>) -> Result<Job, Failure> {
        let (link, events) = (self.server.agent.wait().clone(), self.server.events.clone());
        Job::new(running, link, Some(events), Arc::clone(&self.server.jobs))
    }
}

impl Drop for Vm {
    fn drop(&mut self) {
        // The supervisor may have ended by itself.
        let _ = self.server.events.send(Event::Stop(Failure::ended()));
        let _ = self.supervisor.take().map(JoinHandle::join);
    }
}
