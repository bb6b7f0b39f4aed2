// SPDX-License-Identifier: MIT OR Apache-2.0

//! Why a call failed.

use std::io;
use std::time::Duration;

use crate::{Hypercall, ImageError};

/// The result of a call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a pool could not be made, or a call failed. A pool stays usable after every error.
///
/// `at` is the address of the instruction in the VM, where a position-independent program starts
/// at 0x400000. [`backtrace`](crate::backtrace()) has its source line.
#[derive(Debug, thiserror::Error)]
#[cfg_attr(feature = "macros", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages say it")]
pub enum Error {
    /// The CPU does not tell the `address` if it is misaligned or not canonical.
    #[error("the virtine followed a wild pointer{} at {at:#x}", to(*address))]
    WildPointer { address: Option<u64>, at: u64 },
    #[error("the virtine overflowed its stack of {0} bytes; recurse less, or raise `stack`")]
    StackOverflow(u64),
    #[error("the virtine ran an illegal instruction at {at:#x}")]
    IllegalInstruction { at: u64 },
    #[error("the virtine ran a privileged instruction at {at:#x}")]
    PrivilegedInstruction { at: u64 },
    #[error("the virtine raised {} at {at:#x}", exception(*vector))]
    Exception { vector: u8, at: u64 },
    #[error(
        "the virtine made {}, and has no operating system; do that outside, or grant a handler",
        Hypercall::system(*.0)
    )]
    SystemCall(u32),
    #[error("the virtine ran past its time limit of {0:?}; raise `time_limit` if it needs more")]
    TimedOut(Duration),
    #[error("the virtine's heap of {limit} bytes has no room for {wanted} more; raise `memory`")]
    OutOfMemory { wanted: u64, limit: u64 },
    #[error("the virtine asked for {hypercall}{}, which was not granted", on(*descriptor))]
    Refused { hypercall: Hypercall, descriptor: Option<i32> },
    #[error("the virtine passed {length} bytes at {address:#x}, which it may not use that way")]
    BadBuffer { address: u64, length: u64 },
    #[error("the virtine panicked{}", quoted(.0))]
    Panicked(String),
    #[error("the virtine aborted")]
    Aborted,
    #[error("the virtine exited with status {0} instead of returning")]
    Exited(i32),
    #[error("cannot copy a value to or from the virtine{}", quoted(.0))]
    Encoding(String),
    #[error("the virtine's VM stopped unexpectedly: {0}")]
    Stopped(String),
    #[error("the call was cancelled")]
    Cancelled,
    #[error("an earlier call has lost the virtine's state, or the process has forked; reset it")]
    StateLost,
    #[error("a virtine that keeps its state runs only functions with the same settings; reset it")]
    OtherPool,
    #[error("virtines are nested more than {0} deep")]
    NestedTooDeeply(usize),
    // serde numbers the variants in order only if those that it skips come last.
    /// The text has the reason, and what to do.
    #[cfg_attr(feature = "macros", serde(skip))]
    #[error("{0}")]
    NoKvm(String),
    #[cfg_attr(feature = "macros", serde(skip))]
    #[error("the host failed to {action}: {cause}")]
    Host { action: &'static str, cause: io::Error },
    #[cfg_attr(feature = "macros", serde(skip))]
    #[error(transparent)]
    Image(#[from] ImageError),
    #[cfg_attr(feature = "macros", serde(skip))]
    #[error("{what} must be from {least} to {most}, not {given}")]
    Limit { what: &'static str, given: usize, least: usize, most: usize },
    /// The loader, a constructor or `init` failed. `output` is what it printed.
    #[cfg_attr(feature = "macros", serde(skip))]
    #[error("before its snapshot, {cause}{}", quoted(output))]
    StartUp { cause: Box<Error>, output: String },
}

impl Error {
    /// For `map_err`.
    pub(crate) fn host<E: Into<io::Error>>(action: &'static str) -> impl FnOnce(E) -> Self {
        move |cause| Self::Host { action, cause: cause.into() }
    }
}

fn quoted(text: &str) -> String {
    if text.is_empty() { String::new() } else { format!(": {}", printable(text.trim_end())) }
}

/// A guest's text, made harmless to terminals.
pub(crate) fn printable(text: &str) -> String {
    let mut shown = String::new();
    for character in text.chars() {
        match character.is_control() {
            true => shown.extend(character.escape_default()),
            false => shown.push(character),
        }
    }
    shown
}

fn to(address: Option<u64>) -> String {
    address.map(|address| format!(" to {address:#x}")).unwrap_or_default()
}

fn on(descriptor: Option<i32>) -> String {
    descriptor.map(|descriptor| format!(" on descriptor {descriptor}")).unwrap_or_default()
}

fn exception(vector: u8) -> String {
    match vector {
        0 => "a division error".into(),
        1 | 3 => "a debug trap".into(),
        16 | 19 => "a floating-point exception".into(),
        17 => "an alignment check".into(),
        _ => format!("CPU exception {vector}"),
    }
}
