// SPDX-License-Identifier: MIT OR Apache-2.0

//! Parsers for the values of options.

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use fclab_lab::Engine;

pub const AUTO: &str = "auto";

pub fn find_engine(name: &str) -> Option<Engine> {
    Engine::ALL.into_iter().find(|engine| engine.name() == name)
}

/// An engine's name.
pub fn engine() -> impl TypedValueParser<Value = Engine> {
    PossibleValuesParser::new(Engine::ALL.map(Engine::name))
        .try_map(|name| find_engine(&name).ok_or("unknown engine"))
}

/// An engine's name, or `auto`.
pub fn engine_or_auto() -> PossibleValuesParser {
    PossibleValuesParser::new([AUTO].into_iter().chain(Engine::ALL.map(Engine::name)))
}

/// Splits "1.5 GiB" into 1.5 and "gib".
fn quantity(text: &str) -> Option<(f64, String)> {
    let text = text.trim();
    let (number, unit) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    Some((number.parse().ok()?, unit.trim().to_ascii_lowercase()))
}

/// Bytes. Every unit is a power of 1024, and the default is the mebibyte.
pub fn size(text: &str) -> Result<u64, &'static str> {
    let bytes = quantity(text).and_then(|(number, unit)| {
        let power = match unit.as_str() {
            "k" | "kb" | "kib" => 1,
            "" | "m" | "mb" | "mib" => 2,
            "g" | "gb" | "gib" => 3,
            "t" | "tb" | "tib" => 4,
            _ => return None,
        };
        Some(number * 1024f64.powi(power))
    });
    #[allow(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "it saturates")]
    bytes.map(|bytes| bytes as u64).ok_or("give a size such as 512, 512M, 2g or 2GiB")
}

/// A time, by default in seconds.
pub fn time(text: &str) -> Result<Duration, &'static str> {
    let seconds = quantity(text).and_then(|(number, unit)| match unit.as_str() {
        "ms" => Some(number / 1000.0),
        "" | "s" => Some(number),
        "m" | "min" => Some(number * 60.0),
        "h" => Some(number * 3600.0),
        _ => None,
    });
    (seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()))
        .ok_or("give a time such as 30, 30s, 500ms or 2m")
}

/// `NAME=VALUE`, or `NAME` for the value that it has here.
pub fn variable(text: OsString) -> Result<(OsString, OsString), &'static str> {
    let mut parts = text.as_bytes().splitn(2, |&byte| byte == b'=').map(OsStr::from_bytes);
    let name = parts.next().filter(|name| !name.is_empty()).ok_or("give NAME=VALUE")?;
    let value = parts.next().map(Into::into).or_else(|| env::var_os(name));
    Ok((name.into(), value.ok_or("no such variable is set here; give NAME=VALUE")?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes() {
        for text in ["2048", "2048M", "2g", "2GiB", "2 GB", "2097152k", "2.0G"] {
            assert_eq!(size(text), Ok(2 << 30), "{text}");
        }
        for text in ["", "G", "-1", "1x", "1.2.3", "1e9", "２"] {
            assert!(size(text).is_err(), "{text}");
        }
        assert_eq!(size(&"9".repeat(400)), Ok(u64::MAX));
    }

    #[test]
    fn times() {
        for text in ["90", "90s", "1.5m", "90000ms", "0.025h"] {
            assert_eq!(time(text), Ok(Duration::from_secs(90)), "{text}");
        }
        for text in ["", "-1", "soon", "inf", &"9".repeat(400)] {
            assert!(time(text).is_err(), "{text}");
        }
    }

    #[test]
    fn variables() {
        assert_eq!(variable("A=b=c".into()), Ok(("A".into(), "b=c".into())));
        assert_eq!(variable("PATH".into()).unwrap().1, env::var_os("PATH").unwrap());
        assert!(variable("=x".into()).is_err());
    }
}
