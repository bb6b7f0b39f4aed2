// SPDX-License-Identifier: MIT OR Apache-2.0

//! The guest kernel's command line.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use fclab_engine::{ARM64_CONSOLE_ARGUMENTS, CONSOLE_ARGUMENTS, QUIET_ARGUMENT};
use itertools::Itertools;
use memchr::memmem;

use crate::{Arch, Engine, LabError, QemuCpu, Result, VmOptions};

/// What a kernel loads comes first in its ELF file, and is smaller than this.
const LOADED_MAX: u64 = 128 << 20;

/// The guest's init, in the initramfs.
pub const AGENT_PATH: &str = "/fclab-agent";

/// The arguments by which Linux uses a network device or a disk before there is an init.
const AT_BOOT: [&str; 8] = [
    "blkdevparts",
    "dm-mod.create",
    "ip",
    "md",
    "netconsole",
    "netconsole.netconsole",
    "raid",
    "resume",
];

const UNKNOWN_PREFIX: &str = "Unknown kernel command line parameters \"";
/// x86 finds these by a search of its own, and Linux then lists them as unknown all the same.
const FOUND_EARLY: [&str; 20] = [
    "dis_ucode_ldr",
    "edd=",
    "forcepae",
    "fred=",
    "mem_encrypt=",
    "no5lvl",
    "nokaslr",
    "nopti",
    "nospec_store_bypass_disable",
    "nospectre_v2",
    "nousershstk",
    "noxsave",
    "noxsaveopt",
    "noxsaves",
    "pti=",
    "spec_store_bypass_disable=",
    "spectre_v2=",
    "spectre_v2_user=",
    "split_lock_detect=",
    "tsx=",
];

/// Splits a command line as Linux does. Double quotes protect spaces.
pub fn kernel_arguments(text: &str) -> impl Iterator<Item = &str> {
    let mut is_quoted = false;
    let words = text.split(move |character: char| {
        is_quoted ^= character == '"';
        character.is_ascii_whitespace() && !is_quoted
    });
    words.filter(|word| !word.is_empty())
}

/// The arguments that had no effect, if `line` is the one of the kernel's log that lists them.
pub fn unknown_arguments(line: &str) -> Option<impl Iterator<Item = &str>> {
    let is_found_early =
        |word: &str| FOUND_EARLY.contains(&word.split_inclusive('=').next().unwrap_or(word));
    let words = line.strip_prefix(UNKNOWN_PREFIX)?.rsplit_once('"')?.0.split(' ');
    Some(words.filter(move |word| !is_found_early(word)))
}

pub struct Cmdline {
    pub text: String,
    /// Whether fclab holds the log level down, and so should raise it after the boot.
    pub is_quiet: bool,
    pub users: Arguments,
}

/// The user's kernel arguments, as Linux splits them.
#[derive(Clone, Default)]
pub struct Arguments(Vec<String>);

impl Arguments {
    /// All after `--` is for init.
    pub fn split(text: &str) -> Self {
        Self(kernel_arguments(text).take_while(|word| *word != "--").map(Into::into).collect())
    }

    pub fn sets(&self, name: &str) -> bool {
        self.0.iter().any(|word| key(word) == key(name))
    }

    /// What arm64 calls the last of x86's choices of KPTI, so that one command line serves both.
    /// No CPU that QEMU emulates needs it, so `auto` is off.
    fn as_kpti(&self) -> &'static str {
        let translate = |word: &String| match word.as_str() {
            "pti=on" => Some("kpti=on"),
            "pti=off" | "pti=auto" | "nopti" => Some("kpti=off"),
            _ => None,
        };
        self.0.iter().rev().find_map(translate).unwrap_or_default()
    }

    /// Whether the kernel itself would send a frame or read a disk while it boots.
    pub fn use_devices(&self) -> bool {
        AT_BOOT.into_iter().any(|name| self.sets(name))
    }

    /// The `MODULE.NAME=VALUE` arguments, as `modprobe` would pass them to `module`.
    pub fn of_module(&self, module: &str) -> String {
        let parameter = |word: &String| {
            let quote = if word.starts_with('"') { "\"" } else { "" };
            let (_, rest) =
                word.split_once('.').filter(|_| owner(word).as_deref() == Some(module))?;
            Some(format!("{quote}{rest}"))
        };
        self.0.iter().filter_map(parameter).join(" ")
    }

    /// The names with a dot that belong to none of `modules`, and are not in `vmlinux` either. Linux
    /// takes them for parameters of a module that is yet to come, and says nothing.
    pub fn without_owner(&self, modules: &[String], vmlinux: &Path) -> Vec<String> {
        let is_stray = |word: &&String| owner(word).is_some_and(|it| !modules.contains(&it));
        let mut names: Vec<_> = self.0.iter().filter(is_stray).map(|word| key(word)).collect();
        let mut image = Vec::new();
        let mut read = || File::open(vmlinux)?.take(LOADED_MAX).read_to_end(&mut image);
        if names.is_empty() || read().is_err() {
            return Vec::new();
        }
        names.retain(|name| {
            let Some((module, parameter)) = name.split_once('.') else { return false };
            let is_this_one = |at: usize| {
                let text = image[at..].split(|byte| b"\0=".contains(byte)).next();
                text.is_some_and(|text| key(&String::from_utf8_lossy(text)) == *name)
            };
            let is_known =
                |start: String| memmem::find_iter(&image, &(start + ".")).any(is_this_one);
            parameter != "dyndbg" && !is_known(module.into()) && !is_known(module.replace('_', "-"))
        });
        names
    }
}

