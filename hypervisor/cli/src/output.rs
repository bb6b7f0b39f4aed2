// SPDX-License-Identifier: MIT OR Apache-2.0

//! Results on stdout, failures on stderr, and exit statuses.

use std::fmt::Display;
use std::io::{self, Write};
use std::process;

use fclab_lab::{Failure, SIGPIPE};

use crate::interrupt;
use crate::log::{notice, stderr_line};

/// The statuses that are fclab's own. Those of a guest's end come from `fclab_lab`.
pub mod status {
    pub const OK: u8 = 0;
    pub const CHECK_FAILED: u8 = 1;
    pub const USAGE: u8 = 2;
    pub const FAILED: u8 = 125;

    pub fn of_check(passed: bool) -> u8 {
        if passed { OK } else { CHECK_FAILED }
    }

    /// What a shell gives for a program that a signal has ended, or that has exited with `code`.
    pub fn of_child(signal: Option<i32>, code: Option<i32>) -> u8 {
        let code = signal.map(|signal| 128 + signal).or(code);
        code.and_then(|code| code.try_into().ok()).unwrap_or(FAILED)
    }
}

/// Prints a line of the result. If nobody can get it, there is no point in going on.
pub fn line(text: impl Display) {
    let Err(error) = writeln!(io::stdout(), "{text}") else { return };
    let failure = Failure::unwritable("to stdout", &error);
    if interrupt::is_stoppable() {
        return interrupt::raise(failure);
    }
    process::exit(show(&failure).into())
}

/// Reports a failure, and gives its status.
pub fn show(failure: &Failure) -> u8 {
    show_with(failure, None)
}

pub fn show_with(failure: &Failure, advice: Option<&str>) -> u8 {
    failure.last_messages.iter().for_each(stderr_line);
    failure.places.iter().for_each(notice);
    advice.into_iter().for_each(notice);
    if failure.signal != Some(SIGPIPE) {
        notice(failure);
    }
    failure.status()
}
