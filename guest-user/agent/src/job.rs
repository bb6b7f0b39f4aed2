// SPDX-License-Identifier: MIT OR Apache-2.0

//! One command, from its start to the report of its end.

use std::collections::HashMap;
use std::ffi::OsString;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use fclab_protocol::agent::{Command, Exit, FileReport, FromJob, JobId, Stream, ToJob};
use parking_lot::Mutex;
use rustix::process::{Pid, Signal, WaitStatus, kill_process, kill_process_group};

use crate::host::Host;
use crate::pump::{Flag, Inlet, Outlet};
use crate::spawn::{self, Ends};

/// The jobs that have not yet reported their end.
pub type Jobs = Arc<Mutex<HashMap<JobId, Arc<Job>>>>;

const INPUT_PAUSE: Duration = Duration::from_millis(100);

pub struct Job {
    id: JobId,
    host: Arc<Host>,
    is_signalled: AtomicBool,
    pid: Pid,
    terminal: Option<OwnedFd>,
    /// `None` ends the input.
    input: mpsc::Sender<Option<Vec<u8>>>,
    outlets: [Outlet; 2],
    exit: OnceLock<Exit>,
    exited: Flag,
}

impl Job {
    /// Starts `command`, or reports why not.
    pub fn start(id: JobId, command: &Command, host: &Arc<Host>, jobs: &Jobs) {
        host.files.wait().catch_up(true);
        let mut table = jobs.lock();
        let started = spawn::spawn(command).and_then(|(pid, ends)| {
            host.report(id, FromJob::Started);
            Self::attend(id, pid, ends, command.cwd.clone(), Arc::clone(host), Arc::clone(jobs))
                .map_err(|error| {
                    let _ = kill_process(pid, Signal::KILL);
                    Exit::CannotStart(format!("cannot attend to the command: {error}"))
                })
        });
        match started {
            Ok(job) => drop(table.insert(id, job)),
            Err(exit) => {
                let files =
                    host.files.wait().settle(command.cwd.clone(), other_sessions(&table, id));
                host.report(id, FromJob::Ended { exit, input_read: 0, files });
            }
        }
    }

    fn attend(
        id: JobId,
        pid: Pid,
        mut ends: Ends,
        cwd: OsString,
        host: Arc<Host>,
        jobs: Jobs,
    ) -> io::Result<Arc<Self>> {
        let (input, chunks) = mpsc::channel();
        let job = Arc::new(Self {
            id,
            host: Arc::clone(&host),
            is_signalled: AtomicBool::new(false),
            pid,
            terminal: ends.terminal.take(),
            input,
            outlets: [Outlet::new()?, Outlet::new()?],
            exit: OnceLock::new(),
            exited: Flag::new()?,
        });
        let this = Arc::clone(&job);
        thread::Builder::new().spawn(move || {
            let input_read = this.carry_streams(ends, chunks);
            let others = other_sessions(&jobs.lock(), id);
            let files = host.files.wait().settle(cwd, others);
            host.forward_log();
            // Whoever finds it gone from the table must know that its end was sent.
            let mut table = jobs.lock();
            host.report(id, FromJob::Ended { exit: this.exit.wait().clone(), input_read, files });
            table.remove(&id);
        })?;
        Ok(job)
    }

    /// For a job that the host wants to adopt. If it has just ended, the host has heard that first.
    pub fn report_unknown(id: JobId, host: &Host) {
        let exit = Exit::CannotStart("the command was not running when the guest was saved".into());
        host.report(id, FromJob::Ended { exit, input_read: 0, files: FileReport::default() });
    }

