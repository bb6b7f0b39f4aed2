// SPDX-License-Identifier: MIT OR Apache-2.0

//! Errors as C sees them: a number and a message.

use std::cell::{Cell, RefCell};
use std::ffi::c_char;
use std::io::{self, Write};

use virtine::{Backtrace, Error, Hypercall, Request};

use crate::handlers;

const MAX_MESSAGE: usize = 1023;

/// `enum virtine_error`.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(C)]
pub enum Code {
    Ok,
    Failed,
    NoKvm,
    BadLimit,
    WildPointer,
    StackOverflow,
    IllegalInstruction,
    PrivilegedInstruction,
    Exception,
    SystemCall,
    TimedOut,
    OutOfMemory,
    Refused,
    BadBuffer,
    Aborted,
    Exited,
    Cancelled,
    StateLost,
}

pub struct Failure {
    code: Code,
    message: String,
    backtrace: Option<Backtrace>,
}

thread_local! {
    static MESSAGE: Cell<[u8; MAX_MESSAGE + 1]> = const { Cell::new([0; MAX_MESSAGE + 1]) };
    static BACKTRACE: RefCell<Option<Backtrace>> = const { RefCell::new(None) };
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let code = match error {
            Error::NoKvm(_) => Code::NoKvm,
            Error::Limit { .. } => Code::BadLimit,
            Error::WildPointer { .. } => Code::WildPointer,
            Error::StackOverflow(_) => Code::StackOverflow,
            Error::IllegalInstruction { .. } => Code::IllegalInstruction,
            Error::PrivilegedInstruction { .. } => Code::PrivilegedInstruction,
            Error::Exception { .. } => Code::Exception,
            Error::SystemCall(_) => Code::SystemCall,
            Error::TimedOut(_) => Code::TimedOut,
            Error::OutOfMemory { .. } => Code::OutOfMemory,
            Error::Refused { .. } => Code::Refused,
            Error::BadBuffer { .. } => Code::BadBuffer,
            Error::Aborted | Error::Panicked(_) => Code::Aborted,
            Error::Exited(_) => Code::Exited,
            Error::Cancelled => Code::Cancelled,
            Error::StateLost => Code::StateLost,
            _ => Code::Failed,
        };
        let fix = match error {
            Error::Refused { hypercall: Hypercall::READ, .. } => "; see virtine_grant_read",
            Error::Refused { hypercall: Hypercall::WRITE, .. } => "; see virtine_grant_write",
            Error::Refused { .. } => "; see virtine_serve",
            Error::SystemCall(96 | 201 | 228) => "; see virtine_grant_clock",
            Error::StateLost | Error::OtherPool => " with virtine_reset",
            _ => "",
        };
        let message = format!("{error}{fix}")
            .replace("`memory`", "VIRTINE_MEMORY")
            .replace("`stack`", "VIRTINE_STACK")
            .replace("`time_limit`", "VIRTINE_TIME_MS");
        Self::new(code, message)
    }
}

/// What a virtine tried to write to stderr without a grant. glibc says there why it aborts.
#[derive(Default)]
pub struct StderrCapture(Vec<u8>);

fn refused(descriptor: i32) -> Error {
    Error::Refused { hypercall: Hypercall::WRITE, descriptor: Some(descriptor) }
}

impl StderrCapture {
    /// Answers a write that has no grant. glibc reports corruption with `writev`, so those pieces
    /// seem to succeed, to show whether an abort follows. The call fails in any case.
    pub fn on_write(&mut self, request: &Request<'_>) -> virtine::Result<i64> {
        let (descriptor, [_, address, length, ..]) =
            (handlers::descriptor(request), request.args());
        let room = (MAX_MESSAGE - self.0.len()) as u64;
        if descriptor == libc::STDERR_FILENO
            && let Ok(text) = request.bytes(address, length.min(room))
        {
            self.0.extend(text);
            if request.is_vectored() && length < room {
                return Ok(length.cast_signed());
            }
        }
        Err(refused(descriptor))
    }

    /// The result of the call, with the captured text in its error.
    pub fn explain<T>(&self, result: virtine::Result<T>) -> Result<T, Failure> {
        if self.0.is_empty() {
            return Ok(result?);
        }
        let text = String::from_utf8_lossy(&self.0).trim_end().replace(char::is_control, " ");
        // `assert` prints through stdio, and so does not get as far as its abort.
        if matches!(result, Err(Error::Aborted)) || text.contains("Assertion `") {
            return Err(Failure::new(Code::Aborted, format!("the virtine aborted: {text}")));
        }
        let Failure { code, message, .. } = refused(libc::STDERR_FILENO).into();
        Err(Failure::new(code, format!("{message}. It began: {text}")))
    }
}

impl Failure {
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), backtrace: None }
    }

    pub fn at(self, backtrace: Option<Backtrace>) -> Self {
        Self { backtrace, ..self }
    }

    /// Keeps it for `virtine_message` and `virtine_backtrace`.
    pub fn record(self, function: &str) -> Code {
        let mut message = [0; MAX_MESSAGE + 1];
        // What does not fit is cut off.
        drop(write!(&mut message[..MAX_MESSAGE], "{function}: {}", self.message));
        MESSAGE.set(message);
        // An `atexit` handler has no such variable any more.
        drop(BACKTRACE.try_with(|last| last.replace(self.backtrace)));
        self.code
    }

    /// Ends a program that has no `virtine_try` around the call.
    pub fn abort(self, function: &str) -> ! {
        drop(io::stderr().write_all(format!("{function}: {}\n", self.message).as_bytes()));
        drop(io::stderr().write_all(lines(self.backtrace.as_ref()).as_bytes()));
        std::process::abort()
    }
}

pub extern "C" fn message() -> *const c_char {
    MESSAGE.with(|message| message.as_ptr().cast())
}

fn lines(backtrace: Option<&Backtrace>) -> String {
    backtrace.map(Backtrace::to_string).unwrap_or_default()
}

/// # Safety
///
/// `text` must have `room` bytes.
pub unsafe extern "C" fn backtrace(text: *mut u8, room: usize) -> usize {
    let lines = BACKTRACE.try_with(|last| lines(last.borrow().as_ref())).unwrap_or_default();
    if let Some(most) = room.checked_sub(1) {
        let length = lines.len().min(most);
        // SAFETY: the caller's promise.
        unsafe {
            text.copy_from_nonoverlapping(lines.as_ptr(), length);
            text.add(length).write(0);
        }
    }
    lines.len()
}
