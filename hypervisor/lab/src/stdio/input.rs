// SPDX-License-Identifier: MIT OR Apache-2.0

//! Carries this process's stdin to the command.

use std::thread;
use std::time::Duration;

use fclab_agent::protocol::ToJob;
use fclab_agent::window::CHUNK;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{FileType, SeekFrom, fstat, seek, tell};
use rustix::io::{Errno, pread, read};
use rustix::stdio::stdin;

use super::terminal;
use crate::job::Remote;
use crate::text::notice;

/// Ctrl-] three times in a row leaves a terminal session, even if the guest has hung.
const ESCAPE: [u8; 3] = [0x1d; 3];
const SIGKILL: u8 = 9;
const BACKGROUND_POLL: Duration = Duration::from_millis(200);

pub struct Input {
    /// Taken by the thread that reads.
    remote: Option<Remote>,
    watches_for_escape: bool,
    /// Where stdin stands, if it is a regular file. It is read without moving that position.
    file_position: Option<u64>,
}

impl Input {
    pub fn new(remote: Remote, watches_for_escape: bool) -> Self {
        let is_file =
            fstat(stdin()).is_ok_and(|stat| FileType::from_raw_mode(stat.st_mode).is_file());
        let file_position = tell(stdin()).ok().filter(|_| is_file);
        Self { remote: Some(remote), watches_for_escape, file_position }
    }

    /// Starts to read. The thread is never joined, since a read may block for ever.
    pub fn start(&mut self) {
        let Some(remote) = self.remote.take() else { return };
        let (theirs, position, watches) =
            (remote.clone(), self.file_position, self.watches_for_escape);
        if let Err(error) = thread::Builder::new().spawn(move || carry(&theirs, position, watches))
        {
            notice(format_args!("cannot read stdin: {error}"));
            remote.end_input();
        }
    }

    /// Moves a file past what the command read and no further, so that the next reader in a
    /// script gets the rest. What was taken from a pipe cannot be put back.
    pub fn leave_unread(&self, read: u64) {
        if let Some(start) = self.file_position {
            let _ = seek(stdin(), SeekFrom::Start(start.saturating_add(read)));
        }
    }
}

fn carry(remote: &Remote, mut file_position: Option<u64>, watches_for_escape: bool) {
    let mut buffer = vec![0; CHUNK];
    let mut recent = [0; ESCAPE.len()];
    while remote.input_window.wait_for_room() {
        let result = match file_position {
            Some(position) => pread(stdin(), &mut buffer[..], position),
            None => wait_for_input().and_then(|()| read(stdin(), &mut buffer[..])),
        };
        let bytes = match result {
            Err(Errno::AGAIN | Errno::INTR) => continue,
            // `nohup` leaves stdin unreadable, and a terminal that hung up gives EIO.
            Ok(0) | Err(Errno::BADF | Errno::IO) => break,
            Ok(length) => &buffer[..length],
            Err(error) => {
                notice(format_args!("cannot read stdin: {error}"));
                break;
            }
        };
        file_position = file_position.map(|position| position + bytes.len() as u64);
        for &byte in bytes.iter().filter(|_| watches_for_escape) {
            recent = [recent[1], recent[2], byte];
            if recent == ESCAPE {
                return remote.terminate(SIGKILL);
            }
        }
        remote.input_window.spend(bytes.len());
        remote.send(ToJob::Input(bytes.to_vec()));
    }
    remote.end_input();
}

/// A background job that reads its terminal is stopped, though its command may never want input.
fn wait_for_input() -> rustix::io::Result<()> {
    loop {
        poll(&mut [PollFd::from_borrowed_fd(stdin(), PollFlags::IN)], None)?;
        if terminal::is_foreground() {
            return Ok(());
        }
        thread::sleep(BACKGROUND_POLL);
    }
}
