// SPDX-License-Identifier: MIT OR Apache-2.0

//! Every way for a guest to die ends `run` with 123 and the kernel's last messages.

use std::fs;

use tempfile::{NamedTempFile, tempdir};

use crate::support::*;

on_both_engines! {
    a_panic,
    a_panic_without_a_reset,
    a_triple_fault,
    a_power_off,
    a_reboot,
    a_halt,
    a_panic_before_the_agent_starts,
    a_hang,
}

/// `action` runs after a last word to the kernel's log, once the host is listening.
fn dies(engine: &str, options: &str, action: &str, reason: &str) -> String {
    let result = NamedTempFile::new().unwrap();
    let script = format!(
        r"printf 'last \033[2Jwords\n' >/dev/kmsg; echo ready; read line; {action}; sleep 9999"
    );
    let mut command = run(engine, options);
    command.arg("--result").arg(result.path()).sh(&script);
    let mut guest = command.stdin(std::process::Stdio::piped()).start();
    drop(guest.child.stdin.take());
    let output = guest.finish();

    output.expect(123);
    let stderr = output.stderr();
    assert_contains(&stderr, r"last \u{1b}[2Jwords");
    assert_contains(&stderr, "run again with --on-crash pause");
    assert_contains(stderr.lines().last().unwrap(), reason);
    let outcome = if reason.contains("hung") { "guest-hung" } else { "guest-crashed" };
    assert_eq!(read_json(result.path())["outcome"], outcome);
    stderr
}

const PANIC: &str = "echo c >/proc/sysrq-trigger";

fn a_panic(engine: &str) {
    let stderr = dies(engine, "", PANIC, "the guest kernel panicked");
    assert_contains(&stderr, "Kernel panic - not syncing: sysrq triggered crash");
}

fn a_panic_without_a_reset(engine: &str) {
    dies(engine, "-a panic=0", PANIC, "the guest kernel panicked");
}

/// With `reboot=t`, Linux loads an empty IDT and raises an exception.
fn a_triple_fault(engine: &str) {
    dies(engine, "-a reboot=t", "busybox reboot -f", "triple fault");
}

fn a_power_off(engine: &str) {
    assert_contains(&dies(engine, "", "busybox poweroff -f", "powered off"), "reboot: Power down");
}

fn a_reboot(engine: &str) {
    assert_contains(
        &dies(engine, "", "busybox reboot -f", "rebooted"),
        "reboot: Restarting system",
    );
}

fn a_halt(engine: &str) {
    dies(engine, "", "busybox halt -f", "halted");
}

fn a_panic_before_the_agent_starts(engine: &str) {
    let output = run(engine, "-a rdinit=/missing -- true").finish();
    output.expect(123);
    assert_contains(&output.stderr(), "Kernel panic - not syncing");
}

/// Also shows that `--module` builds and loads a folder.
fn a_hang(engine: &str) {
    let mut command = run(engine, "--cpus 1 --module");
    command.arg(fixture("hang")).sh("echo 1 >/sys/module/hang/parameters/now");
    let output = command.env("FCLAB_HANG_TIMEOUT", "8").finish();
    output.expect(123);
    assert_contains(&output.stderr(), "hang: spinning with interrupts off");
    assert_contains(&output.stderr(), "the guest hung");
}

#[test]
fn a_guest_that_only_talks_of_a_panic_lives() {
    let script =
        "echo '<0>---[ end Kernel panic - not syncing: a joke' >/dev/kmsg; sleep 6; echo alive";
    assert_eq!(run("qemu", "").sh(script).finish().expect(0), "alive\n");
}

#[test]
fn artifacts_hold_the_whole_console_and_the_core() {
    let folder = tempdir().unwrap();
    let mut command =
        run(&vmm_engine(), "--artifacts out/a --console-log log --on-crash dump --name vm -m 128");
    command.sh(PANIC).current_dir(&folder).finish().expect(123);

    let read = |name| fs::read_to_string(folder.path().join(name)).unwrap();
    let console = read("out/a/console.log");
    for part in ["Linux version 6.12", "fastcalls skip the Meltdown", "Kernel panic"] {
        assert_contains(&console, part);
    }
    assert_eq!(read("log"), console);
    assert_contains(&console, read("out/a/cmdline.txt").trim_end());
    assert_contains(&read("out/a/result.json"), "guest-crashed");
    assert_contains(&read("out/a/result.json"), "running sh[");
    fclab("inspect out/a/vm.core --pid 1").current_dir(&folder).finish().expect(0);
}

#[test]
fn an_outer_boot_that_hangs_is_retried_once() {
    let output =
        run("emulated-kvm", "--cold -- true").env("FCLAB_OUTER_BOOT_TIMEOUT", "0.01").finish();
    output.expect(125);
    assert_eq!(output.stderr().matches("trying once more").count(), 1);
    assert_contains(&output.stderr(), "hung twice");
}
