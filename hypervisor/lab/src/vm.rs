// SPDX-License-Identifier: MIT OR Apache-2.0

//! A running guest.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::mpsc::{self, SyncSender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::command::Surroundings;
use crate::engine::AgentLink;
use crate::job::{Job, Sink};
use crate::supervisor::{Jobs, News, Supervisor};
use crate::{Exit, Failure, GuestCommand, Plan, stdio};

/// How much news may wait for the supervisor before the engine is held back.
const NEWS_BACKLOG: usize = 64;
/// The most that [`Vm::output`] keeps of each stream.
const OUTPUT_MAX: usize = 16 << 20;

/// How the boot went.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct BootRecord {
    /// From the start of the engine until the guest could take commands.
    pub time: Duration,
    /// How often the emulated host hung and was started again.
    pub retries: u32,
}

/// What a command did.
#[derive(Debug)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the names say it")]
pub struct Output {
    pub exit: Exit,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
}

/// A guest that has booted. Dropping it ends the guest and the engine.
pub struct Vm {
    link: AgentLink,
    record: BootRecord,
    surroundings: Surroundings,
    jobs: Arc<Mutex<Jobs>>,
    next_job: AtomicU32,
    news: SyncSender<News>,
    supervisor: Option<JoinHandle<()>>,
}

impl Vm {
    /// Boots the guest, and returns when it can take commands.
    pub fn boot(plan: Plan) -> Result<Self, Failure> {
        let (reporter, news) = mpsc::sync_channel(NEWS_BACKLOG);
        let (ready, readiness) = mpsc::channel();
        let jobs = Arc::<Mutex<Jobs>>::default();
        let surroundings = plan.surroundings.clone();
        let supervisor = Supervisor {
            plan,
            news,
            reporter: reporter.clone(),
            jobs: Arc::clone(&jobs),
            ready,
            started: Instant::now(),
        };
        let supervisor =
            thread::Builder::new().name("supervisor".into()).spawn(|| supervisor.run());
        let supervisor = Some(supervisor.map_err(Failure::engine)?);
        match readiness.recv() {
            Ok((link, record)) => {
                let next_job = AtomicU32::new(0);
                Ok(Self { link, record, surroundings, jobs, next_job, news: reporter, supervisor })
            }
            Err(error) => Err(jobs.lock().failure.take().unwrap_or_else(|| Failure::engine(error))),
        }
    }

    /// How the boot went.
    pub fn boot_record(&self) -> BootRecord {
        self.record
    }

    /// Runs `command` as if it were a local one: on this process's stdin, stdout, stderr and
    /// terminal, and with the signals that this process gets from now on.
    pub fn run(&self, command: &GuestCommand) -> Result<Exit, Failure> {
        stdio::run(self.job()?, command, &self.surroundings)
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

    fn run_without_input(
        &self,
        command: &GuestCommand,
        stdout: Sink,
        stderr: Option<Sink>,
    ) -> Result<Exit, Failure> {
        let mut job = self.job()?;
        job.start(command.message(&self.surroundings, &[]), stdout, stderr)?;
        job.remote().end_input();
        job.wait(|| {}).map(|end| end.exit)
    }

    fn job(&self) -> Result<Job, Failure> {
        let id = self.next_job.fetch_add(1, Ordering::Relaxed);
        Job::new(id, self.link.clone(), self.news.clone(), Arc::clone(&self.jobs))
    }
}

impl Drop for Vm {
    fn drop(&mut self) {
        // The supervisor may have ended by itself.
        let _ = self.news.send(News::Shutdown);
        let _ = self.supervisor.take().map(JoinHandle::join);
    }
}

#[derive(Clone, Default)]
struct Capture(Arc<Mutex<Vec<u8>>>);

impl Capture {
    fn take(&self) -> Vec<u8> {
        std::mem::take(&mut self.0.lock())
    }
}

impl Write for Capture {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut kept = self.0.lock();
        if kept.len() + bytes.len() > OUTPUT_MAX {
            return Err(io::Error::other(format!("it exceeds {} MiB", OUTPUT_MAX >> 20)));
        }
        kept.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
