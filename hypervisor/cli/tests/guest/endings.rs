// SPDX-License-Identifier: MIT OR Apache-2.0

//! A command ends on SIGTERM or a closed pipe whatever its VM is doing, and leaves nothing behind.
//! No guest here ends by itself, so a command that waits for one fails the test.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::thread;

use fclab_lab::Connection;
use fclab_probe::Control;
use rustix::process::{Pid, Signal, kill_process};

use crate::detached::Detached;
use crate::support::*;

const TERMINATED: i32 = 128 + libc::SIGTERM;
const BROKEN_PIPE: i32 = 128 + libc::SIGPIPE;

#[track_caller]
fn status(child: &mut Child) -> i32 {
    eventually("its end", || child.try_wait().unwrap().is_some());
    child.wait().unwrap().code().unwrap()
}

#[track_caller]
fn terminate(child: &mut Child) -> i32 {
    kill_process(Pid::from_child(child), Signal::TERM).unwrap();
    status(child)
}

/// Runs `command` with both outputs on a pipe that is closed after the first line.
#[track_caller]
fn into_head(mut command: Command) -> i32 {
    let (reader, writer) = std::io::pipe().unwrap();
    let mut child = command.stdout(writer.try_clone().unwrap()).stderr(writer).spawn().unwrap();
    drop(command);
    BufReader::new(reader).lines().next().unwrap().unwrap();
    status(&mut child)
}

#[track_caller]
fn assert_no_name(vm: &Detached) {
    assert_eq!(fs::read_dir(vm.path("fclab")).unwrap().count(), 0);
}

fn foreground(vm: &Detached, options: &str) -> Command {
    vm.fclab(&format!("run --name vm --result result --engine {} {options}", vmm_engine()))
}

fn connect(vm: &Detached) -> Connection {
    Connection::open_in(&vm.path(""), "vm").unwrap()
}

#[test]
fn sigterm_during_the_boot_leaves_a_result() {
    let vm = Detached::new();
    let mut child = foreground(&vm, "--wait-gdb -- true").stderr(Stdio::null()).spawn().unwrap();
    eventually("the name", || vm.path("fclab/vm.sock").exists());
    assert_eq!(terminate(&mut child), TERMINATED);
    assert_eq!(read_json(&vm.path("result"))["outcome"], "signalled");
    assert_no_name(&vm);
}

#[test]
fn sigterm_ends_a_run_whose_output_nobody_reads() {
    let vm = Detached::new();
    let script = "echo ready; timeout 3 yes; echo full >&2; exec yes";
    let mut guest = foreground(&vm, "").sh(script).start();
    BufReader::new(guest.child.stderr.as_mut().unwrap()).lines().next().unwrap().unwrap();
    assert_eq!(terminate(&mut guest.child), TERMINATED);
    assert_eq!(read_json(&vm.path("result"))["signal"], libc::SIGTERM);
    assert_no_name(&vm);
}

#[test]
fn exec_waits_for_another_client_but_not_past_sigterm() {
    let vm = Detached::new();
    let mut owner = foreground(&vm, "").sh("echo ready; sleep 9999").start();
    let mut running = vm.fclab("exec vm").sh("echo ready; sleep 9999").start();
    let reader = connect(&vm);
    reader.pause().unwrap();

    let mut patient = vm.fclab("exec vm -- echo ran");
    let mut patient = patient.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let stderr = BufReader::new(patient.stderr.take().unwrap());
    let (told, notices) = mpsc::channel();
    thread::spawn(move || stderr.lines().try_for_each(|line| told.send(line.unwrap())));
    assert_eq!(terminate(&mut running.child), TERMINATED);
    assert_contains(&notices.recv_timeout(PATIENCE).unwrap(), "waiting for vm");
    reader.resume().unwrap();
    assert_eq!(patient.wait_with_output().unwrap().expect(0), "ran\n");

    reader.pause().unwrap();
    assert_eq!(terminate(&mut owner.child), TERMINATED);
    assert_no_name(&vm);
}

#[test]
fn sigterm_ends_a_run_that_would_keep_its_hung_guest() {
    let vm = Detached::with_known_calls();
    let mut command = foreground(&vm, "--cpus 1 --on-crash pause");
    command.env("FCLAB_FASTCALL_TIMEOUT", "0").env("FCLAB_HANG_TIMEOUT", "0");
    let mut guest =
        command.sh("echo ready; read _; ./known_calls spin").stdin(Stdio::piped()).start();
    drop(guest.child.stdin.take());
    let (machine, mut streak) = (connect(&vm), 0);
    eventually("the hang", || {
        machine.pause().unwrap();
        let rip = fclab_probe::Target::registers(&machine).unwrap()[0].rip;
        machine.resume().unwrap();
        streak = if (1 << 63..0xffff_ffff_8000_0000).contains(&rip) { streak + 1 } else { 0 };
        streak > 5
    });
    // The report on the hang may come too late for a busy host.
    assert!([123, TERMINATED].contains(&terminate(&mut guest.child)));
    assert_no_name(&vm);
}

#[test]
fn a_closed_pipe_ends_a_trace_and_a_report() {
    let vm = Detached::with_known_calls();
    vm.run(&vmm_engine(), "").finish().expect(0);
    assert_eq!(into_head(vm.fclab("trace --attach vm")), BROKEN_PIPE);
    // As a shell starts it in the background.
    let mut tracer = Command::new("sh");
    tracer
        .args(["-c", r#"trap '' INT; exec "$0" trace --attach vm"#, FCLAB])
        .stderr(Stdio::piped());
    let mut tracer = tracer.env("FCLAB_RUNTIME_DIR", vm.path("")).spawn().unwrap();
    BufReader::new(tracer.stderr.as_mut().unwrap()).lines().next().unwrap().unwrap();
    kill_process(Pid::from_child(&tracer), Signal::INT).unwrap();
    assert_eq!(status(&mut tracer), 0);
    vm.fclab("exec vm -- ./known_calls threads 2").finish().expect(0);
    vm.fclab("stop vm").finish().expect(0);

    let engine = vmm_engine();
    for command in [
        &format!("trace --engine {engine} -- ./known_calls forever"),
        "run --engine qemu -v -- sleep 9999",
    ] {
        assert_eq!(into_head(vm.fclab(command)), BROKEN_PIPE, "{command}");
    }
    assert_eq!(into_head(vm.fclab("selftest --engine qemu --full --result result")), BROKEN_PIPE);
    assert_eq!(read_json(&vm.path("result"))["signal"], libc::SIGPIPE);
    assert_no_name(&vm);
}
