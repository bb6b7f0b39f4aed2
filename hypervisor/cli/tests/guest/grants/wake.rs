// SPDX-License-Identifier: MIT OR Apache-2.0

//! Wake-ups. Each run says on stderr which way of waiting it got.

use std::io::Write;

use super::{boot, folder_with};
use crate::support::*;

on_both_engines! {
    no_wake_up_is_lost,
    #[ignore = "takes minutes"]
    full_no_wake_up_is_lost,
}

fn ping_pong(engine: &str, options: &str, rounds: u32) {
    let folder = folder_with(&["ping_pong"]);
    let options = format!("{options} --grant wake -- ./ping_pong {rounds}");
    let output = boot(&folder, "run", engine, &options).finish().expect(0);
    assert_contains(&output, &format!("{rounds} rounds: "));
    if engine != "kvm" {
        assert_contains(&output, "no fastcall: this CPU has no usable mwait");
        assert_contains(&output, &format!("0 waits by mwait, {} by futex", 2 * rounds));
    }
    eprintln!("{engine}: {output}");
}

fn no_wake_up_is_lost(engine: &str) {
    ping_pong(engine, "", 2000);
}

fn full_no_wake_up_is_lost(engine: &str) {
    ping_pong(engine, "--outer-cpus 2", 100_000);
}

/// QEMU's CPUID promises that an interrupt can end MWAIT, and its MWAIT raises #GP when asked for
/// that. So this is as far as emulation can run the function.
#[test]
fn believing_qemus_cpuid_ends_at_the_mwait() {
    let folder = folder_with(&["ping_pong"]);
    let script = "echo 0 >/sys/module/fastcall_devices/parameters/try_mwait
        ./ping_pong 100000; echo $?; dmesg | grep killing";
    let output = boot(&folder, "run", "qemu", "--grant wake").sh(script).finish().expect(0);
    assert!(output.starts_with("137\n"), "{output}");
    assert_contains(&output, "wake/wait_word (index 0) raised vector 13 (#GP)");
}

#[test]
fn on_kvm_a_grant_brings_a_real_mwait() {
    if vmm_engine() != "kvm" {
        let notice =
            "SKIPPED: mwait needs FCLAB_TEST_ENGINE=kvm, or scripts/test --host intel mwait";
        return writeln!(std::io::stderr(), "{notice}").unwrap();
    }
    let folder = folder_with(&["idle_waits", "ping_pong", "counter"]);
    let script =
        "set -e; ./idle_waits; ./counter 20; ./ping_pong 100; ! dmesg | grep 'mwait in idle'";
    let output = boot(&folder, "run", "kvm", "--cpus 2 --grant wake").sh(script).finish().expect(0);
    writeln!(std::io::stderr(), "{output}").unwrap();
    let lines: Vec<_> = output.lines().collect();
    // The host's interrupts end a wait too. An instruction that did not wait would give far more.
    assert!(lines[..2].iter().all(|calls| calls.parse::<u32>().unwrap() < 1000), "{output}");
    assert!(lines[2].starts_with("100 rounds: ") && !lines[2].contains(": 0 waits"), "{output}");

    boot(&folder, "run", "kvm", "--cpus 1 -- grep -qw monitor /proc/cpuinfo").finish().expect(1);
}
