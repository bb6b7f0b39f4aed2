// SPDX-License-Identifier: MIT OR Apache-2.0

//! Makes a guest command behave as a local one.

mod input;
mod terminal;

use std::io::{self, Write};
use std::os::fd::BorrowedFd;

use fclab_protocol::agent::{JobId, ToJob};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::fstat;
use rustix::io::Errno;
use rustix::stdio::{stderr, stdout};
use tracing::warn;

use self::input::Input;
use self::terminal::RawMode;
use crate::command::Environment;
use crate::job::{Job, JobHandle, Sink};
use crate::signals::{self, Forwarder, TERMINATING};
use crate::{Exit, Failure, GuestCommand};

/// What a program needs to know about a terminal.
const TERMINAL_VARIABLES: &[&str] = &["TERM", "COLORTERM", "LANG", "LC_ALL", "LC_CTYPE"];

pub fn run(
    mut job: Job,
    command: &GuestCommand,
    environment: &Environment,
) -> Result<Exit, Failure> {
    let size = terminal::size().filter(|_| terminal::is_interactive());
    let mut message =
        command.message(environment, if size.is_some() { TERMINAL_VARIABLES } else { &[] });
    message.terminal = size;
    let stderr =
        (!is_same_file(stdout(), stderr())).then(|| Box::new(Unbuffered(stderr())) as Sink);

    let failed = |error| Failure::engine(format!("cannot attach to the command: {error}"));
    let input = Input::new().map_err(failed)?;
    message.acknowledge_reads = input.needs_read_receipts();
    let raw_mode = size.map(|_| RawMode::prepare()).transpose().map_err(failed)?;
    job.limit = command.limit;
    job.start(message, Box::new(Unbuffered(stdout())), stderr)?;
    let handle = job.handle();
    let _forwarder = forward_signals(handle.clone(), size.is_some()).map_err(failed)?;

    let mut is_reading = false;
    let end = job.wait(|| {
        if !std::mem::replace(&mut is_reading, true) {
            raw_mode.iter().for_each(RawMode::enter);
            input.start(&handle, size.is_some());
        }
    })?;
    input.finish(end.input_read);
    drop(raw_mode);
    end.notices.iter().for_each(|notice| warn!("{notice}"));
    Ok(end.exit)
}

/// The same for a command that goes on from a snapshot. It has no terminal, and its input has ended.
pub fn resume(mut job: Job, id: JobId) -> Result<Exit, Failure> {
    job.adopt(id, Box::new(Unbuffered(stdout())), Box::new(Unbuffered(stderr())))?;
    let _forwarder = forward_signals(job.handle(), false).map_err(Failure::engine)?;
    let end = job.wait(|| {})?;
    end.notices.iter().for_each(|notice| warn!("{notice}"));
    Ok(end.exit)
}

/// Sends this process's signals on to the command.
pub fn forward_signals(job: JobHandle, has_terminal: bool) -> io::Result<Forwarder> {
    signals::forward(move |number| match number.into() {
        libc::SIGWINCH => {
            let size = terminal::size().filter(|_| has_terminal);
            size.into_iter().for_each(|size| job.try_send(ToJob::Resize(size)));
        }
        signal if TERMINATING.contains(&signal) => job.terminate(number),
        signal => job.try_send(ToJob::Signal(signal)),
    })
}

fn is_same_file(one: BorrowedFd<'_>, other: BorrowedFd<'_>) -> bool {
    let identity = |fd| fstat(fd).map(|stat| (stat.st_dev, stat.st_ino));
    identity(one) == identity(other)
}

/// Writes straight to a descriptor, which another process may have made non-blocking.
struct Unbuffered(BorrowedFd<'static>);

impl Write for Unbuffered {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        loop {
            match rustix::io::write(self.0, bytes) {
                Err(Errno::AGAIN) => poll(&mut [PollFd::new(&self.0, PollFlags::OUT)], None)?,
                result => return Ok(result?),
            };
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
