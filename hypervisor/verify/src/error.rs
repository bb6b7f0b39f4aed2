// SPDX-License-Identifier: MIT OR Apache-2.0

//! Why a function is not accepted, or cannot be offered.

use std::path::{Path, PathBuf};
use std::{fmt, io};

use serde::Serialize;

/// What went wrong. The text may hold anything that the user's files do.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The function was read, and is not acceptable.
    #[error("{0}")]
    Rejected(Box<Rejection>),
    /// A file or a setting makes no sense.
    #[error("{}: {problem}", path.display())]
    #[allow(missing_docs, reason = "the names say it")]
    Input { path: PathBuf, problem: String },
    /// A tool or a system call failed while doing this.
    #[error("cannot {0}: {1}")]
    System(String, io::Error),
}

impl Error {
    pub(crate) fn input(path: &Path) -> impl Fn(String) -> Self {
        move |problem| Self::Input { path: path.into(), problem }
    }

    pub(crate) fn system<E: Into<io::Error>>(doing: impl ToString) -> impl FnOnce(E) -> Self {
        move |cause| Self::System(doing.to_string(), cause.into())
    }
}

impl From<Rejection> for Error {
    fn from(rejection: Rejection) -> Self {
        Self::Rejected(Box::new(rejection))
    }
}

/// The rule that a function breaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Rule {
    /// It must compile.
    Language,
    /// It takes up to four integers and returns a `long`.
    Signature,
    /// It has no assembly. An eBPF object has only the instructions of v3, and jumps to its own.
    Instruction,
    /// It calls only what can be inlined, and the clock.
    Call,
    /// Each access is inside its variable.
    Bounds,
    /// A check holds for one read of memory, and not for the next.
    SecondRead,
    /// It writes only what it may.
    ReadOnly,
    /// It reads nothing uninitialised.
    Uninitialised,
    /// No number becomes a pointer.
    ForgedPointer,
    /// No pointer becomes a number.
    LeakedPointer,
    /// It subtracts only pointers into the same region.
    AmbiguousPointer,
    /// Its local variables fit the stack.
    Stack,
    /// MMIO accesses are to declared registers.
    Mmio,
    /// Atomic operations are aligned, and need no retry.
    Atomic,
    /// It ends within the limit.
    Termination,
    /// It is small.
    Size,
    /// Its machine code must pass a second check.
    Unproven,
}

/// A line of source.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Place {
    /// The source file, or else the object.
    pub file: String,
    /// From 1, if it is known.
    pub line: Option<u32>,
    /// The line's text, if it is known.
    pub source: Option<String>,
}

/// Where and why a function is not acceptable.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Rejection {
    /// Where.
    #[serde(flatten)]
    pub place: Place,
    /// The rule.
    pub rule: Rule,
    /// The cause and the fix, in words.
    pub reason: String,
}

impl fmt::Display for Rejection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let line = self.place.line.map(|line| format!(":{line}")).unwrap_or_default();
        write!(f, "{}{line}: rejected: {}", self.place.file, self.reason)
    }
}

/// A rejection that has no place yet.
#[derive(Clone, Debug)]
pub(crate) struct Flaw(pub Rule, pub String);

impl Flaw {
    pub fn at(self, place: Place) -> Rejection {
        Rejection { place, rule: self.0, reason: self.1 }
    }
}

/// A [`Flaw`] of this rule, with a formatted reason.
macro_rules! flaw {
    ($rule:ident, $($reason:tt)+) => {
        $crate::error::Flaw($crate::error::Rule::$rule, format!($($reason)+))
    };
}
pub(crate) use flaw;
