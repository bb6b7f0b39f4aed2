// SPDX-License-Identifier: MIT OR Apache-2.0

//! `run --bisect`: the statuses that `git bisect run` understands.

use fclab_lab::{LabError, Outcome};

const GOOD: u8 = 0;
const BAD: u8 = 1;
const SKIP: u8 = 125;
pub const ABORT: u8 = 128;

/// For a guest that could not be prepared.
pub fn of_error(error: &LabError) -> u8 {
    use fclab_image::Error::{Step, UserOptions};
    match error {
        LabError::Build(Step { .. } | UserOptions(_)) | LabError::MissingOptions { .. } => SKIP,
        _ => ABORT,
    }
}

/// For a guest that was started. What would happen at every commit alike must not mark one.
pub fn of_run(outcome: Outcome, status: u8, signal: Option<u8>) -> u8 {
    let is_interrupted =
        matches!(signal.map(i32::from), Some(libc::SIGHUP | libc::SIGINT | libc::SIGTERM));
    match (outcome, status) {
        (Outcome::Exited, 0) => GOOD,
        (Outcome::Exited, SKIP) => SKIP,
        (Outcome::EngineFailed, _) | (Outcome::Exited, 126 | 127) => ABORT,
        _ if is_interrupted => ABORT,
        _ => BAD,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_a_commit_can_cause_is_bad() {
        for (outcome, status, signal, verdict) in [
            (Outcome::Exited, 0, None, GOOD),
            (Outcome::Exited, 255, None, BAD),
            (Outcome::Exited, 125, None, SKIP),
            (Outcome::Exited, 127, None, ABORT),
            (Outcome::Signalled, 137, Some(9), BAD),
            (Outcome::Signalled, 130, Some(2), ABORT),
            (Outcome::GuestCrashed, 123, None, BAD),
            (Outcome::GuestHung, 123, None, BAD),
            (Outcome::TimedOut, 124, None, BAD),
            (Outcome::EngineFailed, 125, None, ABORT),
        ] {
            assert_eq!(of_run(outcome, status, signal), verdict, "{outcome:?} {status}");
        }
    }
}
