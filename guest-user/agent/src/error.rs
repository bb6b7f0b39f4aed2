// SPDX-License-Identifier: MIT OR Apache-2.0

//! Errors that say what the agent was doing.

use std::io;

/// A step that failed.
#[derive(Debug, thiserror::Error)]
#[error("cannot {action}: {cause}")]
pub struct AgentError {
    action: String,
    cause: io::Error,
}

/// Attaches the step to an error.
pub trait Context<T> {
    /// `action` completes the sentence "cannot ...".
    fn doing(self, action: impl ToString) -> Result<T, AgentError>;
}

impl<T, E: Into<io::Error>> Context<T> for Result<T, E> {
    fn doing(self, action: impl ToString) -> Result<T, AgentError> {
        self.map_err(|cause| AgentError { action: action.to_string(), cause: cause.into() })
    }
}
