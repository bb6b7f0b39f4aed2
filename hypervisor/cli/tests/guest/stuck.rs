// SPDX-License-Identifier: MIT OR Apache-2.0

//! The watchdog of fastcalls.

use std::process::Stdio;
use std::thread::sleep;
use std::time::Duration;

use crate::detached::Detached;
use crate::support::*;

const LIMIT: &str = "FCLAB_FASTCALL_TIMEOUT";

/// The other vCPU goes on answering pings.
#[test]
fn an_endless_call_is_named_and_long_ones_are_not() {
    let vm = Detached::with_known_calls();
    compile(&fixture("trespass.c"), &vm.path(""));
    let script = "./trespass slow 40 && echo slow; exec ./known_calls spin";
    let mut command = run(&vmm_engine(), "");
    let output = command.env(LIMIT, "1").current_dir(vm.path("")).sh(script).finish();

    assert_eq!(output.expect(123), "slow\n");
    let stderr = output.stderr();
    let last = stderr.lines().last().unwrap();
    assert_contains(last, "is stuck in fastcall test/spin at spin+0x");
    assert_contains(last, LIMIT);
}

/// A panic waits for the other vCPU for longer than this limit, before it sends an NMI.
#[test]
fn a_panic_beside_a_call_is_no_hang() {
    let vm = Detached::new();
    let program = compile(&fixture("panic_beside_call.c"), &vm.path(""));
    let output = run(&vmm_engine(), "--").arg(program).env(LIMIT, "0.5").finish();
    output.expect(123);
    assert_contains(output.stderr().lines().last().unwrap(), "the guest kernel panicked");
}

/// Dumping keeps the engine busy while the vCPU stands in the call.
#[test]
fn a_pause_does_not_count() {
    let vm = Detached::with_known_calls();
    vm.run(&vmm_engine(), "--cpus 1 -m 256 --break mix").env(LIMIT, "0.4").finish().expect(0);
    let mut caller = vm.fclab("exec vm -- ./known_calls forever");
    let mut caller = caller.stderr(Stdio::null()).spawn().unwrap();
    eventually("the pause", || vm.listing()["state"] == "paused");
    vm.fclab("dump vm core").finish().expect(0);
    vm.fclab("resume vm").finish().expect(0);
    sleep(Duration::from_secs(1));

    assert_eq!(vm.listing()["state"], "running");
    drop(vm);
    caller.wait().unwrap();
}
