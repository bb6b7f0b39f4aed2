// SPDX-License-Identifier: MIT OR Apache-2.0

//! `run --detach`: the VM's owner goes on in the background.

use std::fs::File;
use std::io::{self, PipeWriter, Write};
use std::os::fd::AsRawFd;
use std::sync::Mutex;

use fclab_lab::text::notice;
use rustix::process::{Pid, Signal, WaitOptions, set_parent_process_death_signal, setsid, waitpid};
use rustix::stdio::{dup2_stderr, dup2_stdin, dup2_stdout};

use crate::output::{line, status};

/// The background process's way to the one that the user waits for.
pub struct Foreground(Mutex<Option<PipeWriter>>);

/// Runs `owner` in a new session. Returns once that has [released](Foreground::release) the
/// foreground, or with its status if it ends first. Must be called before any thread is started.
pub fn in_background(owner: impl FnOnce(&Foreground) -> u8) -> u8 {
    let forked = io::pipe().and_then(|pipe| {
        // SAFETY: the process has one thread, so the child can go on as any other process.
        match unsafe { libc::fork() } {
            -1 => Err(io::Error::last_os_error()),
            pid => Ok((pipe, Pid::from_raw(pid))),
        }
    });
    match forked {
        Ok(((reader, writer), None)) => {
            drop(reader);
            // Ctrl-C during the build or the boot ends both processes.
            let _ = set_parent_process_death_signal(Some(Signal::KILL));
            let _ = setsid();
            close_inherited(&writer);
            owner(&Foreground(Mutex::new(Some(writer))))
        }
        Ok(((reader, writer), Some(child))) => {
            drop(writer);
            match io::read_to_string(reader) {
                Ok(name) if !name.is_empty() => {
                    line(name);
                    status::OK
                }
                _ => (waitpid(Some(child), WaitOptions::empty()).ok().flatten())
                    .and_then(|(_, status)| status.exit_status()?.try_into().ok())
                    .unwrap_or(status::FAILED),
            }
        }
        Err(error) => {
            notice(format_args!("cannot start a background process: {error}"));
            status::FAILED
        }
    }
}

/// A test runner may wait for the end of a pipe that it left open on any descriptor.
fn close_inherited(kept: &PipeWriter) {
    let entries = std::fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    let numbers: Vec<i32> =
        entries.filter_map(|it| it.file_name().to_str()?.parse().ok()).collect();
    for number in
        numbers.into_iter().filter(|&it| it > libc::STDERR_FILENO && it != kept.as_raw_fd())
    {
        // Process substitution may have passed a file that is still to be read, such as a kernel.
        // SAFETY: F_GETFL takes no argument. No Rust value owns a descriptor yet but `kept`.
        unsafe {
            if libc::fcntl(number, libc::F_GETFL) & libc::O_ACCMODE == libc::O_WRONLY {
                libc::close(number);
            }
        }
    }
}

impl Foreground {
    /// Lets the user's process print `name` and end. Only the first call counts, and it must come
    /// from the main thread, to which the parent's death signal belongs.
    pub fn release(&self, name: &str) {
        let Some(mut pipe) = self.0.lock().ok().and_then(|mut pipe| pipe.take()) else { return };
        let _ = set_parent_process_death_signal(None);
        if let Ok(null) = File::options().read(true).write(true).open("/dev/null") {
            let _ = (dup2_stdin(&null), dup2_stdout(&null), dup2_stderr(&null));
        }
        let _ = pipe.write_all(name.as_bytes());
    }
}
