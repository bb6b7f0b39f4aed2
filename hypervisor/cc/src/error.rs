// SPDX-License-Identifier: MIT OR Apache-2.0

//! Why a compilation failed, unless the compiler has reported that itself.

use std::io;
use std::path::PathBuf;

/// Why the compiler could not be run, or what is wrong with the code.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages say it")]
pub enum Error {
    /// The code is at fault. Write `text` to stderr as it is, and exit with `status`.
    #[error("{}", String::from_utf8_lossy(text).trim_end())]
    Diagnostics { text: Vec<u8>, status: u8 },
    #[error("cannot run {0:?}: {1}; install gcc 11 or later, or name a gcc or clang in FCLAB_GCC")]
    NoCompiler(PathBuf, io::Error),
    #[error("cannot {action} {path:?}: {cause}")]
    Io { action: &'static str, path: PathBuf, cause: io::Error },
    #[error("cannot unpack the runtime into {0:?}: {1}; name a writable folder in FCLAB_CACHE")]
    Cache(PathBuf, io::Error),
    #[error("gcc cannot start {0:?}, whose path has a comma; move it")]
    Comma(PathBuf),
    #[error("cannot work out the types of the virtines; name each with a typedef:\n{0}")]
    Types(String),
}

impl Error {
    /// Errors in the user's code, with the status that gcc's own steps give for errors.
    pub(crate) fn diagnostics(lines: impl IntoIterator<Item = String>) -> Self {
        let lines = lines.into_iter().map(|line| line.replace(char::is_control, "?") + "\n");
        Self::Diagnostics { text: lines.collect::<String>().into(), status: 1 }
    }

    /// For `map_err`.
    pub(crate) fn io(
        action: &'static str,
        path: impl Into<PathBuf>,
    ) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io { action, path: path.into(), cause }
    }
}

/// An error in a virtine's declaration, at the token with this index.
pub(crate) struct Diagnostic {
    pub at: usize,
    pub why: String,
}
