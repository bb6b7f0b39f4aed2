// SPDX-License-Identifier: MIT OR Apache-2.0

//! The host's side of one guest command.
//!
//! Whatever can block, such as a full pipe or a guest that does not listen, has a thread of its
//! own. So the loop in [`Job::wait`] can always act on a crash, a timeout or a signal.

mod deadlines;
pub mod table;

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, Receiver, Sender, SyncSender};
use std::thread;
use std::time::{Duration, Instant};

use fclab_engine::AgentLink;
use fclab_protocol::agent::{Command, FromJob, JobId, Stream, ToGuest, ToJob};
use fclab_protocol::window::{WINDOW, Window};
use parking_lot::Mutex;

use self::deadlines::Deadlines;
use self::table::{JobEvent, Jobs, Listener};
use crate::event::Event;
use crate::signals::{self, SIGINT};
use crate::{Exit, Failure, files};

const EVENT_BACKLOG: usize = 64;

pub type Sink = Box<dyn Write + Send>;

/// How a command ended.
pub struct JobEnd {
    pub exit: Exit,
    pub input_read: u64,
    /// For the user, about its files.
    pub notices: Vec<String>,
}

/// What other threads may do to a job. Sending blocks while the guest does not listen.
#[derive(Clone)]
pub struct JobHandle {
    id: JobId,
    link: AgentLink,
    /// The supervisor, if the VM is this process's.
    supervisor: Option<SyncSender<Event>>,
    events: SyncSender<JobEvent>,
    pub input_window: Arc<Window>,
}

impl JobHandle {
    pub fn send(&self, message: ToJob) {
        // If the guest is gone, the job hears of it.
        let _ = self.link.send(&ToGuest::Job(self.id, message));
    }

    /// Sends `message` if that takes no waiting.
    pub fn try_send(&self, message: ToJob) {
        self.link.try_send(&ToGuest::Job(self.id, message));
    }

    /// Waits until all earlier messages have left.
    pub fn flush(&self) {
        self.link.flush();
    }

    pub fn end_input(&self) {
        self.send(ToJob::EndOfInput);
    }

    /// Delivers a signal by which the user wants to end the command. It does not wait for the guest.
    pub fn terminate(&self, signal: u8) {
        let _ = self.events.send(JobEvent::Signalled(signal));
        let this = self.clone();
        let _ = thread::Builder::new().spawn(move || {
            if let Some(supervisor) = &this.supervisor {
                let _ = supervisor.send(Event::Signalled(signal));
            }
            this.send(ToJob::Signal(signal.into()));
        });
    }
}

struct Writer {
    chunks: Sender<Vec<u8>>,
    in_flight: Arc<AtomicUsize>,
}

pub struct Job {
    handle: JobHandle,
    events: Receiver<JobEvent>,
    jobs: Arc<Mutex<Jobs>>,
    writers: [Option<Writer>; 2],
    has_terminal: bool,
    /// The most bytes of an output that may wait for its writer.
    window: usize,
    /// As in [`GuestCommand`](crate::GuestCommand).
    pub limit: Option<(Instant, Duration)>,
}

impl Job {
    /// `running` is the id of one to [adopt](Self::adopt), if this table is the VM's own.
    pub fn new(
        running: Option<JobId>,
        link: AgentLink,
        supervisor: Option<SyncSender<Event>>,
        jobs: Arc<Mutex<Jobs>>,
    ) -> Result<Self, Failure> {
        let (listener, events) = mpsc::sync_channel(EVENT_BACKLOG);
        let here = Listener::Here(listener.clone());
        let id = match running {
            Some(id) => jobs.lock().listen(id, here).map(|()| id)?,
            None => jobs.lock().add(here)?,
        };
        let handle =
            JobHandle { id, link, supervisor, events: listener, input_window: Arc::default() };
        Ok(Self {
            handle,
            events,
            jobs,
            writers: [None, None],
            has_terminal: false,
            window: WINDOW,
            limit: None,
        })
    }

    pub fn handle(&self) -> JobHandle {
        self.handle.clone()
    }

    /// Starts the command. Without a sink of its own, its stderr is merged into its stdout.
    pub fn start(
        &mut self,
        command: Command,
        stdout: Sink,
        stderr: Option<Sink>,
    ) -> Result<(), Failure> {
        let command = Command { merge_stderr: stderr.is_none(), ..command };
        self.has_terminal = command.terminal.is_some();
        if self.handle.supervisor.is_some() {
            self.jobs.lock().note_start(self.handle.id, self.has_terminal);
        }
        self.writers = [
            Some(self.writer(Stream::Stdout, stdout)?),
            stderr.map(|sink| self.writer(Stream::Stderr, sink)).transpose()?,
        ];
        (self.handle.link.send(&ToGuest::Start(self.handle.id, command)))
            .map_err(|error| Failure::engine(format!("cannot send the command: {error}")))
    }

    /// Takes over a command that was running at a snapshot or a checkpoint, where it had `id`.
    pub fn adopt(&mut self, id: JobId, stdout: Sink, stderr: Sink) -> Result<(), Failure> {
        self.writers = [
            Some(self.writer(Stream::Stdout, stdout)?),
            Some(self.writer(Stream::Stderr, stderr)?),
        ];
        // The guest may have used what was left of its window before it gets a whole new one.
        self.window = 2 * WINDOW;
        self.handle.link.send(&ToGuest::Job(id, ToJob::Adopt)).map_err(Failure::engine)
    }