/// The name of an argument. To Linux a dash is an underscore.
fn key(word: &str) -> String {
    word.trim_matches('"').split('=').next().unwrap_or_default().replace('-', "_")
}

fn owner(word: &str) -> Option<String> {
    // Linux itself takes `sysctl.NAME=VALUE`, and reports a name that it lacks.
    key(word).split_once('.').map(|(module, _)| module.into()).filter(|module| module != "sysctl")
}

impl Cmdline {
    /// The user's arguments come last, so they win.
    pub fn new(options: &VmOptions, engine: Engine) -> Result<Self> {
        let users =
            options.append.iter().map(|text| text.trim()).join(" ").replace(['\n', '\t'], " ");
        if users.contains(char::is_control) {
            return Err(LabError::ControlInCmdline);
        }
        let arguments = Arguments::split(&users);
        let sets = |name| arguments.sets(name);
        let is_quiet =
            !options.wants_boot_log() && !["loglevel", "quiet", "debug"].into_iter().any(sets);

        // `fastcall=on` turns KPTI on, against speculation. QEMU does not speculate, and is slow
        // with KPTI. A user who gives the switch gets what the kernel makes of it.
        let speculates = engine == Engine::Kvm || options.qemu_cpu == QemuCpu::Host;
        let (console, machine, no_kpti) = match options.arch {
            Arch::X86_64 => {
                let machine = engine.kernel_arguments(options.qemu_cpu, options.icount);
                (CONSOLE_ARGUMENTS, machine, "pti=auto")
            }
            Arch::Arm64 => (ARM64_CONSOLE_ARGUMENTS, String::new(), "kpti=off"),
        };
        let spares_kpti =
            !speculates && !["fastcall", "pti", "nopti", "kpti"].into_iter().any(sets);
        let init = format!("rdinit={AGENT_PATH}");
        let parts = [
            if is_quiet { QUIET_ARGUMENT } else { "" },
            console,
            &init,
            &machine,
            if spares_kpti { no_kpti } else { "" },
            if options.arch == Arch::Arm64 { arguments.as_kpti() } else { "" },
            if sets("fastcall") { "" } else { "fastcall=on" },
            &users,
        ];
        let text = parts.into_iter().filter(|part| !part.is_empty()).join(" ");
        Ok(Self { text, is_quiet, users: arguments })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with(append: &str) -> Result<Cmdline, LabError> {
        on(Engine::Kvm, append)
    }

    fn on(engine: Engine, append: &str) -> Result<Cmdline, LabError> {
        Cmdline::new(&VmOptions { append: vec![append.into()], ..Default::default() }, engine)
    }

    #[test]
    fn only_an_emulated_engine_is_spared_kpti() {
        let is_spared = |engine, append| on(engine, append).unwrap().text.contains("pti=auto");
        assert!(is_spared(Engine::EmulatedKvm, "fastcall.nr=442") && !is_spared(Engine::Kvm, ""));
        for choice in ["pti=on", "nopti", "fastcall=on"] {
            assert!(!is_spared(Engine::EmulatedKvm, choice), "{choice}");
        }
    }

    #[test]
    fn arm64_takes_either_spelling_of_kpti() {
        for (append, last) in
            [("", "off"), ("pti=on", "on"), ("pti=on nopti", "off"), ("nopti kpti=1", "1")]
        {
            let options =
                VmOptions { arch: Arch::Arm64, append: vec![append.into()], ..Default::default() };
            let text = Cmdline::new(&options, Engine::Qemu).unwrap().text;
            assert_eq!(
                text.split(' ').filter_map(|it| it.strip_prefix("kpti=")).next_back(),
                Some(last)
            );
        }
    }

    #[test]
    fn a_module_gets_its_own_parameters_in_any_spelling() {
        let text =
            r#"a=my_p.b my-p.n=1.5  my_p.flag my_p2.x=1 my_p.s="a b" "my_p.t=c d" -- my_p.z"#;
        assert_eq!(Arguments::split(text).of_module("my_p"), r#"n=1.5 flag s="a b" "t=c d""#);
    }

    #[test]
    fn the_users_arguments_replace_the_defaults() {
        let plain = with("fastcall.nr=442").unwrap();
        assert!(plain.is_quiet && plain.text.starts_with("loglevel=5 "));
        assert!(plain.text.ends_with("fastcall=on fastcall.nr=442"));
        let own = with("fastcall=off\nquiet").unwrap();
        assert!(!own.is_quiet && own.text.ends_with("tsc=nowatchdog fastcall=off quiet"));
    }

    #[test]
    fn a_nul_is_refused() {
        assert!(matches!(with("a\0b"), Err(LabError::ControlInCmdline)));
    }
}
