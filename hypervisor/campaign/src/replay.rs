// SPDX-License-Identifier: MIT OR Apache-2.0

//! The command that repeats one fault or finding.

use std::ffi::OsString;

use fclab_lab::{Engine, GuestCommand, VmOptions};
use fclab_probe::Fault;
use fclab_util::text::shell_quote;

/// The guest's options and the command. It has the names of the variables, but not their values.
pub struct Replay(String);

impl Replay {
    pub fn new(
        options: &VmOptions,
        env: &[(OsString, OsString)],
        command: Option<&GuestCommand>,
    ) -> Self {
        let mut words = options.arguments();
        words.extend(env.iter().flat_map(|(name, _)| ["--env".into(), name.clone()]));
        words.extend(command.map(|_| "--".into()));
        words.extend(command.iter().flat_map(|command| command.argv()).cloned());
        Self(words.iter().map(|word| format!(" {}", shell_quote(word))).collect())
    }

    pub fn of(&self, fault: &Fault, engine: Engine) -> String {
        self.command("inject --fault", &fault.to_string(), engine)
    }

    /// `start` is a command, and the option that takes `value`.
    pub fn command(&self, start: &str, value: &str, engine: Engine) -> String {
        format!("fclab {start} {} --engine {engine}{}", shell_quote(value), self.0)
    }
}

pub fn attached(name: &str, fault: &Fault) -> String {
    format!("fclab inject --attach {name} --fault {}", shell_quote(fault.to_string()))
}

/// Where a wild address leads must not depend on the boot, unless the user asks for KASLR.
pub fn fix_addresses(options: &mut VmOptions) {
    let wants_kaslr = options.append.iter().flat_map(|it| it.split(' ')).any(|it| it == "kaslr");
    let arguments = if wants_kaslr { "norandmaps" } else { "nokaslr norandmaps" };
    options.append.insert(0, arguments.into());
}
