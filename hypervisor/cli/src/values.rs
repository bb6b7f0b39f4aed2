// SPDX-License-Identifier: MIT OR Apache-2.0

//! Parsers for the values of options.

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use fclab_lab::Engine;

/// An engine's name.
pub fn engine() -> impl TypedValueParser<Value = Engine> {
    PossibleValuesParser::new(Engine::ALL.map(Engine::name)).try_map(|name| name.parse::<Engine>())
}

/// An engine's name, or `auto`.
pub fn engine_or_auto() -> PossibleValuesParser {
    PossibleValuesParser::new(["auto"].into_iter().chain(Engine::ALL.map(Engine::name)))
}

/// `NAME=VALUE`, or `NAME` for the value that it has here.
pub fn variable(text: OsString) -> Result<(OsString, OsString), &'static str> {
    let mut parts = text.as_bytes().splitn(2, |&byte| byte == b'=').map(OsStr::from_bytes);
    let name = parts.next().filter(|name| !name.is_empty()).ok_or("give NAME=VALUE")?;
    let value = parts.next().map(Into::into).or_else(|| env::var_os(name));
    Ok((name.into(), value.ok_or("no such variable is set here; give NAME=VALUE")?))
}

pub fn arch(name: &str) -> Result<fclab_lab::Arch, &'static str> {
    name.trim().parse().map_err(|_| "give x86_64 or arm64")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn variables() {
        assert_eq!(variable("A=b=c".into()), Ok(("A".into(), "b=c".into())));
        assert_eq!(variable("PATH".into()).unwrap().1, env::var_os("PATH").unwrap());
        assert!(variable("=x".into()).is_err());
    }
}
