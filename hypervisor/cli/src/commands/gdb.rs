// SPDX-License-Identifier: MIT OR Apache-2.0

//! `fclab gdb`.

use std::error::Error;
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::net::{UnixListener, UnixStream};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Child, Command, ExitStatus};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use fclab_lab::{Arch, Connection};
use fclab_probe::{
    Control, DebuggerFolder, GdbHost, GuestEnd, Kernel, STUB_SOCKET, arm64_gdb_script, gdb_script,
    serve_gdb, serve_symbols,
};
use fclab_util::text::printable;
use rustix::process::{Pid, Signal, kill_process};
use signal_hook::consts::{SIGINT, SIGQUIT};

use crate::log::notice;
use crate::output::status;
use crate::{error, interrupt};

const POLL: Duration = Duration::from_millis(20);
/// A signal to the process group reaches gdb too, and a second one can crash it on its way out.
const GRACE: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Args {
    /// The VM's name
    name: String,
    /// Arguments for gdb, which take effect once it is attached. Set $FCLAB_GDB to use another gdb
    #[arg(value_name = "GDB-ARGS", last = true)]
    arguments: Vec<OsString>,
}

pub fn main(args: &Args) -> error::Result {
    let vm = Connection::open(&args.name)?;
    let end = debug(vm, &args.arguments).map_err(|it| error::Error::new(it, status::FAILED))?;
    Ok(status::of_child(interrupt::signal().map(i32::from).or(end.signal()), end.code()))
}

fn debug(vm: Connection, arguments: &[OsString]) -> Result<ExitStatus, Box<dyn Error>> {
    let files = vm.info().debug_files();
    let vmlinux = files.vmlinux.as_ref().ok_or(
        "gdb needs the kernel's ELF file; start the VM with -k and a vmlinux or a kernel tree",
    )?;
    vm.pause()?;
    let kernel = Kernel::open(&vm, &files)?;
    let _stoppable = interrupt::stop_with(drop);
    // The terminal sends these to gdb too.
    interrupt::watch_signals_but(&[SIGINT, SIGQUIT]);
    interrupt::watch_stdout();
    let folder = DebuggerFolder::new()?;
    let listener = folder.listen()?;
    let (arch, linux_script) = (vm.info().arch, vm.info().gdb_script.as_deref());
    let stub = folder.path(STUB_SOCKET);
    let script = match arch {
        Arch::X86_64 => gdb_script(&folder, &kernel, vmlinux, linux_script)?,
        Arch::Arm64 => {
            vm.serve_gdb(&stub)?;
            // Only this client's pause holds the guest now, and QEMU's stub overrules that.
            let _ = vm.keep_paused(false);
            arm64_gdb_script(&folder, &kernel, vmlinux, linux_script)?
        }
    };
    let gdb = start(arch, &script, arguments)?;
    let gdb = thread::spawn(|| wait(gdb));

    let served = accept(listener, &gdb).map_err(Box::<dyn Error>::from).and_then(|stream| {
        match (stream, arch) {
            (None, _) => {}
            (Some(it), Arch::X86_64) => serve_gdb(&kernel, &vm, &Host(&vm), &folder, it)?,
            // A client that has paused the guest would take its memory to be unchanging.
            (Some(it), Arch::Arm64) => {
                serve_symbols(&kernel.through(&Connection::open(&vm.info().name)?), &folder, &it)
            }
        }
        Ok(())
    });
    // The guest goes on now, though gdb may stay open for long.
    drop(kernel);
    drop(vm);
    served.unwrap_or_else(|error| notice(printable(error.to_string())));
    Ok(gdb.join().map_err(|_| "lost track of gdb")??)
}

fn start(arch: Arch, script: &str, arguments: &[OsString]) -> Result<Child, String> {
    let chosen = std::env::var_os("FCLAB_GDB").filter(|program| !program.is_empty());
    // Debian's gdb knows only the host's architecture. Other distributions have one for all.
    let is_split = Path::new("/etc/debian_version").exists();
    let usual = if is_split && !arch.is_native() { "gdb-multiarch" } else { "gdb" };
    let program = chosen.as_deref().unwrap_or(OsStr::new(usual));
    let mut gdb = Command::new(program);
    fclab_util::program::end_with_parent(&mut gdb, Signal::TERM);
    gdb.args(["-q", "-x", script]).args(arguments).spawn().map_err(|error| {
        let program = program.display();
        format!("cannot start {program}: {error}; install {usual}, or set FCLAB_GDB to its path")
    })
}

/// Passes a request for the end on. gdb does not heed it while it runs a shell command.
fn wait(mut gdb: Child) -> io::Result<ExitStatus> {
    let (mut asked, mut steps) = (None, vec![(3 * GRACE, Signal::KILL), (GRACE, Signal::TERM)]);
    loop {
        if let Some(status) = gdb.try_wait()? {
            return Ok(status);
        }
        if interrupt::cause().is_some() {
            let waited = asked.get_or_insert_with(Instant::now).elapsed();
            if let Some((_, signal)) = steps.pop_if(|(after, _)| waited > *after) {
                kill_process(Pid::from_child(&gdb), signal)?;
            }
        }
        thread::sleep(POLL);
    }
}

/// `None` if gdb ends without connecting, as after `--version`.
fn accept<T>(listener: UnixListener, gdb: &JoinHandle<T>) -> io::Result<Option<UnixStream>> {
    listener.set_nonblocking(true)?;
    while !gdb.is_finished() {
        match listener.accept() {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => thread::sleep(POLL),
            other => return other.map(|(stream, _)| Some(stream)),
        }
    }
    Ok(None)
}

struct Host<'a>(&'a Connection);

impl GdbHost for Host<'_> {
    fn trapped_cpu(&self) -> Option<usize> {
        self.0.info().trapped_cpu
    }

    fn end(&self) -> Option<GuestEnd> {
        self.0.failure().map(|failure| GuestEnd {
            is_crash: failure.is_crash(),
            status: if failure.is_timeout_or_signal() { failure.status() } else { 0 },
            reason: failure.reason,
        })
    }

    fn tell(&self, message: &str) {
        notice(printable(message));
    }
}
