// SPDX-License-Identifier: MIT OR Apache-2.0

//! Ends a run at a signal, or once nobody reads its output.

use std::ffi::c_int;
use std::path::Path;
use std::{io, mem, process, ptr, thread};

use fclab_lab::text::{notice, printable};
use rustix::event::{PollFd, PollFlags, poll};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use signal_hook::low_level::emulate_default_handler;

use crate::output::status;

/// `folder` has the results, which are saved after every step.
pub fn watch(folder: Option<&Path>) {
    let place = folder.map(|it| format!("; what was measured is in {}", it.display()));
    let message = printable(format!("interrupted{}", place.unwrap_or_default()));
    let wanted = [SIGHUP, SIGINT, SIGTERM].into_iter().filter(|&signal| !is_ignored(signal));
    if let Ok(mut signals) = Signals::new(wanted) {
        thread::spawn(move || {
            if let Some(signal) = signals.forever().next() {
                fclab_bench::abandon();
                // A full pipe must not keep the process.
                let mut stderr =
                    [PollFd::from_borrowed_fd(rustix::stdio::stderr(), PollFlags::OUT)];
                if poll(&mut stderr, Some(&Default::default())) == Ok(1) {
                    notice(message);
                }
                let _ = emulate_default_handler(signal);
            }
        });
    }
    // A run prints only at its end, so no write would tell it.
    thread::spawn(|| {
        let stdout = io::stdout();
        let mut ends = [PollFd::new(&stdout, PollFlags::empty())];
        let _ = rustix::io::retry_on_intr(|| poll(&mut ends, None));
        // A terminal that has gone also gives HUP, and is the business of SIGHUP.
        if ends[0].revents() == PollFlags::ERR {
            fclab_bench::abandon();
            process::exit(status::BROKEN_PIPE.into());
        }
    });
}

/// As `nohup` leaves it.
fn is_ignored(signal: c_int) -> bool {
    // SAFETY: zeros are a valid `sigaction`, and without a new action the call only writes that.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &raw mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}
