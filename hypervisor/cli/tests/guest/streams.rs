// SPDX-License-Identifier: MIT OR Apache-2.0

//! `run` behaves as a local command: status, arguments and streams.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::process::Stdio;
use std::thread;

use serde_json::json;
use tempfile::tempdir;

use crate::detached::Detached;
use crate::support::*;

on_both_engines! {
    status_arguments_and_surroundings_arrive,
    streams_stay_apart_and_arrive_as_written,
    one_file_for_both_streams_keeps_their_order,
    twenty_megabytes_pass_each_way,
    a_pipe_or_a_socket_keeps_what_the_command_did_not_read,
    a_closed_pipe_raises_sigpipe,
    a_program_that_cannot_start_gives_126_or_127,
}

fn status_arguments_and_surroundings_arrive(engine: &str) {
    let arguments: [&[u8]; 8] =
        [b"it's", b"\"a b\"", b"$HOME `id` *", b"one\ntwo", b"\xff\xfe", b"", b"--help", b"--"];
    let folder = tempdir().unwrap();
    let (cwd, result) = (folder.path().canonicalize().unwrap(), folder.path().join("result.json"));
    let script = r#"printf '%s\0' "$@"
        echo "$(pwd -P) $(id -u) $(uname -n) [$LEAK] $GIVEN $PATH" >&2; exit 37"#;
    let output = (run(engine, "--name box --env GIVEN=a=b --result result.json").sh(script))
        .args(arguments.map(OsStr::from_bytes))
        .current_dir(&cwd)
        .env("LEAK", "secret")
        .finish();

    output.expect(37);
    assert_eq!(output.stdout, [arguments.join(&0), vec![0]].concat());
    let path = std::env::var("PATH").unwrap();
    assert_eq!(output.stderr(), format!("{} 0 box [] a=b {path}\n", cwd.display()));
    let result = read_json(&result);
    let keys = ["schema", "kind", "outcome", "exit_status", "engine", "name"];
    assert_eq!(json!(keys.map(|key| &result[key])), json!([1, "run", "exited", 37, engine, "box"]));
}

/// Each step waits for the other side, so nothing can be held back until the end.
fn streams_stay_apart_and_arrive_as_written(engine: &str) {
    let script = r#"echo ready; read a; printf "err $a" >&2; read b; echo "out $b"; cat; echo end"#;
    let mut guest = run(engine, "").sh(script).stdin(Stdio::piped()).start();
    let mut stdin = guest.child.stdin.take().unwrap();

    stdin.write_all(b"1\n").unwrap();
    let mut unfinished_line = [0; 5];
    guest.child.stderr.as_mut().unwrap().read_exact(&mut unfinished_line).unwrap();
    assert_eq!(&unfinished_line, b"err 1");
    stdin.write_all(b"2\n").unwrap();
    assert_eq!(guest.line(), "out 2");
    drop(stdin);
    assert_eq!(guest.line(), "end");
    let output = guest.finish();
    output.expect(0);
    assert_eq!(output.stderr(), "");
}

/// Also shows that a file on stdin is left where the command stopped reading, that a child's late
/// output counts, and that a daemon does not hold the guest up.
fn one_file_for_both_streams_keeps_their_order(engine: &str) {
    let folder = tempdir().unwrap();
    let (input, log) = (folder.path().join("input"), folder.path().join("log"));
    fs::write(&input, "first\nsecond\n").unwrap();
    let (stdin, both) = (File::open(&input).unwrap(), File::create(&log).unwrap());
    let script = "read line; for i in $(seq 500); do echo out $i; echo err $i >&2; done
        sleep 9999 & (while kill -0 $$; do :; done 2>/dev/null; echo $line) &";
    let mut command = run(engine, "");
    command.sh(script).stdin(stdin.try_clone().unwrap());
    command.stdout(both.try_clone().unwrap()).stderr(both).finish().expect(0);

    let lines: String = (1..=500).map(|i| format!("out {i}\nerr {i}\n")).collect();
    assert_eq!(fs::read_to_string(log).unwrap(), lines + "first\n");
    assert_eq!(std::io::read_to_string(stdin).unwrap(), "second\n");
}

fn twenty_megabytes_pass_each_way(engine: &str) {
    let mut data = vec![0; 20 << 20];
    File::open("/dev/urandom").unwrap().read_exact(&mut data).unwrap();
    let mut command = run(engine, "-- tee /dev/stderr");
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    let (mut stdin, data) = (child.stdin.take().unwrap(), &data);
    let output = thread::scope(|scope| {
        scope.spawn(move || stdin.write_all(data).unwrap());
        child.wait_with_output().unwrap()
    });
    assert_eq!(output.status.code(), Some(0));
    assert!(output.stdout == *data, "stdout differs, with {} bytes", output.stdout.len());
    assert!(output.stderr == *data, "stderr differs, with {} bytes", output.stderr.len());
}

fn a_pipe_or_a_socket_keeps_what_the_command_did_not_read(engine: &str) {
    let vm = Detached::new();
    vm.run(engine, "").finish().expect(0);
    let data: String = (0..100_000).map(|number| format!("{number:06}\n")).collect();
    let (pipe, sockets) = (std::io::pipe().unwrap(), UnixStream::pair().unwrap());
    let queues: [(OwnedFd, OwnedFd); 2] =
        [(pipe.0.into(), pipe.1.into()), (sockets.0.into(), sockets.1.into())];
    for (reader, writer) in queues {
        let all = data.clone();
        thread::spawn(move || File::from(writer).write_all(all.as_bytes()));
        let mut seen = String::new();
        for script in ["true", "head -c 3", "read x; echo $x", "head -c 300001", "sleep 1"] {
            let mut exec = vm.fclab("exec vm");
            seen += &exec.sh(script).stdin(reader.try_clone().unwrap()).finish().expect(0);
        }
        assert_eq!(seen.len(), 7 + 300_001);
        assert!(seen + &std::io::read_to_string(File::from(reader)).unwrap() == data);
    }
}

fn a_closed_pipe_raises_sigpipe(engine: &str) {
    let guest = run(engine, "-- yes ready").start();
    drop(guest.stdout);
    let output = guest.child.wait_with_output().unwrap();
    output.expect(128 + libc::SIGPIPE);
    assert_eq!(output.stderr(), "");
}

fn a_program_that_cannot_start_gives_126_or_127(engine: &str) {
    let missing = run(engine, "-- no-such-program").finish();
    missing.expect(127);
    assert_eq!(missing.stderr(), "fclab: no-such-program: command not found\n");
    let not_executable = run(engine, "-- /etc/passwd").finish();
    not_executable.expect(126);
    assert_contains(&not_executable.stderr(), "/etc/passwd: Permission denied");
}

#[test]
fn output_that_cannot_be_written_is_an_error() {
    let full = File::create("/dev/full").unwrap();
    let output = run("qemu", "-- echo lost").stdout(full).finish();
    output.expect(125);
    assert_contains(&output.stderr(), "cannot write the command's stdout: No space left");
}

#[test]
fn without_a_command_or_a_terminal_a_shell_reads_stdin() {
    let mut command = run("qemu", "--user nobody");
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(b"id -un >/dev/stdout; exit 3\n").unwrap();
    let line = BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap();
    assert_eq!(line.unwrap(), "nobody");
    assert_eq!(child.wait().unwrap().code(), Some(3));
}
