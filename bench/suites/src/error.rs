// SPDX-License-Identifier: MIT OR Apache-2.0

//! Why a run or one of its steps failed.

use std::io;
use std::path::PathBuf;

use fclab_lab::{Failure, LabError};

/// Why a run or one of its steps failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages say it")]
pub enum Error {
    #[error(
        "there is no suite {0:?}; `fclab bench run --list` names them, and a suite file ends in .toml"
    )]
    UnknownSuite(String),
    #[error("cannot use the suite file {}: {problem}", path.display())]
    SuiteFile { path: PathBuf, problem: String },
    /// The request makes no sense.
    #[error("{0}")]
    Usage(String),
    /// The host lacks what a step needs, so it is left out.
    #[error("{0}")]
    Unavailable(String),
    /// The measured code failed, or the code that measures it did.
    #[error("{0}")]
    Measure(String),
    #[error("cannot {what}: {cause}")]
    Io { what: String, cause: io::Error },
    #[error(transparent)]
    Guest(#[from] Failure),
    #[error(transparent)]
    Lab(#[from] LabError),
    #[error(transparent)]
    Image(#[from] fclab_image::Error),
    #[error(transparent)]
    Verify(#[from] fclab_verify::Error),
    #[error(transparent)]
    Output(#[from] fclab_util::output::Error),
    #[error(transparent)]
    Results(#[from] fclab_results::Error),
}

impl Error {
    /// Whether the request is at fault.
    pub fn is_usage(&self) -> bool {
        match self {
            Self::UnknownSuite(_) | Self::SuiteFile { .. } | Self::Usage(_) => true,
            Self::Lab(error) => error.is_usage(),
            Self::Results(fclab_results::Error::Write(error)) => {
                error.cause.kind() == io::ErrorKind::ResourceBusy
            }
            _ => false,
        }
    }
}

pub type Result<T = (), E = Error> = std::result::Result<T, E>;

/// Names what was being done when an I/O error came.
pub trait IoContext<T> {
    fn doing(self, what: &str) -> Result<T>;
}

impl<T, E: Into<io::Error>> IoContext<T> for std::result::Result<T, E> {
    fn doing(self, what: &str) -> Result<T> {
        self.map_err(|cause| Error::Io { what: what.into(), cause: cause.into() })
    }
}
