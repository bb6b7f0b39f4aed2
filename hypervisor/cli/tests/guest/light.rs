// SPDX-License-Identifier: MIT OR Apache-2.0

//! The host's tools on the dispatcher's light path. The selftests have what a process sees of it.

use std::fs;

use serde_json::{Value, json};

use crate::detached::Detached;
use crate::inject::{inject, injections, sweep_to};
use crate::support::*;

const EXIT: &str = "fastcall_dispatch_light_sysret";

#[test]
fn an_empty_verified_function_is_traced_in_24_instructions() {
    let folder = Detached::new();
    compile(&fixture("light_call.c"), &folder.path(""));
    fs::write(folder.path("policy.toml"), "version = 1\n").unwrap();
    for (options, length) in [("--steps", Some(24)), ("", None)] {
        let engine = vmm_engine();
        let trace = format!("trace --engine {engine} --verified policy.toml --json -o calls");
        let output = folder.fclab(&format!("{trace} {options} -- ./light_call")).finish();
        assert_eq!(output.expect(0), "0\n");
        let calls = fs::read_to_string(folder.path("calls")).unwrap();
        let mut calls = calls.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        let call = calls.find(|call| call["name"] == "empty").unwrap();
        assert_eq!(json!([call["provider"], call["result"]]), json!(["verified", "0x0"]));
        if let Some(length) = length {
            let steps = call["steps"].as_array().unwrap();
            assert_eq!(json!([steps.len(), steps[length - 1]["symbol"]]), json!([length, EXIT]));
        }
    }
}

#[test]
fn sweeps_pass_at_every_instruction() {
    let folder = tempfile::tempdir().unwrap();
    let program = compile(&fixture("light_call.c"), folder.path());
    let options = format!("--cpus 1 -a pti=on -- {} empty", program.display());
    for (fault, outcome) in [("nmi", "masked"), ("exception,vector=14", "process-killed")] {
        let report = sweep_to(EXIT, &format!("{fault},name=empty"), &options, 0, outcome);
        assert_eq!(injections(&report).len(), 24);
    }
}

#[test]
fn check_follows_a_light_call_to_its_end() {
    let folder = tempfile::tempdir().unwrap();
    let program = compile(&fixture("light_call.c"), folder.path());
    let mut check = fclab(&format!("check --engine {} --json --", vmm_engine()));
    let report = check.arg(program).arg("clobber_light").finish().json(0);
    let found = json!([report["calls"], report["fastcalls"], report["findings"]]);
    assert_eq!(found, json!([1, ["test/clobber_light"], []]));
}

#[test]
fn gdb_stops_in_a_light_function() {
    let vm = Detached::new();
    compile(&fixture("light_call.c"), &vm.path(""));
    vm.run(&vmm_engine(), "--wait-gdb -- ./light_call clobber_light").finish().expect(0);
    let mut gdb = vm.fclab("gdb vm -- -nx -batch");
    for command in ["set breakpoint pending on", "break clobber_light", "continue", "print $r8"] {
        gdb.args(["-ex", command]);
    }
    let log = gdb.finish().expect(0);
    assert_contains(&log, "clobber_light () at ");
    assert_contains(&log, "$1 = 8");
}

/// RCX is an argument of an ordinary function, but the return address of a light one.
#[test]
fn no_process_is_blamed_for_a_flip_in_rcx() {
    let folder = tempfile::tempdir().unwrap();
    let program = compile(&fixture("light_call.c"), folder.path());
    for (register, is_input, status) in [("rcx", false, 128 + libc::SIGSEGV), ("rsi", true, 0)] {
        let mut command =
            inject(&format!("--cpus 1 --json --fault register,reg={register},bit=40"));
        let report = command.arg("--").arg(&program).arg("empty").finish().json(status);
        assert_eq!(injections(&report)[0]["landing"]["unprivileged"], is_input, "{report:#}");
    }
}
