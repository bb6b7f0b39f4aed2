// SPDX-License-Identifier: MIT OR Apache-2.0

//! What clang may take of the host. It has no bound of its own.

use std::env;
use std::path::Path;
use std::time::Duration;

use crate::Error;

pub const MEMORY_MAX: u64 = 1 << 30;
const TIMEOUT: &str = "FCLAB_VERIFY_TIMEOUT";
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(20);

/// How long each run of clang may take.
pub fn timeout() -> Result<Duration, Error> {
    let Some(text) = env::var_os(TIMEOUT).filter(|it| !it.is_empty()) else {
        return Ok(DEFAULT_TIMEOUT);
    };
    let seconds = text.to_str().and_then(|it| it.parse().ok()).filter(|&it: &f64| it > 0.0);
    seconds.and_then(|it| Duration::try_from_secs_f64(it).ok()).ok_or_else(|| {
        Error::input(Path::new(TIMEOUT))(format!("it must be a number of seconds, not {text:?}"))
    })
}

/// The end of a sentence about a tool that used up `timeout`.
pub fn too_slow(timeout: Duration) -> String {
    format!("takes over {} s (on a slow machine, raise {TIMEOUT})", timeout.as_secs_f64())
}

/// The same for [`MEMORY_MAX`].
pub fn too_large() -> String {
    format!("needs over {} MiB of memory", MEMORY_MAX >> 20)
}
