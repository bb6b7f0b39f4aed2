// SPDX-License-Identifier: MIT OR Apache-2.0

//! A kernel with indirect branch tracking, as distributions build it. QEMU does not enforce that, so
//! `scripts/test --host intel` boots this kernel too.

use rustix::process::Signal;

use crate::detached::Detached;
use crate::inject::{injections, sweep};
use crate::selftests::all_pass;
use crate::support::*;
use crate::trace::{attach, interrupt};

const IBT: &str = "--kconfig X86_KERNEL_IBT";

#[test]
#[ignore = "builds a second kernel"]
fn full_the_selftests_and_the_nmi_sweep_pass() {
    all_pass(&format!("--engine {} {IBT}", vmm_engine()));
    assert_eq!(injections(&sweep("nmi,name=noop", IBT, 0, "masked")).len(), 29);
}

#[test]
#[ignore = "builds a second kernel"]
fn full_a_breakpoint_leaves_endbr64_whole() {
    let vm = Detached::new();
    for source in ["kernel_text.c", "private_call.c"] {
        compile(&fixture(source), &vm.path(""));
    }
    vm.run(&vmm_engine(), &format!("--cpus 1 {IBT}")).finish().expect(0);
    let entry = || vm.fclab("exec vm -- ./kernel_text fastcall_stubs").finish().expect(0);
    assert_eq!(entry(), "f3 0f 1e fa 3d\n");

    // Other system calls come between the fastcalls, and none of those may be missed for it.
    let tracer = attach(&vm, "--steps -o calls");
    assert_eq!(entry(), "f3 0f 1e fa ef\n");
    vm.fclab("exec vm").sh("./private_call; true; ./private_call").finish().expect(0);
    assert_eq!(interrupt(tracer, Signal::INT), Some(0));
    let calls = std::fs::read_to_string(vm.path("calls")).unwrap();
    let firsts: Vec<_> = calls.lines().filter(|line| line.trim_start().starts_with("1 ")).collect();
    assert!(firsts.len() == 4 && firsts.iter().all(|it| it.contains("endbr64")), "{calls}");
    assert_eq!(entry(), "f3 0f 1e fa 3d\n");

    // Both share one patch, and each is hit once for each system call.
    let commands = ["break *fastcall_stubs", "break *fastcall_stubs+4"];
    let mut gdb = vm.fclab("gdb vm -- -nx -batch");
    for command in commands.into_iter().chain(["continue"; 3]).chain(["stepi", "continue"]) {
        gdb.args(["-ex", command]);
    }
    vm.fclab("exec vm").sh("while :; do sleep 1; done >/dev/null 2>&1 &").finish().expect(0);
    let log = gdb.finish().expect(0);
    let hits = log.lines().filter_map(|line| line.split_once("Breakpoint ")?.1.split_once(", "));
    let hits: Vec<_> = hits.map(|(number, _)| number).filter(|it| it.len() == 1).collect();
    assert_eq!(hits, ["1", "2", "1", "2", "1"], "{log}");
}
