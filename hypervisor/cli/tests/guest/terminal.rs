// SPDX-License-Identifier: MIT OR Apache-2.0

//! `run` on a terminal.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt as _;
use std::process::{Child, Command};

use rustix::process::{Pid, Signal, kill_process};
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{Winsize, tcgetattr, tcsetwinsize};

use crate::support::*;

on_both_engines! {
    the_shell_has_job_control_and_a_window_size,
    a_crash_restores_the_terminal,
}

/// fclab on a terminal of its own.
struct Session {
    child: Child,
    keyboard: File,
    terminal: OwnedFd,
    settings: String,
    screen: String,
}

impl Session {
    fn new(command: &mut Command) -> Self {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let master = pty::openpt(flags).unwrap();
        pty::unlockpt(&master).unwrap();
        rustix::io::ioctl_fionbio(&master, true).unwrap();
        let terminal = pty::ioctl_tiocgptpeer(&master, flags).unwrap();
        resize(&terminal, 31, 97);
        let end = || terminal.try_clone().unwrap();
        command.stdin(end()).stdout(end()).stderr(end()).env("SHELL", "/bin/sh");
        let take_terminal = || {
            rustix::process::setsid()?;
            Ok(rustix::process::ioctl_tiocsctty(rustix::stdio::stdin())?)
        };
        // SAFETY: the closure only makes system calls.
        unsafe { command.pre_exec(take_terminal) };
        let settings = settings(&terminal);
        let child = command.spawn().unwrap();
        let session =
            Self { child, keyboard: master.into(), terminal, settings, screen: String::new() };
        eventually("raw mode", || !session.is_restored());
        session
    }

    fn is_restored(&self) -> bool {
        settings(&self.terminal) == self.settings
    }

    /// Types `keys`, and waits for `answer` among what appears from then on.
    fn type_and_see(&mut self, keys: &str, answer: &str) {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
        self.screen.clear();
        eventually(answer, || {
            let has_ended = self.child.try_wait().unwrap().is_some();
            let mut bytes = Vec::new();
            self.keyboard.read_to_end(&mut bytes).unwrap_err();
            self.screen.push_str(&String::from_utf8_lossy(&bytes));
            assert!(
                self.screen.contains(answer) || !has_ended,
                "no {answer:?} in {:?}",
                self.screen
            );
            self.screen.contains(answer)
        });
    }

    fn end(mut self, status: Option<i32>) {
        eventually("fclab's end", || {
            self.keyboard.read_to_end(&mut Vec::new()).unwrap_err();
            self.child.try_wait().unwrap().is_some()
        });
        assert_eq!(self.child.wait().unwrap().code(), status);
        if status.is_none() {
            eventually("the guard", || self.is_restored());
        }
        assert!(self.is_restored());
    }
}

fn settings(terminal: &OwnedFd) -> String {
    format!("{:?}", tcgetattr(terminal).unwrap())
}

fn resize(terminal: &OwnedFd, ws_row: u16, ws_col: u16) {
    tcsetwinsize(terminal, Winsize { ws_row, ws_col, ws_xpixel: 0, ws_ypixel: 0 }).unwrap();
}

fn the_shell_has_job_control_and_a_window_size(engine: &str) {
    let mut session = Session::new(&mut run(engine, ""));
    session.type_and_see("stty size\n", "31 97");
    resize(&session.terminal, 40, 120);
    session.type_and_see("until stty size | grep -v 97; do :; done\n", "40 120");

    let job = r#"perl -e '$| = 1; $SIG{CONT} = sub { print 7 * 7 }; print 6 * 7; sleep while 1'"#;
    session.type_and_see(&format!("{job}\n"), "42");
    session.type_and_see("\x1a", "Stopped");
    session.type_and_see("fg\n", "49");
    session.type_and_see("\x03", "^C");
    session.type_and_see("echo status $?; exit 5\n", "status 130");
    session.end(Some(5));
}

fn a_crash_restores_the_terminal(engine: &str) {
    let mut session = Session::new(&mut run(engine, ""));
    session.type_and_see("echo c >/proc/sysrq-trigger\n", "the guest kernel panicked");
    session.end(Some(123));
}

#[test]
fn signals_and_the_escape_restore_the_terminal() {
    for (signal, status) in [(Signal::TERM, Some(128 + libc::SIGTERM)), (Signal::KILL, None)] {
        let mut session = Session::new(&mut run("qemu", ""));
        session.type_and_see("echo $((6 * 7))\n", "42");
        kill_process(Pid::from_child(&session.child), signal).unwrap();
        session.end(status);
    }
    let mut session = Session::new(&mut run("qemu", ""));
    session.keyboard.write_all(b"\x1d\x1d\x1d").unwrap();
    session.end(Some(128 + libc::SIGKILL));
}

#[test]
fn a_timeout_restores_the_terminal() {
    Session::new(&mut run("qemu", "--timeout 20")).end(Some(124));
}
