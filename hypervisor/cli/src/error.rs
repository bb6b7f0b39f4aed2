// SPDX-License-Identifier: MIT OR Apache-2.0

//! Why a command ends early, and the exit status for each cause.

use fclab_lab::{Failure, LabError};
use fclab_probe::TargetError;
use fclab_util::text::printable;

use crate::output::{self, status};

/// A command's exit status, or an error that has yet to be shown.
pub type Result<T = u8> = std::result::Result<T, Error>;

pub struct Error(Failure, u8);

impl Error {
    /// `message` may quote the guest.
    pub fn new(message: impl ToString, status: u8) -> Self {
        Self(Failure::engine(printable(message.to_string())), status)
    }

    /// Shows it, and gives the status.
    pub fn report(self) -> u8 {
        output::show(&self.0);
        self.1
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        let status = failure.status();
        Self(failure, status)
    }
}

impl From<LabError> for Error {
    fn from(error: LabError) -> Self {
        let status = status_of(&error, status::USAGE);
        Self(error.into(), status)
    }
}

impl From<fclab_image::Error> for Error {
    fn from(error: fclab_image::Error) -> Self {
        LabError::from(error).into()
    }
}

impl From<fclab_bench::Error> for Error {
    fn from(error: fclab_bench::Error) -> Self {
        match error {
            fclab_bench::Error::Verify(error) => error.into(),
            _ => Self::new(&error, if error.is_usage() { status::USAGE } else { status::FAILED }),
        }
    }
}

impl From<TargetError> for Error {
    fn from(error: TargetError) -> Self {
        Self::new(error, status::FAILED)
    }
}

impl From<fclab_probe::Error> for Error {
    fn from(error: fclab_probe::Error) -> Self {
        let has_ended = matches!(error, fclab_probe::Error::Target(TargetError::Gone(_)));
        Self::new(error, if has_ended { status::FAILED } else { status::USAGE })
    }
}

impl From<fclab_verify::Error> for Error {
    fn from(error: fclab_verify::Error) -> Self {
        match error {
            fclab_verify::Error::Rejected(_) => Self::new(error, status::CHECK_FAILED),
            fclab_verify::Error::Input { .. } => Self::new(error, status::USAGE),
            _ => Self::new(error, status::FAILED),
        }
    }
}

/// `usage` if the request is at fault.
pub fn status_of(error: &LabError, usage: u8) -> u8 {
    if error.is_usage() { usage } else { status::FAILED }
}
