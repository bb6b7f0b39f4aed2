// SPDX-License-Identifier: MIT OR Apache-2.0

//! `fclab drgn`.

use std::env;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::AsRawFd;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use fclab_probe::{DebugFiles, DebuggerFolder, write_core};
use rustix::process::Signal;
use signal_hook::consts::{SIGINT, SIGQUIT};

use crate::error::{Error, Result};
use crate::interrupt;
use crate::log::notice;
use crate::output::status;
use crate::probing::{Opened, TargetArgs};

const HELPERS: (&str, &str) = ("fastcall_helpers.py", include_str!("fastcall_helpers.py"));

pub const EXAMPLES: &str = "\
Examples:
  fclab drgn lab
  fclab drgn lab.core -- script.py
  fclab drgn lab -- -e 'from fastcall_helpers import *; print_fastcalls(prog)'";

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: TargetArgs,
    /// Arguments for drgn, such as a script. Set $FCLAB_DRGN to use another drgn
    #[arg(value_name = "DRGN-ARGS", last = true)]
    arguments: Vec<OsString>,
}

pub fn main(args: &Args) -> Result {
    let failed = |error: &dyn ToString| Error::new(error.to_string(), status::FAILED);
    let (program, target) = (find()?, args.target.open()?);
    let files = args.target.debug_files(&target);
    let vmlinux = files.vmlinux.as_ref().filter(|path| path.is_file()).ok_or_else(|| {
        Error::new("drgn needs the kernel's ELF file; give it with --vmlinux", status::USAGE)
    })?;
    let folder = DebuggerFolder::new()?;
    folder.write(HELPERS.0, HELPERS.1.as_bytes())?;
    let (_saved, core) = match target {
        Opened::Core(_) => (None, args.target.path().into()),
        Opened::Vm(vm) => save(&vm, &files, &folder).map(|(file, path)| (Some(file), path))?,
    };

    let mut drgn = Command::new(&program);
    drgn.arg(option("--core=", &core));
    let modules =
        files.modules.iter().filter(|it| it.extension() == Some("ko".as_ref()) && it.is_file());
    drgn.args([vmlinux].into_iter().chain(modules).map(|path| option("--symbols=", path)));
    let mut path = OsString::from(folder.path(""));
    env::var_os("PYTHONPATH").inspect(|more| path.extend([":".as_ref(), more.as_os_str()]));
    drgn.args(&args.arguments).env("PYTHONPATH", path);
    if args.arguments.is_empty() && io::stdin().is_terminal() {
        notice("`from fastcall_helpers import *` gives helpers for fastcall space");
    }
    // The terminal sends these to drgn too.
    interrupt::watch_signals_but(&[SIGINT, SIGQUIT]);
    let end = fclab_util::program::end_with_parent(&mut drgn, Signal::TERM).status();
    let end =
        end.map_err(|error| failed(&format!("cannot start {}: {error}", program.display())))?;
    Ok(status::of_child(end.signal(), end.code()))
}

fn find() -> Result<PathBuf> {
    let chosen = env::var_os("FCLAB_DRGN").filter(|program| !program.is_empty());
    let name = chosen.as_deref().unwrap_or(OsStr::new("drgn"));
    which::which(name).map_err(|_| {
        let advice = "run `pipx install drgn`, or set FCLAB_DRGN to its path";
        Error::new(format!("cannot find {}; {advice}", name.display()), status::FAILED)
    })
}

/// A core of this moment, which has no name, and the path by which drgn opens it.
fn save(
    vm: &fclab_lab::Connection,
    files: &DebugFiles,
    folder: &DebuggerFolder,
) -> Result<(File, PathBuf)> {
    let path = folder.real_path().join("core");
    write_core(vm, files, &path)?;
    let file = File::open(&path).and_then(|file| std::fs::remove_file(&path).map(|()| file));
    let file =
        file.map_err(|error| Error::new(format!("cannot open {path:?}: {error}"), status::FAILED))?;
    let path = format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd());
    Ok((file, path.into()))
}

fn option(name: &str, value: &Path) -> OsString {
    OsString::from_iter([name.as_ref(), value.as_os_str()])
}
