// SPDX-License-Identifier: MIT OR Apache-2.0

//! Passes this process's signals on to the command.

use std::ffi::c_int;
use std::{fs, io, thread};

use fclab_agent::protocol::ToJob;
use signal_hook::consts::{SIGALRM, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH};
use signal_hook::iterator::{Handle, Signals};

use super::terminal;
use crate::job::Remote;

pub const TERMINATING: [c_int; 4] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM];
const OTHERS: [c_int; 3] = [SIGUSR1, SIGUSR2, SIGALRM];

/// Starts to collect signals, except those that the caller had this process ignore, as `nohup` does.
pub fn catch(has_terminal: bool) -> io::Result<Signals> {
    let status = fs::read_to_string("/proc/self/status")?;
    let ignored = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    let ignored = ignored.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok()).unwrap_or(0);
    let wanted = TERMINATING.into_iter().chain(OTHERS);
    let wanted = wanted.filter(|signal| ignored >> (signal - 1) & 1 == 0);
    Signals::new(wanted.chain(has_terminal.then_some(SIGWINCH)))
}

/// Forwards signals until it is dropped.
pub struct Forwarder(Handle);

pub fn forward(mut signals: Signals, remote: Remote) -> io::Result<Forwarder> {
    let handle = signals.handle();
    thread::Builder::new().spawn(move || {
        for signal in signals.forever() {
            match u8::try_from(signal) {
                Ok(number) if TERMINATING.contains(&signal) => remote.terminate(number),
                _ if signal != SIGWINCH => remote.send(ToJob::Signal(signal)),
                _ => terminal::size().into_iter().for_each(|size| remote.send(ToJob::Resize(size))),
            }
        }
    })?;
    Ok(Forwarder(handle))
}

impl Drop for Forwarder {
    fn drop(&mut self) {
        self.0.close();
    }
}