    fn writer(&self, stream: Stream, mut sink: Sink) -> Result<Writer, Failure> {
        let (chunks, queue) = mpsc::channel::<Vec<u8>>();
        let in_flight = Arc::<AtomicUsize>::default();
        let (handle, counter) = (self.handle(), Arc::clone(&in_flight));
        let write = move || {
            let result = queue.iter().try_for_each(|chunk| {
                sink.write_all(&chunk)?;
                counter.fetch_sub(chunk.len(), Ordering::Relaxed);
                handle.send(ToJob::Acknowledge(stream, chunk.len()));
                Ok(())
            });
            drop(sink);
            if result.is_err() {
                handle.send(ToJob::Close(stream));
            }
            let _ = handle.events.send(JobEvent::Flushed(stream, result));
        };
        thread::Builder::new().spawn(write).map_err(Failure::engine)?;
        Ok(Writer { chunks, in_flight })
    }

    /// Waits until the command has ended and its output is written.
    pub fn wait(mut self, mut on_start: impl FnMut()) -> Result<JobEnd, Failure> {
        let mut unflushed = self.writers.iter().flatten().count();
        let mut end: Option<Result<JobEnd, Failure>> = None;
        let mut late_failure = None;
        let mut deadlines = Deadlines::new(self.has_terminal, self.handle.supervisor.is_some());

        self.limit.inspect(|&(start, limit)| deadlines.limit(start, limit));
        loop {
            if let Some(failure) = deadlines.take_timeout(Instant::now()) {
                self.handle.try_send(ToJob::Signal(libc::SIGKILL));
                late_failure = Some(failure);
            }
            if let Some(end) = end.take_if(|_| unflushed == 0) {
                let end = end.and_then(|end| late_failure.map_or(Ok(end), Err));
                // Its report may meet a full pipe. After Ctrl-C the guest may be kept, though.
                if let (Err(_), Some(signal)) =
                    (&end, deadlines.signal().filter(|&it| it != SIGINT))
                {
                    signals::end_process(signal);
                }
                return end;
            }
            if let Some(cause) = deadlines.overdue(Instant::now()) {
                // What held this up may hold up the rest of the way out too.
                deadlines.signal().inspect(|&signal| _ = signals::end_process(signal));
                let exit = Exit::Signal(cause?);
                return Ok(JobEnd { exit, input_read: 0, notices: Vec::new() });
            }
            let Ok(event) = self.events.recv_timeout(deadlines.time_left()) else { continue };
            match event {
                JobEvent::Guest(_) if end.is_some() => {}
                JobEvent::Guest(FromJob::Started) => on_start(),
                JobEvent::Guest(FromJob::Acknowledge(bytes)) => {
                    self.handle.input_window.acknowledge(bytes);
                }
                JobEvent::Guest(FromJob::Output(stream, bytes)) => self.write(stream, bytes)?,
                JobEvent::Guest(FromJob::Signalled) => deadlines.delivered(),
                JobEvent::Guest(FromJob::Exited(exit)) => deadlines.exited(&exit),
                JobEvent::Guest(FromJob::Ended { exit, input_read, files }) => {
                    deadlines.exited(&exit);
                    late_failure = late_failure.or(files::loss(&files).map(Failure::engine));
                    let notices = files::notices(&files).collect();
                    end = Some(Ok(JobEnd { exit, input_read, notices }));
                }
                JobEvent::Lost(failure) => {
                    deadlines.lost(&failure);
                    end.get_or_insert(Err(failure));
                }
                JobEvent::Signalled(signal) => deadlines.signalled(signal, end.is_some()),
                JobEvent::Flushed(stream, result) => {
                    unflushed -= 1;
                    late_failure = late_failure.or(lost_output(stream, result));
                }
            }
            if end.is_some() {
                deadlines.drop_limit();
                // Each writer finishes its queue, and then reports.
                self.writers = [None, None];
            }
        }
    }

    fn write(&self, stream: Stream, bytes: Vec<u8>) -> Result<(), Failure> {
        let writer = self.writers[stream as usize].as_ref();
        let writer =
            writer.ok_or_else(|| Failure::garbled("output on a stream that does not exist"))?;
        let before = writer.in_flight.fetch_add(bytes.len(), Ordering::Relaxed);
        if bytes.is_empty() || before + bytes.len() > self.window {
            return Err(Failure::garbled("output outside the window"));
        }
        // A writer that has failed takes no more.
        let _ = writer.chunks.send(bytes);
        Ok(())
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        self.handle.input_window.close();
        self.jobs.lock().remove(self.handle.id);
    }
}

/// A closed pipe is the command's business. Any other error is lost output that it never saw.
fn lost_output(stream: Stream, result: io::Result<()>) -> Option<Failure> {
    let error = result.err().filter(|error| error.kind() != io::ErrorKind::BrokenPipe)?;
    let name = if stream == Stream::Stdout { "stdout" } else { "stderr" };
    Some(Failure::engine(format!("cannot write the command's {name}: {error}")))
}
