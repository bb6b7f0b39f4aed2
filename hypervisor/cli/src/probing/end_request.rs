// SPDX-License-Identifier: MIT OR Apache-2.0

//! Ends a command on a signal or a closed stdout, even while it waits for a VM that does not answer.
//!
//! Leaving abruptly is safe. The VM's owner undoes a client's pause and breakpoints when its socket
//! closes, an engine dies with its parent, and an output file is whole at every moment.

use std::ffi::c_int;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use signal_hook::consts::SIGPIPE;

const POLL: Duration = Duration::from_millis(50);
/// How long a command gets to end in good order.
const GRACE: Duration = Duration::from_secs(5);

/// The signal that has asked for the end. A closed stdout counts as `SIGPIPE`.
#[derive(Clone, Default)]
pub struct EndRequest(Arc<AtomicUsize>);

impl EndRequest {
    /// For a command that any signal may end at once.
    pub fn when_unread() {
        // Without the thread, the command ends at its first write.
        let _ = Self::default().watch(&[]);
    }

    /// Catches `signals`. If the process is still there some seconds after a request, it exits.
    pub fn watch(&self, signals: &[c_int]) -> io::Result<()> {
        let value = |signal: c_int| usize::try_from(signal).unwrap_or_default();
        for &signal in signals {
            signal_hook::flag::register_usize(signal, Arc::clone(&self.0), value(signal))?;
        }
        let this = self.clone();
        let enforce = move || loop {
            thread::sleep(POLL);
            if let Some(signal) = this.signal() {
                thread::sleep(GRACE);
                signal_hook::low_level::exit(128 + c_int::from(signal));
            } else if is_stdout_unread() {
                this.0.store(value(SIGPIPE), Ordering::Relaxed);
            }
        };
        thread::Builder::new().spawn(enforce).map(drop::<thread::JoinHandle<()>>)
    }

    pub fn signal(&self) -> Option<u8> {
        self.0.load(Ordering::Relaxed).try_into().ok().filter(|signal| *signal != 0)
    }
}

/// A pipe without a reader gives `POLLERR`.
fn is_stdout_unread() -> bool {
    let mut stdout = [PollFd::from_borrowed_fd(rustix::stdio::stdout(), PollFlags::empty())];
    poll(&mut stdout, Some(&Timespec::default())).is_ok()
        && stdout[0].revents().contains(PollFlags::ERR)
}
