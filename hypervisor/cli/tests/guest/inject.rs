// SPDX-License-Identifier: MIT OR Apache-2.0

//! Single faults and sweeps.

use std::fs;
use std::process::{Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tempfile::{NamedTempFile, tempdir};

use crate::detached::Detached;
use crate::support::*;

/// `fclab inject` up to its options.
pub fn inject(options: &str) -> Command {
    fclab(&format!("inject --engine {} {options}", vmm_engine()))
}

pub fn injections(report: &Value) -> &[Value] {
    report["injections"].as_array().unwrap()
}

fn label(injection: &Value) -> String {
    let location = &injection["landing"]["location"];
    format!("{}+{}", location["symbol"].as_str().unwrap(), location["offset_bytes"])
}

#[test]
fn a_bad_spec_is_refused_before_any_boot() {
    for (options, status, wrong, choice) in [
        ("--fault nmii -- true", 125, "no kind \"nmii\"", "pte-user, pte-write"),
        ("--sweep --fault nmi,cpus=1", 2, "no key \"cpus\"", "call, name, cpu"),
        ("--sweep --fault exception,vector=5", 2, "vector cannot be \"5\"", "0, 1, 3, 6,"),
        ("--fault nmi,cpu=2", 125, "cpu cannot be 2", "from 0 to 1"),
        ("--fault nmi,at=fastcall_dispach", 125, "\"fastcall_dispach\"", "as fastcall_dispatch,"),
        ("--fault nmi,at=noop+1", 125, "noop+0x1", "+0x0 and +0x4"),
        ("--fault nmi,at=jiffies", 125, "\"jiffies\"", "give a function"),
        ("--fault hang,at=schedule", 125, "\"schedule\"", "name a fastcall"),
        ("--sweep --fault nmi,step=3", 2, "--sweep chooses", "leave step"),
        ("--campaign 5 --shard 0/2", 2, "0/2", "from 1 to N"),
        ("--campaign 5 --kinds nmi,x", 2, "no kind \"x\"", "exception"),
        ("--campaign 5 --engine qemu", 2, "does not work on the qemu engine", "emulated-kvm"),
    ] {
        // A boot would fail in another way.
        let output = inject(options).env("FCLAB_BOOT_TIMEOUT", "0.001").finish();
        output.expect(status);
        assert_contains(&output.stderr(), wrong);
        assert_contains(&output.stderr(), choice);
    }
}

#[test]
fn old_results_stay_until_the_guest_has_started() {
    let folder = Detached::new();
    let files = ["r.json", "r.xml"].map(|name| folder.path(name));
    files.iter().for_each(|path| fs::write(path, "earlier").unwrap());
    let inject = |options| folder.fclab(&format!("inject --result r.json --junit r.xml {options}"));
    for options in ["--sweep --fault nmi,cpu=9", "--fault nmi --attach absent", "--sweep -m 1"] {
        inject(options).finish().expect(2);
        assert!(files.iter().all(|path| fs::read(path).unwrap() == b"earlier"), "{options}");
    }

    let booting = format!("--sweep --engine {}", vmm_engine());
    let child = inject(&booting).stdout(Stdio::piped()).spawn().unwrap();
    eventually("the start", || fclab_util::output::old_path(&files[0]).exists());
    kill_process(Pid::from_child(&child), Signal::TERM).unwrap();
    child.wait_with_output().unwrap().expect(143);
    let report = read_json(&files[0]);
    assert_eq!(json!([report["complete"], report["passed"]]), json!([false, false]));
    assert_contains(&fs::read_to_string(&files[1]).unwrap(), "<failure");
}

#[test]
fn the_list_has_every_kind() {
    let text = fclab("inject --list").finish().expect(0);
    let list = fclab("inject --list --json").finish().json(0);
    let names = list["kinds"].as_array().unwrap().iter().map(|it| it["name"].as_str().unwrap());
    let names: Vec<_> = names.collect();
    let all = "nmi exception register table text data pte-user pte-write unmap stack hang alloc";
    assert_eq!(names.join(" "), all);
    names.iter().for_each(|name| assert_contains(&text, &format!("\n  {name} ")));
}

/// Checks that each fault came to `outcome` at an instruction of its own, from entry to exit.
pub fn sweep(fault: &str, options: &str, cpu: u32, outcome: &str) -> Value {
    sweep_to("fastcall_dispatch_sysret", fault, options, cpu, outcome)
}

/// The same for a call that returns to user mode at the symbol `exit`.
pub fn sweep_to(exit: &str, fault: &str, options: &str, cpu: u32, outcome: &str) -> Value {
    let options = format!("--json --sweep --fault {fault},cpu={cpu} {options}");
    let report = inject(&options).finish().json(0);
    let all = injections(&report);
    for (step, it) in (1..).zip(all) {
        let found = json!([it["outcome"], it["cpu"], it["landing"]["step"]]);
        assert_eq!(found, json!([outcome, cpu, step]), "{it:#}");
    }
    assert!(all.windows(2).all(|pair| pair[0]["rip"] != pair[1]["rip"]));
    let first = if options.contains("IBT") { "endbr64" } else { "cmp $0xfca11,%eax" };
    assert_eq!(all[0]["landing"]["instruction"], first);
    assert_eq!(label(all.last().unwrap()), format!("{exit}+0"));
    assert_eq!(report["boot_times_ms"].as_array().unwrap().len(), 1);
    report
}

#[test]
fn an_nmi_is_masked_at_every_instruction() {
    // Linux logs at most ten unknown NMIs in five seconds.
    let script = NamedTempFile::new().unwrap();
    fs::write(&script, "sleep 0.55; exec /dev/fclab/bin/fclab-workload").unwrap();
    let options = format!("-a pti=on -- sh {}", script.path().display());
    let report = sweep("nmi,name=noop", &options, 1, "masked");
    assert_eq!(injections(&report).len(), 28);
    // The guest says so too.
    for injection in injections(&report) {
        assert_contains(&injection["kernel_log"].to_string(), "on CPU 1");
    }
}

#[test]
#[ignore = "for scripts/test --full"]
fn full_sweeps() {
    for (pti, cpu) in [("on", 0), ("on", 1), ("off", 0), ("off", 1)] {
        let options = format!("-a pti={pti}");
        let report = sweep("nmi,name=array", &options, cpu, "masked");
        assert!(
            injections(&report).iter().filter(|it| label(it).starts_with("array+")).count() > 30
        );
        // The workload's last call has a bad index, which takes the dispatcher's other way.
        if cpu == 1 {
            assert!(injections(&sweep("nmi,call=6", &options, cpu, "masked")).len() < 20);
            sweep("exception,vector=14,name=array", &options, cpu, "process-killed");
        }
    }
    sweep("exception,vector=6,name=noop", "--cpu-features=-smap,-smep,-la57", 0, "process-killed");
}

/// The audit reads the page tables. This shows that the CPU obeys them too.
#[test]
fn a_changed_permission_is_real() {
    let folder = tempdir().unwrap();
    let program = compile(&fixture("trespass.c"), folder.path());
    let result = folder.path().join("result.json");
    for (fault, mode, stdout, rule) in [
        (
            "pte-user,at=fastcall_dispatch_sysret",
            "read",
            "read 0xfa1e0ff3\n",
            "not-user-accessible",
        ),
        ("pte-write,page=table", "write", "wrote, 0\n", "table-and-text-read-only"),
    ] {
        let mut command = inject(&format!("--cpus 1 -a pti=on --fault {fault} --result"));
        let output = command.arg(&result).arg("--").arg(&program).arg(mode).finish();
        // Without the fault it dies, and with it the command succeeds.
        assert_eq!(output.expect(1), stdout);
        assert_contains(&output.stderr(), &format!("{fault}: audit-failed"));
        assert_eq!(read_json(&result)["injections"][0]["violations"][0]["rule"], rule);
    }
}

#[test]
fn a_command_that_runs_only_once_gets_a_guest_for_each_run() {
    let mut command = inject("--cpus 1 --json --fault exception,vector=6,at=__x64_sys_mkdir");
    let report = command.sh("echo $$; exec mkdir /once").finish().json(123);
    let injection = &injections(&report)[0];
    assert_eq!(json!([injection["outcome"], injection["boot"]]), json!(["guest-crashed", 3]));
    assert_eq!(label(injection), "__x64_sys_mkdir+0");
    assert_contains(&injection["kernel_log"].to_string(), "invalid opcode");
}

#[test]
fn a_fault_that_never_fires_is_not_survived() {
    let report = inject("--cpus 1 --json --fault nmi,name=noop,call=3").finish().json(1);
    let injection = &injections(&report)[0];
    let found = json!([injection["outcome"], injection["cpu"], injection["rip"], report["passed"]]);
    assert_eq!(found, json!(["not-delivered", null, null, false]));
    assert_contains(&injection["evidence"].to_string(), "the last was 2");
}

#[test]
fn a_running_vm_takes_faults() {
    let vm = Detached::with_known_calls();
    compile(&fixture("holders.c"), &vm.path(""));
    vm.run(&vmm_engine(), "")
        .sh("./holders 1 3; ./known_calls forever; sleep 9999")
        .finish()
        .expect(0);
    let attach = |fault: &str, status| {
        let report = vm.fclab(&format!("inject --attach vm --json --fault {fault}")).finish();
        injections(&report.json(status))[0].clone()
    };
    let nmi = attach("nmi,at=mix+4,call=3", 0);
    assert_eq!((label(&nmi), &nmi["outcome"]), ("mix+4".into(), &json!("masked")));
    assert_eq!(attach("nmi,name=none --timeout 1", 1)["outcome"], "not-delivered");
    // The call returns, to a process that then dies of it.
    let late = attach("register,reg=rsp,bit=46,at=fastcall_dispatch_sysret", 0);
    assert_eq!(
        json!([late["outcome"], late["evidence"][0]]),
        json!(["process-killed", "signal 11 ended the process"])
    );

    nothing_outlasts_a_request_to_end(&vm);

    // Nobody calls any more, so this goes for a fastcall at rest.
    vm.fclab("audit vm").finish().expect(0);
    assert_eq!(attach("pte-write", 0)["outcome"], "audit-failed");
    assert_contains(&vm.fclab("audit vm").finish().expect(1), "writable and executable");
    let setting = "exec vm -- cat /sys/kernel/debug/failslab/ignore-gfp-wait";
    assert_eq!(vm.fclab(setting).finish().expect(0), "Y\n");
}

/// Each of these would wait for ever: for a trigger, and then for a VM whose owner is stopped.
fn nothing_outlasts_a_request_to_end(vm: &Detached) {
    let owner = Pid::from_raw(vm.listing()["pid"].as_i64().unwrap().try_into().unwrap()).unwrap();
    let waiting = || {
        let _ = fs::remove_file(vm.path("r.json"));
        let mut command =
            vm.fclab("inject --attach vm --fault nmi,name=none --timeout 0 --result r.json");
        let child = command.stdout(Stdio::piped()).spawn().unwrap();
        eventually("the trigger", || vm.path("r.json").exists());
        child
    };
    let mut unread = waiting();
    unread.stdout.take();
    assert_eq!(unread.wait().unwrap().code(), Some(141));

    let mut unanswered = waiting();
    kill_process(owner, Signal::STOP).unwrap();
    kill_process(Pid::from_child(&unanswered), Signal::TERM).unwrap();
    let status = unanswered.wait().unwrap();
    kill_process(owner, Signal::CONT).unwrap();
    assert_eq!(
        (status.code(), &read_json(&vm.path("r.json"))["complete"]),
        (Some(143), &json!(false))
    );
}
