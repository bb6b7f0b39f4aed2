// SPDX-License-Identifier: MIT OR Apache-2.0

//! The examples that end each `--help`.

pub const FCLAB: &str = "\
Examples:
  fclab demo                   real fastcalls, in a fresh guest
  fclab run -- ./my-test       any host program in that guest
  fclab doctor                 what works on this host";

pub const DEMO: &str = "\
Examples:
  fclab demo
  fclab demo --engine qemu -a pti=on --json";

pub const RUN: &str = "\
Examples:
  fclab run -- uname -r
  fclab run --module my-provider -a pti=on -- ./my-test
  fclab run --net user,forward=8080:80 --root debian -- ./my-server
  fclab run --detach --name lab -- ./my-server";

pub const LS: &str = "Examples:\n  fclab ls\n  fclab ls --json";
pub const PAUSE: &str = "Examples:\n  fclab pause lab";
pub const RESUME: &str = "Examples:\n  fclab resume lab";
pub const STOP: &str = "Examples:\n  fclab stop lab";

pub const INSPECT: &str = "\
Examples:
  fclab inspect lab
  fclab inspect lab --pid 42 --disassemble 0
  fclab inspect lab.core --json";

pub const AUDIT: &str = "Examples:\n  fclab audit lab\n  fclab audit lab.core --pid 42";
pub const DUMP: &str = "Examples:\n  fclab dump lab lab.core";

pub const TRACE: &str = "\
Examples:
  fclab trace -- ./my-test
  fclab trace --steps --count 1 -- ./my-test
  fclab trace --attach lab --when 'result<0' --then pause";

pub const GDB: &str = "\
Examples:
  fclab gdb lab
  fclab gdb lab -- -ex 'break fastcall_dispatch' -ex continue";

pub const SELFTEST: &str = "\
Examples:
  fclab selftest --list
  fclab selftest containment -a pti=on";

pub const BENCH: &str = "\
Examples:
  fclab bench run --quick -o out
  fclab bench function counter.c --args 7 -o out
  fclab bench report out -o report.html";

pub const BENCH_AB: &str = "Examples:\n  fclab bench ab old/bzImage new/bzImage calls --quick";
pub const BENCH_COMPARE: &str = "Examples:\n  fclab bench compare before after";

pub const BENCH_REPORT: &str = "\
Examples:
  fclab bench report out
  fclab bench report before after -o report.html";

pub const MODEL: &str = "\
Examples:
  fclab model
  fclab model --fastcall 30ns --syscall 0.3us
  fclab model out --variant pti=on -o model.html
  fclab model out --fastcall-result my-call --syscall-result my-ioctl";

pub const DOCTOR: &str = "\
Examples:
  fclab doctor --report
  fclab doctor --require kvm";

pub const KERNEL: &str = "Examples:\n  fclab kernel build";

pub const COMPLETIONS: &str = "\
Examples:
  fclab completions bash >~/.local/share/bash-completion/completions/fclab
  fclab completions fish >~/.config/fish/completions/fclab.fish";

/// Examples, and then what else a command has to say.
pub fn before(examples: &str, rest: &str) -> String {
    format!("{examples}\n\n{rest}")
}
