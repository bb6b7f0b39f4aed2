// SPDX-License-Identifier: MIT OR Apache-2.0

//! `fclab trace`.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::detached::Detached;
use crate::support::*;

fn records(vm: &Detached, file: &str) -> Vec<Value> {
    let text = fs::read_to_string(vm.path(file)).unwrap();
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn hex(value: &Value) -> u64 {
    u64::from_str_radix(value.as_str().unwrap().strip_prefix("0x").unwrap(), 16).unwrap()
}

/// The program itself checks its results and flags, and fails if tracing has changed one.
fn two_threads(options: &str, each: u64) {
    let vm = Detached::with_known_calls();
    let trace = format!(
        "trace --engine {} {options} --format jsonl -o calls -- ./known_calls threads {each}",
        vmm_engine()
    );
    vm.fclab(&trace).finish().expect(0);

    let records = records(&vm, "calls");
    assert_eq!(records.len() as u64, 2 * each);
    for thread in 0..2u64 {
        let calls: Vec<_> = records.iter().filter(|call| call["cpu"] == thread).collect();
        assert_eq!(calls.len() as u64, each);
        for (i, call) in (0..).zip(&calls) {
            let args: Vec<_> = call["args"].as_array().unwrap().iter().map(hex).collect();
            assert_eq!(
                (args, hex(&call["result"])),
                (vec![i, thread, 0x20, 3], i + (thread << 8) + 0x320_0000)
            );
            let identity =
                ["name", "provider", "index", "comm", "pid", "tid"].map(|key| &call[key]);
            assert_eq!(
                json!(identity),
                json!(["mix", "test", 0, "known_calls", records[0]["pid"], calls[0]["tid"]])
            );
        }
        assert_eq!(calls[0]["tid"] == calls[0]["pid"], thread == 0);
    }
}

#[test]
fn a_thousand_calls_from_two_threads_give_exactly_their_records() {
    two_threads("-a pti=on", 500);
}

#[test]
#[ignore = "two outer CPUs can hang"]
fn full_calls_that_really_race_give_exactly_their_records() {
    two_threads("--outer-cpus 2", 5000);
    two_threads("--outer-cpus 2 --steps", 100);
}

#[test]
fn steps_agree_with_icount_and_follow_every_kind_of_end() {
    let icount = fclab("demo --icount --json -a pti=on").finish().json(0);
    let [noop_count, getppid_count] =
        [0, 1].map(|row| icount["costs"][row]["tsc_ticks"].as_u64().unwrap());

    let vm = Detached::with_known_calls();
    let options = "--steps --syscall getppid --syscall clock_nanosleep --json -o calls -a pti=on";
    let mut trace = vm.fclab(&format!("trace --engine {} {options}", vmm_engine()));
    trace
        .sh("./known_calls threads 5 && exec ./known_calls tour")
        .finish()
        .expect(128 + libc::SIGKILL);
    let mut calls = records(&vm, "calls");
    // As with --icount, the shortest is the one that the scheduler left alone.
    let getppid = calls.iter().filter(|call| call["name"] == "getppid" && call["result"] == "0x1");
    let getppid = getppid.min_by_key(|call| call["steps"].as_array().unwrap().len()).cloned();
    calls.retain(|call| call["name"] != "getppid" && call["name"] != "mix");
    calls.insert(2, getppid.unwrap());
    let summary = |call: &Value| {
        json!([call["kind"], call["name"], call["exception"], call["steps_complete"]])
    };
    let expected = json!([
        ["fastcall", "noop", null, true],
        ["fastcall", "noop", null, true],
        ["syscall", "getppid", null, true],
        ["fastcall", null, null, true],
        ["syscall", "clock_nanosleep", null, false],
        ["fastcall", "ud", 6, true],
    ]);
    assert_eq!(calls.iter().map(summary).collect::<Value>(), expected);
    assert_eq!(hex(&calls[3]["result"]), 22u64.wrapping_neg());

    let steps = |call: usize| calls[call]["steps"].as_array().unwrap();
    assert_eq!(
        [0, 1, 2].map(|call| steps(call).len() as u64),
        [noop_count, noop_count, getppid_count]
    );
    let (first, last) = (&steps(0)[0], steps(0).last().unwrap());
    let stub = if calls[0]["cpu"] == 0 { "fastcall_stubs" } else { "fastcall_stubs+0x20" };
    assert_eq!(json!([first["symbol"], last["instruction"]]), json!([stub, "sysretq"]));
    let body = steps(0).iter().find(|step| step["symbol"] == "noop").unwrap();
    assert!(body["file"].as_str().unwrap().ends_with("examples.fc.c"), "{body}");
    assert!(steps(2).iter().any(|step| step["changed"]["cr3"].is_string()), "KPTI switches CR3");
}

/// Starts a tracer, and waits until it has attached.
pub fn attach(vm: &Detached, options: &str) -> Child {
    let mut child =
        vm.fclab(&format!("trace --attach vm {options}")).stderr(Stdio::piped()).spawn().unwrap();
    let mut line = String::new();
    BufReader::new(child.stderr.as_mut().unwrap()).read_line(&mut line).unwrap();
    assert_contains(&line, "tracing vm");
    child
}

pub fn interrupt(mut tracer: Child, signal: Signal) -> Option<i32> {
    kill_process(Pid::from_child(&tracer), signal).unwrap();
    tracer.wait().unwrap().code()
}

#[test]
fn a_tracer_attaches_filters_and_leaves() {
    let vm = Detached::with_known_calls();
    vm.run(&vmm_engine(), "-- ./known_calls forever").finish().expect(0);
    let threads = || vm.fclab("exec vm -- ./known_calls threads 20").finish().expect(0);

    let tracer =
        attach(&vm, "--name test/mix --when arg1==1 --when arg0>5 --last 3 --json -o last");
    let second = vm.fclab("trace --attach vm").finish();
    second.expect(125);
    assert_contains(&second.stderr(), "has this VM");
    threads();
    assert_eq!(interrupt(tracer, Signal::INT), Some(0));
    assert_eq!(
        records(&vm, "last").iter().map(|call| hex(&call["args"][0])).collect::<Vec<_>>(),
        [17, 18, 19]
    );

    for filter in ["--name noop", "--pid 1", "--when result<0"] {
        let tracer = attach(&vm, &format!("{filter} --format perfetto -o none"));
        threads();
        assert_eq!(interrupt(tracer, Signal::TERM), Some(0));
        assert_eq!(read_json(&vm.path("none"))["traceEvents"], json!([]), "{filter}");
    }

    // Its breakpoints go with it, or the guest would stall.
    interrupt(attach(&vm, "--steps -o /dev/null"), Signal::KILL);
    threads();

    vm.fclab("trace --attach vm --count 2 --steps --format perfetto -o two").finish().expect(0);
    let events = read_json(&vm.path("two"))["traceEvents"].take();
    let slices = |name| {
        events.as_array().unwrap().iter().filter(|it| it["name"] == name && it["ph"] == "X").count()
    };
    assert_eq!([slices("test/mix"), slices("sysretq")], [2, 2]);

    let pausing = vm.fclab("trace --attach vm --then pause").finish();
    pausing.expect(0);
    assert_eq!(pausing.stderr().matches(" fastcall 0 test/mix(").count(), 1);
    assert_eq!(vm.listing()["state"], "paused");
    vm.fclab("resume vm").finish().expect(0);

    // The program has checked every result so far, and a failure would have ended the VM.
    threads();
    let mut outlived = attach(&vm, "--format perfetto -o end");
    vm.fclab("stop vm").finish().expect(0);
    assert_eq!(outlived.wait().unwrap().code(), Some(0));
    assert_eq!(read_json(&vm.path("end"))["schema"], 1);
}

#[test]
fn a_call_that_is_being_stepped_when_the_vm_ends_is_recorded() {
    let vm = Detached::with_known_calls();
    vm.run(&vmm_engine(), "").finish().expect(0);
    let mut tracer = attach(&vm, "--steps --name spin --last 1 --json -o last");
    let mut caller =
        vm.fclab("exec vm -- ./known_calls spin").stderr(Stdio::null()).spawn().unwrap();
    // Each step is an exit, and starting the program takes far fewer.
    let exits = || vm.listing()["vmm_exits"].as_u64().unwrap();
    let before = exits();
    eventually("the steps", || exits() > before + 2000);
    vm.fclab("stop vm").finish().expect(0);
    caller.wait().unwrap();

    assert_eq!(tracer.wait().unwrap().code(), Some(0));
    let call = &records(&vm, "last")[0];
    assert_eq!(
        json!([call["name"], call["result"], call["steps_complete"]]),
        json!(["spin", null, false])
    );
    assert!(call["steps"].as_array().unwrap().len() > 100);
}

#[test]
fn what_cannot_be_traced_is_refused() {
    for (arguments, status, part) in [
        ("trace --engine qemu -- true", 125, "--engine emulated-kvm"),
        (
            &format!("trace --engine {} --syscall nope -- true", vmm_engine()),
            125,
            r#"no system call "nope""#,
        ),
        ("trace --when arg9>1 -- true", 125, "arg0 to arg5"),
        ("trace -o /no/such/file -- true", 125, "cannot write"),
        ("trace --attach no-such-vm", 2, "no VM is called"),
        ("trace --attach vm --cpus 4", 2, "cannot be used with"),
    ] {
        let output = fclab(arguments).finish();
        output.expect(status);
        assert_contains(&output.stderr(), part);
    }
}