    /// Returns when the command has ended, with the number of input bytes that it read.
    fn carry_streams(&self, ends: Ends, chunks: mpsc::Receiver<Option<Vec<u8>>>) -> u64 {
        let outputs = [(Stream::Stdout, Some(ends.stdout)), (Stream::Stderr, ends.stderr)];
        let written = thread::scope(|scope| {
            for (stream, source) in outputs {
                if let Some(source) = source {
                    let send = move |bytes| self.report(FromJob::Output(stream, bytes));
                    scope.spawn(move || self.outlet(stream).drain(source, &self.exited, send));
                }
            }
            let (sink, acknowledges_reads) = (ends.stdin, ends.acknowledges_reads);
            let inlet = Inlet { sink, exited: &self.exited, acknowledges_reads };
            // Input may name a file that the host has just changed. A flood of it is not held up.
            let mut last = None::<Instant>;
            let chunks = chunks.into_iter().map_while(|chunk| chunk).inspect(|_| {
                if last.is_none_or(|last| last.elapsed() >= INPUT_PAUSE) {
                    self.host.files.wait().catch_up(false);
                    last = Some(Instant::now());
                }
            });
            inlet.feed(chunks, |bytes| self.report(FromJob::Acknowledge(bytes)))
        });
        self.exit.wait();
        let unread = ends.stdin_remainder.and_then(|pipe| rustix::io::ioctl_fionread(pipe).ok());
        written.saturating_sub(unread.unwrap_or(0))
    }

    fn report(&self, event: FromJob) {
        self.host.report(self.id, event);
    }

    fn outlet(&self, stream: Stream) -> &Outlet {
        &self.outlets[stream as usize]
    }

    /// Never waits for the command, since all jobs share the thread that calls it.
    pub fn handle(&self, message: ToJob) {
        match message {
            // Nobody listens once the input has ended.
            ToJob::Input(bytes) => drop(self.input.send(Some(bytes))),
            ToJob::EndOfInput => drop(self.input.send(None)),
            ToJob::Acknowledge(stream, bytes) => self.outlet(stream).acknowledge(bytes),
            ToJob::Close(stream) => self.outlet(stream).close(),
            ToJob::Signal(number) => self.signal(number),
            ToJob::Adopt => self.outlets.iter().for_each(|outlet| outlet.acknowledge(usize::MAX)),
            ToJob::Disown => {
                self.outlets.iter().for_each(Outlet::discard);
                self.handle(ToJob::EndOfInput);
                self.terminal.iter().for_each(|_| self.signal(libc::SIGHUP));
            }
            ToJob::Resize(size) => drop(self.terminal.as_ref().map(|tty| spawn::resize(tty, size))),
        }
    }

    fn signal(&self, number: i32) {
        // After the exit, the process id may be somebody else's.
        if let Some(exit) = self.exit.get() {
            return self.report(FromJob::Exited(exit.clone()));
        }
        let Some(signal) = Signal::from_named_raw(number) else { return };
        self.is_signalled.store(true, Ordering::Relaxed);
        self.report(FromJob::Signalled);
        let _ = match signal {
            // A terminal sends the first three to the whole job. A shell cannot pass the last on.
            Signal::INT | Signal::QUIT | Signal::HUP | Signal::KILL => {
                kill_process_group(self.pid, signal)
            }
            _ => kill_process(self.pid, signal),
        };
    }

    /// Takes note if `pid` is this job's process.
    pub fn child_ended(&self, pid: Pid, status: WaitStatus) {
        if pid == self.pid {
            let byte = |value: i32| value.to_le_bytes()[0];
            let exit = self.exit.get_or_init(|| match status.terminating_signal() {
                Some(signal) => Exit::Signal(byte(signal)),
                None => Exit::Code(byte(status.exit_status().unwrap_or(-1))),
            });
            if self.is_signalled.load(Ordering::Relaxed) {
                self.report(FromJob::Exited(exit.clone()));
            }
            self.exited.raise();
            self.handle(ToJob::EndOfInput);
        }
    }
}

/// A command leads a session of its own.
fn other_sessions(jobs: &HashMap<JobId, Arc<Job>>, id: JobId) -> Vec<Pid> {
    jobs.values().filter(|job| job.id != id).map(|job| job.pid).collect()
}
