// SPDX-License-Identifier: MIT OR Apache-2.0

//! Results on stdout, and exit statuses.

use std::fmt::Display;
use std::io::{self, Write};
use std::process;

use fclab_lab::Failure;
use serde::Serialize;

use crate::{interrupt, session};

/// The statuses that are fclab's own. Those of a guest's end come from `fclab_lab`.
pub mod status {
    pub const OK: u8 = 0;
    pub const CHECK_FAILED: u8 = 1;
    pub const USAGE: u8 = 2;
    pub const FAILED: u8 = 125;

    pub fn of_check(passed: bool) -> u8 {
        if passed { OK } else { CHECK_FAILED }
    }
}

/// Raised only for a change that is more than a new key.
pub const SCHEMA: u32 = 1;

pub const SIGPIPE: u8 = 13;

/// Prints a line of the result. If nobody can get it, there is no point in going on.
pub fn line(text: impl Display) {
    let Err(error) = writeln!(io::stdout(), "{text}") else { return };
    let failure = unwritable("to stdout", &error);
    if interrupt::is_stoppable() {
        return interrupt::raise(failure);
    }
    process::exit(session::show(&failure).into())
}

/// A reader that has left ends a command as `SIGPIPE` would.
pub fn unwritable(what: &str, error: &io::Error) -> Failure {
    match error.kind() {
        io::ErrorKind::BrokenPipe => Failure::stopped(SIGPIPE),
        _ => Failure::engine(format!("cannot write {what}: {error}")),
    }
}

/// A JSON report of the given kind, whose other keys are those of `body`.
pub fn json(kind: &str, body: impl Serialize) -> String {
    #[derive(Serialize)]
    struct Document<'a, T> {
        schema: u32,
        kind: &'a str,
        #[serde(flatten)]
        body: T,
    }
    serde_json::to_string_pretty(&Document { schema: SCHEMA, kind, body })
        .expect("reports have only string keys and UTF-8 strings")
}

/// The same JSON in printable ASCII. It keeps the guest's text exactly, but JSON lets some characters
/// through that a terminal would obey.
pub fn ascii(json: &str) -> String {
    let mut text = String::new();
    for character in json.chars() {
        if character.is_ascii() && character != '\x7f' {
            text.push(character);
        } else {
            let mut units = [0; 2];
            text.extend(character.encode_utf16(&mut units).iter().map(|it| format!("\\u{it:04x}")));
        }
    }
    text
}
