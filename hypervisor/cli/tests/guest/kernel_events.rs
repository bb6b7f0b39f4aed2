// SPDX-License-Identifier: MIT OR Apache-2.0

//! The user hears when the kernel warns or kills, and when it ignores an argument.

use std::fs;

use serde_json::json;

use crate::detached::Detached;
use crate::errors::refusal;
use crate::support::*;

const PARAMETERS: &str = "static int quota = 1;\nmodule_param(quota, int, 0444);\n\
    static char *motto;\nmodule_param(motto, charp, 0444);\n";

/// A provider `my_p` that warns at each registration, and whose function reads past its page.
/// Gives the line of that read.
fn faulty_provider() -> (Detached, usize) {
    let vm = Detached::new();
    vm.fclab("provider new my_p").finish().expect(0);
    std::process::Command::new("make").arg("-sC").arg(vm.path("my_p")).finish().expect(0);
    let edit = |file: &str, before: &str, added: &str| {
        let text = fs::read_to_string(vm.path(file)).unwrap();
        let at = text.find(before).unwrap();
        fs::write(vm.path(file), [&text[..at], added, &text[at..]].concat()).unwrap();
        text[..at].lines().count() + 1
    };
    edit("my_p/device.c", "static int provider_setup", PARAMETERS);
    edit("my_p/device.c", "\treply.handle =", "\tWARN(quota, \"over quota\\n\");\n");
    let read = "\tamount += READ_ONCE(counter->total[513]);\n";
    let line = edit("my_p/functions.fc.c", "\treturn __sync", read);
    (vm, line)
}

#[test]
fn run_exec_logs_and_the_result_tell_of_a_childs_fault() {
    let (vm, line) = faulty_provider();
    let assert_told = |stderr: &str| {
        assert_contains(stderr, "fclab: over quota\nfclab: WARNING: CPU: ");
        let fault = stderr.lines().find(|it| it.contains("raised vector 14 (#PF)")).expect(stderr);
        assert_contains(fault, "past the end of its shared");
        assert!(fault.ends_with(&format!("(functions.fc.c:{line})")), "{fault}");
    };
    // The console has none of it.
    let options = "--module my_p -a loglevel=0 -m 128 --result result";
    let script = "echo '<4>WARNING: from a process' >/dev/kmsg; my_p/test; true";
    let output = vm.fclab(&format!("run --engine {} {options}", vmm_engine())).sh(script).finish();
    output.expect(0);
    assert_told(&output.stderr());
    let result = read_json(&vm.path("result"));
    let events = &result["kernel_events"];
    assert_eq!(
        json!([result["kernel_event_count"], events[0]["kind"], events[1]["kind"]]),
        json!([2, "warning", "fastcall-fault"])
    );
    assert_eq!(events[1]["source"]["line"], line);

    vm.run("qemu", options).args(["--", "sleep", "9999"]).finish().expect(0);
    assert_told(&vm.fclab("exec vm").sh(script).finish().stderr());
    assert_eq!(vm.fclab("exec vm -- true").finish().stderr(), "");
    let glutton = vm.fclab("exec vm").sh("tail /dev/zero; true").finish();
    glutton.expect(0);
    assert_contains(&glutton.stderr(), "Out of memory: Killed process");
    assert_told(&vm.fclab("logs vm").finish().stderr());
}

#[test]
fn an_argument_reaches_its_module_or_is_named() {
    let (vm, _) = faulty_provider();
    let attempt = |arguments: &str| {
        let mut command = vm.fclab("run --engine qemu --module my_p -a");
        command.arg(arguments).sh("cd /sys/module/my_p/parameters; cat quota motto").finish()
    };
    let output =
        attempt(r#"my-p.quota=5 my_p.motto="a b" nokaslr tsx=off fastcall.nr=442 printk.time=1"#);
    assert_eq!(output.expect(0), "5\na b\n");
    assert!(!output.stderr().contains("argument"), "{}", output.stderr());

    refusal(&attempt("my_p.qouta=5"), 125, "my_p has no parameter qouta", "modinfo");
    let bad_value = attempt("my_p.quota=many");
    bad_value.expect(125);
    assert_contains(&bad_value.stderr(), "check their values");

    let strays = attempt("Stock my_q.quota=5 fastcall.rn=442 sysctl.vm.swappiness=9").stderr();
    assert!(!strays.contains("sysctl"), "{strays}");
    for part in ["know the argument Stock", "the argument my_q.quota", "the argument fastcall.rn"] {
        assert_contains(&strays, part);
    }
}
