// SPDX-License-Identifier: MIT OR Apache-2.0

//! The command that repeats one fault.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use clap::CommandFactory;
use clap::parser::ValueSource;
use fclab_lab::Engine;
use fclab_probe::Fault;

/// The options that shape the guest, and so may change an outcome.
pub const GUEST_OPTIONS: [&str; 18] = [
    "cpus",
    "outer_cpus",
    "cpu_features",
    "memory",
    "append",
    "kernel",
    "kconfig",
    "module",
    "verified",
    "no_providers",
    "rwdir",
    "rodir",
    "net",
    "disk",
    "pmem",
    "grant",
    "env",
    "user",
];

/// The others that mean nothing without a boot.
pub const BOOT_OPTIONS: [&str; 9] = [
    "engine",
    "name",
    "console_log",
    "artifacts",
    "verbose",
    "icount",
    "on_crash",
    "break_at",
    "wait_gdb",
];

/// The guest's options and the command, as they were given, but for the values of `--env`.
pub struct Replay(Vec<String>);

impl Replay {
    pub fn from_command_line() -> Self {
        let all = crate::Cli::command().get_matches();
        let Some((_, matches)) = all.subcommand() else { return Self(Vec::new()) };
        let given = |id: &'static str| {
            let is_given = matches.value_source(id) == Some(ValueSource::CommandLine);
            matches
                .get_raw(id)
                .filter(|_| is_given)
                .into_iter()
                .flatten()
                .map(move |value| quote(if id == "env" { name_of(value) } else { value }))
        };
        let mut words = Vec::new();
        for id in GUEST_OPTIONS {
            let option = format!("--{}", id.replace('_', "-"));
            for value in given(id) {
                words.push(option.clone());
                words.extend(Some(value).filter(|_| id != "no_providers"));
            }
        }
        words.extend(given("command").next().map(|_| "--".into()));
        words.extend(given("command"));
        Self(words)
    }

    pub fn of(&self, fault: &Fault, engine: Engine) -> String {
        let fault = quote(fault.to_string().as_ref());
        let start = format!("fclab inject --fault {fault} --engine {engine}");
        self.0.iter().fold(start, |line, word| line + " " + word)
    }
}

/// The K of K=V.
fn name_of(variable: &OsStr) -> &OsStr {
    OsStr::from_bytes(variable.as_bytes().split(|byte| *byte == b'=').next().unwrap_or_default())
}

pub fn attached(name: &str, fault: &Fault) -> String {
    format!("fclab inject --attach {name} --fault {}", quote(fault.to_string().as_ref()))
}

/// One word for a shell, in a form that is safe to show too.
pub fn quote(word: &OsStr) -> String {
    let bytes = word.as_encoded_bytes();
    let is_bare = |byte: &u8| byte.is_ascii_alphanumeric() || b"_-+=,./:@%".contains(byte);
    match word.to_str().filter(|text| fclab_lab::text::printable(text) == *text) {
        Some(text) if !text.is_empty() && bytes.iter().all(is_bare) => text.into(),
        Some(text) => format!("'{}'", text.replace('\'', r"'\''")),
        None => format!("$'{}'", bytes.escape_ascii()),
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    fn a_shell_reads_back_each_word() {
        let words: [&[u8]; 6] =
            [b"nmi,at=f+0x4", b"", b"it's $(x) `y`", b"a\nb\x1b[2J'", b"\xff\\", b"~*"];
        for word in words {
            let quoted = quote(OsStr::from_bytes(word));
            assert!(!quoted.contains(char::is_control), "{quoted}");
            let script = format!("printf %s {quoted}");
            assert_eq!(Command::new("bash").args(["-c", &script]).output().unwrap().stdout, word);
        }
    }
}
