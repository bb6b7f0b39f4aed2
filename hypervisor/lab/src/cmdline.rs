// SPDX-License-Identifier: MIT OR Apache-2.0

//! The guest kernel's command line.

use crate::{LabError, VmOptions, role};

/// Warnings and worse. Each character on the serial port costs two exits. It must come before
/// `earlyprintk`, which at once prints all that the level of the moment lets through.
pub const QUIET: &str = "loglevel=5";

/// What every kernel here starts with. After a panic it resets at once, which ends the VM.
pub const COMMON: &str =
    "8250.nr_uarts=1 console=ttyS0,115200 earlyprintk=serial,ttyS0,115200 panic=-1";

pub struct Cmdline {
    pub text: String,
    /// Whether fclab holds the log level down, and so should raise it after the boot.
    pub is_hushed: bool,
}

impl Cmdline {
    /// The user's arguments come last, so they win.
    pub fn new(options: &VmOptions, engine_arguments: &str) -> Result<Self, LabError> {
        let users: Vec<_> = options.append.iter().map(|text| text.trim()).collect();
        let users = users.join(" ").replace(['\n', '\t'], " ");
        if users.contains(char::is_control) {
            return Err(LabError::ControlInCmdline);
        }
        let sets = |key| users.split(' ').any(|word| word.split('=').next() == Some(key));
        let is_hushed =
            !options.wants_boot_log() && !["loglevel", "quiet", "debug"].into_iter().any(sets);

        let init = format!("rdinit={}", role::AGENT);
        let parts = [
            if is_hushed { QUIET } else { "" },
            COMMON,
            &init,
            engine_arguments,
            if sets("fastcall") { "" } else { "fastcall=on" },
            &users,
        ];
        let parts: Vec<_> = parts.into_iter().filter(|part| !part.is_empty()).collect();
        Ok(Self { text: parts.join(" "), is_hushed })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with(append: &str) -> Result<Cmdline, LabError> {
        Cmdline::new(&VmOptions { append: vec![append.into()], ..Default::default() }, "")
    }

    #[test]
    fn the_users_arguments_replace_the_defaults() {
        let plain = with("fastcall.nr=442").unwrap();
        assert!(plain.is_hushed && plain.text.starts_with("loglevel=5 "));
        assert!(plain.text.ends_with("fastcall=on fastcall.nr=442"));
        let own = with("fastcall=off\nquiet").unwrap();
        assert!(!own.is_hushed && own.text.ends_with("fclab-agent fastcall=off quiet"));
    }

    #[test]
    fn a_nul_is_refused() {
        assert!(matches!(with("a\0b"), Err(LabError::ControlInCmdline)));
    }
}
