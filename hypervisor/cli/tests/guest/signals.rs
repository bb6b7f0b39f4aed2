// SPDX-License-Identifier: MIT OR Apache-2.0

//! Signals in both directions, timeouts, and what is left when fclab dies.

use std::fs;
use std::process::Stdio;

use rustix::process::Signal;
use serde_json::json;
use tempfile::NamedTempFile;

use crate::support::*;

on_both_engines! {
    signals_reach_the_command_and_come_back,
    a_timeout_gives_124_even_if_nobody_reads,
    the_engine_does_not_outlive_sigkill,
    the_death_of_the_engine_gives_125,
}

fn signals_reach_the_command_and_come_back(engine: &str) {
    let result = NamedTempFile::new().unwrap();
    let script = "for name in INT USR1 HUP; do trap \"echo $name\" $name; done
        echo ready; while :; do sleep 9999 & wait; done";
    let mut guest = run(engine, "--result").arg(result.path()).sh(script).start();
    // Signals that the test harness was told to ignore stay ignored, so they cannot be tried.
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let ignored = status.lines().find_map(|line| line.strip_prefix("SigIgn:")).unwrap();
    let ignored = u64::from_str_radix(ignored.trim(), 16).unwrap();
    for (signal, name) in [(Signal::INT, "INT"), (Signal::HUP, "HUP"), (Signal::USR1, "USR1")] {
        guest.signal(signal);
        if ignored >> (signal.as_raw() - 1) & 1 == 0 {
            assert_eq!(guest.line(), name);
        }
    }
    guest.signal(Signal::TERM);
    guest.finish().expect(128 + libc::SIGTERM);
    let result = read_json(result.path());
    assert_eq!(json!([result["outcome"], result["signal"]]), json!(["signalled", libc::SIGTERM]));
}

fn a_timeout_gives_124_even_if_nobody_reads(engine: &str) {
    let result = NamedTempFile::new().unwrap();
    let mut command = run(engine, "--timeout 12 --result");
    command.arg(result.path()).args(["--", "yes"]).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    let _unread = child.stdout.take();
    let output = child.wait_with_output().unwrap();
    output.expect(124);
    assert_contains(&output.stderr(), "timed out after 12s");
    assert_eq!(read_json(result.path())["outcome"], "timed-out");
}

/// Starts a guest, and finds its engine: the one child of fclab.
fn guest_and_engine(engine: &str) -> (Started, i32) {
    let guest = run(engine, "").sh("echo ready; sleep 9999").start();
    let parent = guest.child.id().to_string();
    let pids =
        fs::read_dir("/proc").unwrap().filter_map(|it| it.ok()?.file_name().to_str()?.parse().ok());
    let children: Vec<_> =
        pids.filter(|&pid| stat(pid).is_some_and(|it| it[1] == parent)).collect();
    assert_eq!(children.len(), 1);
    (guest, children[0])
}

/// The fields of /proc/PID/stat after the name: the state, the parent, and so on.
fn stat(pid: i32) -> Option<Vec<String>> {
    let text = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    Some(text.rsplit_once(") ")?.1.split(' ').map(Into::into).collect())
}

fn the_engine_does_not_outlive_sigkill(engine: &str) {
    let (guest, engine) = guest_and_engine(engine);
    guest.signal(Signal::KILL);
    guest.finish();
    eventually("the engine's end", || stat(engine).is_none_or(|fields| fields[0] == "Z"));
}

fn the_death_of_the_engine_gives_125(engine: &str) {
    let (guest, engine) = guest_and_engine(engine);
    rustix::process::kill_process(rustix::process::Pid::from_raw(engine).unwrap(), Signal::KILL)
        .unwrap();
    let output = guest.finish();
    output.expect(125);
    assert_contains(&output.stderr(), "ended unexpectedly (signal: 9");
}
