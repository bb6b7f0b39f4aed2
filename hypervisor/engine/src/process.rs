// SPDX-License-Identifier: MIT OR Apache-2.0

//! An engine's process, which cannot outlive fclab and leaves no files behind.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use fclab_util::program::end_with_parent;
use nix::time::ClockId;
use nix::unistd::Pid;
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::process::Signal;

use crate::event::{Event, EventSink};

/// A process that is yet to start, with the descriptors that it will inherit.
pub struct Launcher {
    pub command: Command,
    name: &'static str,
    inherited: Vec<OwnedFd>,
    readers: Vec<JoinHandle<()>>,
    pub events: EventSink,
}

impl Launcher {
    pub fn new(name: &'static str, command: Command, events: &EventSink) -> Self {
        Self { command, name, inherited: Vec::new(), readers: Vec::new(), events: events.clone() }
    }

    /// Gives the process a file in memory, and returns it with the path that the process can use.
    pub fn file(&mut self, contents: &[u8]) -> io::Result<(File, String)> {
        let mut file = File::from(memfd_create("fclab", MemfdFlags::CLOEXEC)?);
        file.write_all(contents)?;
        self.share_file(&file).map(|path| (file, path))
    }

    /// Gives the process `file`, and returns the path that the process can use.
    pub fn share_file(&mut self, file: &File) -> io::Result<String> {
        Ok(format!("/proc/self/fd/{}", self.inherit(file.try_clone()?.into())))
    }

    /// Gives the process one end of a socket pair, and returns the other with the first's number.
    pub fn socket(&mut self) -> io::Result<(UnixStream, RawFd)> {
        let (ours, theirs) = UnixStream::pair()?;
        Ok((ours, self.inherit(theirs.into())))
    }

    /// Gives the process `fd`, and returns its number.
    pub fn inherit(&mut self, fd: OwnedFd) -> RawFd {
        let number = fd.as_raw_fd();
        self.inherited.push(fd);
        number
    }

    /// Runs `reader` on a thread. It must return when the process has ended.
    pub fn read_with(
        &mut self,
        reader: impl FnOnce(&EventSink) + Send + 'static,
    ) -> io::Result<()> {
        let events = self.events.clone();
        self.readers.push(thread::Builder::new().spawn(move || reader(&events))?);
        Ok(())
    }

    /// Reports all that `stream` says.
    pub fn listen(
        &mut self,
        stream: impl Read + Send + 'static,
        kind: fn(Vec<u8>) -> Event,
    ) -> io::Result<()> {
        self.read_with(move |events| read_pieces(stream, |piece| events(kind(piece))))
    }

    pub fn spawn(mut self, stdin: Stdio) -> io::Result<Process> {
        let (log, theirs) = io::pipe()?;
        self.listen(log, Event::Log)?;
        let Self { mut command, name, inherited, readers, events } = self;
        // In a group of its own it does not get the terminal's signals, which are for the guest.
        command.stdin(stdin).stdout(theirs.try_clone()?).stderr(theirs).process_group(0);
        end_with_parent(&mut command, Signal::KILL);
        let prepare =
            move || inherited.iter().try_for_each(|fd| Ok(fcntl_setfd(fd, FdFlags::empty())?));
        // SAFETY: `prepare` only makes system calls. It takes no lock and allocates nothing.
        unsafe { command.pre_exec(prepare) };
        let process = Process { child: command.spawn()?, name };
        // This closes our copies of the process's ends, so that the readers see it go.
        drop(command);
        thread::Builder::new().spawn(move || {
            readers.into_iter().for_each(|reader| drop(reader.join()));
            events(Event::Exited);
        })?;
        Ok(process)
    }
}

/// A running process. It is killed when this is dropped, or when the thread that started it ends.
pub struct Process {
    child: Child,
    name: &'static str,
}

impl Process {
    /// Its process ID.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// The clock of the CPU time that it uses.
    pub fn cpu_clock(&self) -> Option<ClockId> {
        ClockId::pid_cpu_clock_id(Pid::from_raw(self.child.id().cast_signed())).ok()
    }

    /// Ends the process and says how it ended. One that `is_exiting` gets a moment to do so itself.
    pub fn end(&mut self, is_exiting: bool) -> String {
        for _ in 0..100 {
            if !is_exiting || !matches!(self.child.try_wait(), Ok(None)) {
                break;
            }
            thread::sleep(Duration::from_millis(10));
        }
        match self.child.kill().and_then(|()| self.child.wait()) {
            Ok(status) => format!("{} ended unexpectedly ({status})", self.name),
            Err(error) => format!("{} is lost: {error}", self.name),
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.end(false);
    }
}

/// Hands over what `stream` says, until it ends or `take` gives `false`.
pub fn read_pieces(mut stream: impl Read, take: impl Fn(Vec<u8>) -> bool) {
    let mut buffer = vec![0; 64 << 10];
    loop {
        match stream.read(&mut buffer) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Ok(length @ 1..) if take(buffer[..length].to_vec()) => {}
            _ => return,
        }
    }
}
