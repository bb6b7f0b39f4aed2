// SPDX-License-Identifier: MIT OR Apache-2.0
//! Serves one guest, on a thread.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};
use std::thread;
use std::time::{Duration, Instant};

use fclab_protocol::files::FromHost;
use fclab_protocol::wire::{self, Decoder};
use nix::sys::signal::{SigSet, Signal};
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};
use rustix::io::{read, retry_on_intr, write};

use crate::limits::MAX_BACKLOG;
use crate::server::Server;
use crate::{Export, SavedError, SavedFiles};

/// The least time between two reads of inotify's events, and between two notifications. A file
/// that the host keeps writing must not keep the guest busy.
const INOTIFY_INTERVAL: Duration = Duration::from_millis(10);
const NOTIFY_INTERVAL: Duration = Duration::from_millis(50);
/// The least time between two sweeps, and how much longer it is than a sweep takes.
const SWEEP_INTERVAL: Duration = Duration::from_millis(500);
const SWEEP_RATIO: u32 = 100;

/// Takes the guest's stream. Dropping it closes the guest's files and lifts its locks.
pub struct Connection {
    pieces: Option<Sender<Input>>,
    shared: Arc<Shared>,
}

enum Input {
    Piece(Vec<u8>),
    /// It runs once all questions before it are answered.
    Call(Box<dyn FnOnce(&mut Session) + Send>),
}

struct Session {
    server: Server,
    decoder: Decoder,
    /// The bell must not ring before the next question.
    is_muted: bool,
}

struct Shared {
    wake: OwnedFd,
    backlog: AtomicUsize,
}

impl Connection {
    /// `send` gets each frame for the guest. If it gets an error, the guest has broken the
    /// protocol and is served no longer.
    pub fn new(
        export: Export,
        mut send: impl FnMut(io::Result<Vec<u8>>) + Send + 'static,
    ) -> io::Result<Self> {
        let wake = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        let shared = Arc::new(Shared { wake, backlog: 0.into() });
        let ((pieces, input), theirs) = (mpsc::channel(), Arc::clone(&shared));
        thread::Builder::new().name("files".into()).spawn(move || {
            // A write beyond `ulimit -f` is then the guest's error, and not the end of this process.
            let _ = SigSet::from(Signal::SIGXFSZ).thread_block();
            let outcome = serve(Server::new(export), &theirs, &input, |frame| send(Ok(frame)));
            outcome.unwrap_or_else(|error| send(Err(error)));
        })?;
        Ok(Self { pieces: Some(pieces), shared })
    }

    /// Adds the next piece of the stream. It never waits.
    pub fn push(&self, piece: Vec<u8>) {
        // What an empty piece takes up counts too. Once over the limit, the count stays there.
        if self.shared.backlog.fetch_add(cost(&piece), Relaxed) <= MAX_BACKLOG {
            self.send(Input::Piece(piece));
        } else {
            self.shared.backlog.store(usize::MAX / 2, Relaxed);
        }
        self.wake();
    }

    /// Answers all that was pushed, and gives the state then. The guest must be paused. Nothing more
    /// is sent to it until it asks again, or until [`Self::go_on`].
    pub fn save(&self) -> Result<SavedFiles, SavedError> {
        self.while_muted(|Session { server, decoder, .. }| server.save(decoder.unfinished()))
    }

    /// The same, but it then takes the state of `saved`.
    pub fn restore(&self, saved: SavedFiles) -> Result<(), SavedError> {
        self.while_muted(move |Session { server, decoder, .. }| {
            *decoder = Decoder::starting_with(&saved.unfinished);
            server.restore(&saved)
        })
    }

    /// Tells the guest of changes again, after a save or a restore.
    pub fn go_on(&self) {
        self.send(Input::Call(Box::new(|session| session.is_muted = false)));
        self.wake();
    }

    fn while_muted<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Session) -> Result<T, SavedError> + Send + 'static,
    ) -> Result<T, SavedError> {
        let (done, result) = mpsc::channel();
        self.send(Input::Call(Box::new(move |session| {
            session.is_muted = true;
            let _ = done.send(work(session));
        })));
        self.wake();
        result.recv().unwrap_or(Err(SavedError::Ended))
    }

    fn send(&self, input: Input) {
        self.pieces.iter().zip([input]).for_each(|(pieces, input)| _ = pieces.send(input));
    }

    fn wake(&self) {
        // Only an overflow of the counter could fail.
        let _ = write(&self.shared.wake, &1u64.to_ne_bytes());
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.pieces = None;
        self.wake();
    }
}

fn cost(piece: &[u8]) -> usize {
    piece.len() + size_of::<Vec<u8>>()
}

fn serve(
    server: Server,
    shared: &Shared,
    input: &Receiver<Input>,
    mut send: impl FnMut(Vec<u8>),
) -> io::Result<()> {
    let mut session = Session { server, decoder: Decoder::default(), is_muted: false };
    let (mut next_read, mut next_sweep) = (Instant::now(), Instant::now() + SWEEP_INTERVAL);
    loop {
        let (Session { server, decoder, is_muted }, mut has_events) = (&mut session, false);
        match input.try_recv() {
            Ok(Input::Call(call)) => {
                call(&mut session);
                continue;
            }
            Ok(Input::Piece(piece))
                if shared.backlog.fetch_sub(cost(&piece), Relaxed) <= MAX_BACKLOG =>
            {
                decoder.push(&piece);
                while let Some(question) = decoder.pop()? {
                    send(wire::encode(&server.answer(question))?);
                    *is_muted = false;
                }
            }
            Ok(_) => return Err(io::Error::other("it asks without waiting for the answers")),
            Err(TryRecvError::Disconnected) => return Ok(()),
            Err(TryRecvError::Empty) => {
                let is_early = Instant::now() < next_read;
                let inotify = server.inotify().filter(|_| !*is_muted && !is_early);
                let deadline = if is_early { next_read } else { next_sweep };
                has_events = wait(&shared.wake, inotify, (!*is_muted).then_some(deadline))?;
            }
        }
        let start = Instant::now();
        if *is_muted || start < next_read || !(has_events || start >= next_sweep) {
            continue;
        }
        if start >= next_sweep {
            server.sweep();
            next_sweep = Instant::now() + SWEEP_INTERVAL.max(SWEEP_RATIO * start.elapsed());
        }
        *is_muted = server.needs_notify();
        if *is_muted {
            send(wire::encode(&FromHost::Bell)?);
        }
        next_read = Instant::now() + if *is_muted { NOTIFY_INTERVAL } else { INOTIFY_INTERVAL };
    }
}

/// Says whether inotify has events.
fn wait(wake: &OwnedFd, inotify: Option<&OwnedFd>, deadline: Option<Instant>) -> io::Result<bool> {
    let sources = [wake].into_iter().chain(inotify);
    let mut sources: Vec<_> =
        sources.map(|source| PollFd::from_borrowed_fd(source.as_fd(), PollFlags::IN)).collect();
    let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
    let timeout = left.and_then(|left| Timespec::try_from(left).ok());
    retry_on_intr(|| poll(&mut sources, timeout.as_ref()))?;
    // There is nothing to read if something else ended the wait.
    let _ = read(wake, &mut [0; 8]);
    Ok(sources.get(1).is_some_and(|inotify| !inotify.revents().is_empty()))
}
