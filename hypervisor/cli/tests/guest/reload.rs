// SPDX-License-Identifier: MIT OR Apache-2.0

//! Work in one running VM: `reload`, modprobe, time limits, and logs.

use std::fs;
use std::io::Read;
use std::process::{Command, Stdio};

use crate::detached::Detached;
use crate::support::*;

fn edit(vm: &Detached, file: &str, old: &str, new: &str) {
    let text = fs::read_to_string(vm.path(file)).unwrap();
    assert_contains(&text, old);
    fs::write(vm.path(file), text.replace(old, new)).unwrap();
}

#[test]
fn reload_replaces_a_module_or_changes_nothing() {
    let vm = Detached::new();
    vm.output("provider new p").expect(0);
    Command::new("make").arg("-sC").arg(vm.path("p")).finish().expect(0);
    edit(
        &vm,
        "p/device.c",
        "MODULE_LICENSE",
        "static int n;\nmodule_param(n, int, 0444);\nMODULE_LICENSE",
    );
    vm.run(&vmm_engine(), "--module p -a p.n=7").finish().expect(0);
    let in_guest = |script: &str| {
        vm.fclab("exec vm").sh(&format!("PATH=$PATH:/usr/sbin:/sbin; {script}")).finish()
    };
    assert_contains(&in_guest("modinfo p; modinfo fuse").expect(0), "A counter that");

    edit(&vm, "p/functions.fc.c", "return -ERANGE;", "return *(long *)amount");
    let broken = vm.output("reload vm");
    broken.expect(125);
    assert_contains(&broken.stderr(), "functions.fc.c:16");

    edit(&vm, "p/functions.fc.c", "(long *)amount", "(long *)amount;");
    edit(&vm, "p/device.c", "A counter that", "A trap that");
    in_guest("setsid sleep 999 </dev/provider-p >/dev/null 2>&1 & echo $! >/tmp/pid").expect(0);
    let busy = vm.output("reload vm");
    busy.expect(125);
    assert_contains(&busy.stderr(), "cannot remove the module p: it is in use");
    in_guest("p/test && kill $(cat /tmp/pid)").expect(0);

    // From another folder.
    assert_eq!(vm.fclab("reload vm").current_dir("/").finish().expect(0), "reloaded p\n");
    let faulted = in_guest("cat /sys/module/p/parameters/n; p/test");
    assert!(faulted.expect(137).starts_with("7\n"));
    assert_contains(&faulted.stderr(), "(functions.fc.c:16)");
    let again =
        in_guest("modprobe -r p && modprobe p && cat /sys/module/p/parameters/n && modinfo p");
    assert!(again.expect(0).starts_with("7\n") && again.expect(0).contains("A trap that"));

    in_guest("rmmod p").expect(0);
    assert_eq!(vm.report("reload vm", 0)["modules"], serde_json::json!(["p"]));
}

#[test]
fn a_time_limit_ends_the_command_and_not_the_vm() {
    let vm = Detached::boot(&vmm_engine(), "");
    let script = "trap '' HUP TERM; sleep 999 & echo $! >/tmp/pid; echo begun; wait";
    let output = vm.fclab("exec vm --timeout 10s --result result").sh(script).finish();
    assert_eq!(
        (&*output.expect(124), &*output.stderr()),
        ("begun\n", "fclab: timed out after 10s\n")
    );
    assert_eq!(read_json(&vm.path("result"))["outcome"], "timed-out");
    vm.fclab("exec vm --timeout 5m --result result")
        .sh("! kill -0 $(cat /tmp/pid) && exit 124")
        .finish()
        .expect(124);
    assert_eq!(read_json(&vm.path("result"))["outcome"], "exited");

    let held = vm.freeze();
    assert_contains(
        &vm.output("exec vm --timeout 1s -- true").stderr(),
        "timed out after 1s, before",
    );
    drop(held);

    vm.output("trace --attach vm --timeout 1s -o calls").expect(0);
    let refused = vm.output("trace --attach vm --cpus 2").stderr();
    assert!(refused.contains("--cpus") && !refused.contains("--engine"), "{refused}");
    vm.refuses("reload vm", "start it with --module");
}

#[test]
fn a_followed_console_has_the_guests_last_words() {
    let vm = Detached::boot("qemu", "");
    assert_contains(&vm.output("logs vm").stderr(), "--console");
    vm.fclab("exec vm").sh(r"printf 'early \033[2J\n' >/dev/console").finish().expect(0);
    eventually("the line", || {
        vm.output("logs --console vm").expect(0).contains(r"early \u{1b}[2J")
    });

    let mut follower =
        vm.fclab("logs --console --follow vm").stdout(Stdio::piped()).spawn().unwrap();
    follower.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    vm.fclab("exec vm").sh("echo c >/proc/sysrq-trigger").finish().expect(123);
    let console = follower.wait_with_output().unwrap().expect(0);
    assert_contains(&console, "sysrq triggered crash");
    assert_contains(&console, "Kernel Offset");
}

#[test]
fn a_tracer_that_fails_is_told_of_the_full_kernel() {
    let vm = Detached::new();
    std::os::unix::fs::symlink("/bin/false", vm.path("bpftrace")).unwrap();
    let output = vm.output("run --engine qemu -- ./bpftrace");
    output.expect(1);
    assert_contains(&output.stderr(), "--full-kernel");
}
