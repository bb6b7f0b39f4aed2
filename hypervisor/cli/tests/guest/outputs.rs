// SPDX-License-Identifier: MIT OR Apache-2.0

//! No command destroys an old output, and none leaves an old one to pass for its own.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::process::Stdio;

use fclab_util::output::old_path;
use rustix::process::Signal;

use crate::detached::Detached;
use crate::errors::refusal;
use crate::support::*;

const ALL: &str = "--result result --console-log console --net capture --artifacts kept";
const FILES: [&str; 10] = [
    "trace",
    "result",
    "console",
    "capture",
    "kept/result.json",
    "kept/console.log",
    "kept/engine.log",
    "kept/cmdline.txt",
    "kept/output.log",
    "kept/vm.core",
];
/// It starts as a capture does.
const OLD: &[u8] = b"\xd4\xc3\xb2\xa1 from an earlier run";

fn with_old_files() -> Detached {
    let vm = Detached::new();
    fs::create_dir(vm.path("kept")).unwrap();
    FILES.iter().for_each(|name| fs::write(vm.path(name), OLD).unwrap());
    vm
}

fn files(vm: &Detached) -> BTreeMap<PathBuf, Vec<u8>> {
    let entries = ["", "kept"].into_iter().flat_map(|it| fs::read_dir(vm.path(it)).unwrap());
    let paths = entries.map(|entry| entry.unwrap().path());
    paths.filter_map(|path| Some((path.clone(), fs::read(path).ok()?))).collect()
}

#[test]
fn a_refused_command_changes_no_file() {
    let vm = with_old_files();
    let before = files(&vm);
    for fault in
        ["--rwdir absent", "-m 8", "--net socket=absent", "--module absent", "--disk absent"]
    {
        for (command, rest, status) in
            [("run", "true", 125), ("trace -o trace", "true", 125), ("demo", "", 2)]
        {
            vm.fclab(&format!("{command} {ALL} {fault} {rest}")).finish().expect(status);
            assert_eq!(files(&vm), before, "{command} {fault}");
        }
    }
    vm.fclab(&format!("trace -o trace {ALL} --engine qemu true")).finish().expect(125);
    vm.fclab("trace -o trace --attach absent").finish().expect(2);
    let twice = vm.fclab("run --engine qemu --result result --console-log result true").finish();
    refusal(&twice, 125, "in use", "another place");
    assert_eq!(files(&vm), before);

    // Where nothing is lost by it, the result says why.
    vm.fclab("run --result new --rwdir absent true").finish().expect(125);
    assert_eq!(read_json(&vm.path("new"))["outcome"], "engine-failed");
}

#[test]
fn a_running_command_has_set_old_files_aside_and_keeps_others_off() {
    let vm = with_old_files();
    let mut command = vm.fclab(&format!("trace --engine {} -o trace {ALL}", vmm_engine()));
    command.args(["--vm-name", "vm", "--on-crash", "dump"]);
    let guest = command.sh("echo ready; sleep 9999").start();
    for option in ["trace -o trace", "run --result result", "run --console-log ./console"] {
        let second = vm.fclab(&format!("{option} --engine {} true", vmm_engine())).finish();
        refusal(&second, 125, "in use by another fclab command", "another place");
    }
    refusal(&vm.fclab("run --engine qemu --net capture true").finish(), 125, "in use", "stop");
    guest.signal(Signal::KILL);
    guest.finish();
    for name in FILES {
        assert_eq!(fs::read(old_path(&vm.path(name))).unwrap(), OLD, "{name}");
        assert_ne!(fs::read(vm.path(name)).unwrap_or_default(), OLD, "{name}");
    }
}

/// In a guest, where the test may mount. The inner guest is never seen to boot.
#[test]
fn a_full_disk_and_a_mounted_file_lose_nothing() {
    let script = r#"mkdir /small; mount -t tmpfs -o size=4k none /small; cd /small; echo old >result
        inner="$1 run --engine kvm --cpus 1 -m 128 --timeout 1ms"
        $inner --result result true 2>&1 | grep -o 'No space'; grep -r . .
        cd /dev/shm; echo old >source; : >result; mount --bind source result
        $inner --result result true 2>/dev/null; grep -o timed-out source; cat result.fclab-old"#;
    let output = run("qemu", "--cpus 1").sh(script).arg(FCLAB).current_dir("/").finish();
    assert_eq!(output.expect(0), "No space\n./result.fclab-old:old\ntimed-out\nold\n");
}

#[test]
fn logs_keeps_the_end_and_says_what_is_missing() {
    let vm = Detached::new();
    let script = "head -c 17000000 /dev/zero; echo the end; sleep 9999";
    vm.run("qemu", "--artifacts kept").sh(script).finish().expect(0);
    vm.fclab("exec vm")
        .sh("until grep -qs ^sleep /proc/*/comm; do sleep 1; done")
        .finish()
        .expect(0);
    let logs = || vm.fclab("logs vm").stdout(Stdio::piped()).finish();
    eventually("the end of the output", || logs().stdout.ends_with(b"the end\n"));
    let (output, missing) = (logs(), format!("{} bytes of output", 17_000_008 - (16 << 20)));
    assert_eq!(output.stdout.len(), 16 << 20);
    assert_contains(&output.stderr(), &missing);

    vm.fclab("stop vm").finish().expect(0);
    eventually("the result", || vm.path("kept/result.json").exists());
    let saved = fs::read_to_string(vm.path("kept/output.log")).unwrap();
    assert!(saved.lines().next().unwrap().contains(&missing) && saved.ends_with("the end\n"));
}

#[test]
fn a_name_stays_text_in_every_message() {
    let (vm, name) = (Detached::new(), "a\x1b]0;title\x07\u{9b}");
    fs::create_dir(vm.path(&format!("{name}.d"))).unwrap();
    for (words, suffix) in [
        ("run --rwdir", ""),
        ("run -k", ""),
        ("run --module", ".d"),
        ("run --verified", ".c"),
        ("run --cpus", ""),
        ("run --result", "/file"),
        ("inspect", ""),
        ("verify", ".c"),
        ("bench report", ""),
        ("kernel build --source", ""),
    ] {
        let stderr = vm.fclab(words).arg(format!("{name}{suffix}")).finish().stderr();
        assert!(!stderr.contains(['\x1b', '\x07', '\u{9b}']), "{words}: {stderr:?}");
        assert_contains(&stderr, r"\u{9b}");
    }
}
