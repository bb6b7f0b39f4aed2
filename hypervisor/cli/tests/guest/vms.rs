// SPDX-License-Identifier: MIT OR Apache-2.0

//! Running VMs: their names, their life, and the ways to stop them for a look.

use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::detached::Detached;
use crate::support::*;

on_both_engines! {
    a_detached_vm_from_start_to_stop,
    a_hung_fastcall_is_named_and_the_guest_kept,
}

fn a_detached_vm_from_start_to_stop(engine: &str) {
    let vm = Detached::new();
    let script = "echo hello; while :; do echo >>/ticks; sleep 0.05; done";
    let mut start = vm.run(engine, "--result result.json");
    assert_eq!(start.sh(script).env("FCLAB_HANG_TIMEOUT", "8").finish().expect(0), "vm\n");
    let listing = vm.listing();
    assert_eq!(
        json!([listing["name"], listing["state"], listing["engine"]]),
        json!(["vm", "running", engine])
    );
    assert_contains(&vm.fclab("ls").finish().expect(0), "sh -c echo hello;");
    eventually("the log", || vm.fclab("logs vm").finish().expect(0) == "hello\n");
    let again = vm.run(engine, "").finish();
    again.expect(125);
    assert_contains(&again.stderr(), "fclab stop vm");

    // Two commands at once, of which one waits for the other, in the same guest.
    let mut waiting =
        vm.fclab("exec vm").sh("echo ready; cat >/note; exit 7").stdin(Stdio::piped()).start();
    waiting.child.stdin.as_ref().unwrap().write_all(b"a note\n").unwrap();
    let output =
        vm.fclab("exec vm --env A=b").sh("until grep . /note; do :; done; echo $A >&2").finish();
    assert_eq!([output.expect(0), output.stderr()], ["a note\n", "b\n"]);
    drop(waiting.child.stdin.take());
    waiting.finish().expect(7);

    // A client that is killed hangs its command up.
    let killed =
        vm.fclab("exec vm").sh("trap 'touch /hung-up' HUP; echo ready; sleep 9999 & wait").start();
    killed.signal(Signal::KILL);
    killed.finish();
    vm.fclab("exec vm").sh("until [ -e /hung-up ]; do sleep 0.1; done").finish().expect(0);

    // A guest that ran on would tick far more often than it can in the moments around the pause.
    let ticks = || {
        vm.fclab("exec vm -- stat -c %s /ticks").finish().expect(0).trim().parse::<u32>().unwrap()
    };
    let before = ticks();
    vm.fclab("pause vm").finish().expect(0);
    assert_eq!(vm.listing()["state"], "paused");
    assert_contains(&vm.fclab("exec vm -- true").finish().stderr(), "fclab resume vm");
    std::thread::sleep(std::time::Duration::from_secs(10));
    vm.fclab("resume vm").finish().expect(0);
    assert!(ticks() - before < 30, "it ran while it was paused");

    let orphan = vm.fclab("exec vm").sh("echo ready; sleep 9999").start();
    vm.fclab("stop vm").finish().expect(0);
    assert_eq!(fs::read_dir(vm.path("fclab")).unwrap().count(), 0);
    orphan.finish().expect(128 + libc::SIGTERM);
    eventually("the result", || {
        fs::read_to_string(vm.path("result.json")).is_ok_and(|it| it.contains("was stopped"))
    });
}

fn a_hung_fastcall_is_named_and_the_guest_kept(engine: &str) {
    let vm = Detached::with_known_calls();
    vm.run(engine, "--cpus 1 --on-crash pause").env("FCLAB_HANG_TIMEOUT", "8").finish().expect(0);
    let output = vm.fclab("exec vm -- ./known_calls spin").finish();
    output.expect(123);
    let stderr = output.stderr();
    let place = stderr.lines().find(|line| line.starts_with("fclab: vCPU 0: spin")).expect(&stderr);
    assert_contains(place, "running known_calls[");
    assert_contains(place, "in fastcall test/spin (index 1)");

    assert_eq!(vm.listing()["state"], "crashed");
    assert_contains(&vm.fclab("resume vm").finish().stderr(), "has crashed");
    vm.fclab("exec vm -- true").finish().expect(123);
}

/// Also shows that an option can name one of the caller's descriptors.
#[test]
fn a_detached_guest_that_dies_while_booting_is_reported_and_kept() {
    let vm = Detached::new();
    let run = r#""$0" run -d --name vm --engine qemu --on-crash pause -a rdinit=/no --result /dev/fd/3 3>result"#;
    let mut shell = std::process::Command::new("sh");
    shell.args(["-c", run, FCLAB]).env("FCLAB_RUNTIME_DIR", vm.path("")).current_dir(vm.path(""));
    let output = shell.finish();
    assert_eq!(output.expect(123), "vm\n");
    assert_contains(&output.stderr(), "Kernel panic");
    assert_eq!(vm.listing()["state"], "crashed");
    assert_eq!(read_json(&vm.path("result"))["outcome"], "guest-crashed");
}

#[test]
fn a_dead_vms_name_is_cleaned_up_and_the_folder_is_private() {
    let vm = Detached::new();
    vm.run("qemu", "-- no-such-program").finish().expect(127);
    vm.run("qemu", "").finish().expect(0);
    assert_eq!(fs::metadata(vm.path("fclab")).unwrap().permissions().mode() & 0o777, 0o700);
    let owner = vm.listing()["pid"].as_i64().unwrap().try_into().unwrap();
    kill_process(Pid::from_raw(owner).unwrap(), Signal::KILL).unwrap();
    eventually("the sweep", || vm.listing().is_null());
    assert_eq!(fs::read_dir(vm.path("fclab")).unwrap().count(), 0);
    for command in ["pause vm", "resume vm", "stop vm", "logs vm", "stop ../x"] {
        let output = vm.fclab(command).finish();
        output.expect(2);
        assert_contains(&output.stderr(), "none is running");
    }

    fs::set_permissions(vm.path("fclab"), fs::Permissions::from_mode(0o755)).unwrap();
    assert_contains(&vm.fclab("ls").finish().stderr(), "not private");
}

/// In a guest, where the test is root and can be another user too. With the folder's permissions
/// out of the way, the owner's own check of its peer is all that is left.
#[test]
fn another_user_cannot_use_the_control_socket() {
    let script = r#"export FCLAB_RUNTIME_DIR=/tmp/names; "$1" run --detach --name vm --cpus 1 -m 128 || exit
        greeting='use IO::Socket::UNIX; $socket = IO::Socket::UNIX->new("/tmp/names/fclab/vm.sock") or exit 3;
            exit(read($socket, $bytes, 1) ? 0 : 4)'
        other() { setpriv --reuid 65534 perl -e "$greeting"; echo "other $?"; }
        perl -e "$greeting"; echo "owner $?"
        other; chmod -R a+rwx /tmp/names; other"#;
    let output = run("qemu", "--cpus 1").sh(script).arg(FCLAB).current_dir("/").finish();
    assert_eq!(output.expect(0), "vm\nowner 0\nother 3\nother 4\n");
}

#[test]
fn break_pauses_at_a_fastcall_a_module_or_the_kernel() {
    for symbol in ["mix", "test_ioctl", "entry_SYSCALL_64"] {
        let vm = Detached::with_known_calls();
        let mut command =
            vm.fclab(&format!("run --engine {} --name vm --break {symbol}", vmm_engine()));
        command.args(["--", "./known_calls", "threads", "3"]).stderr(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let mut stderr =
            std::io::BufRead::lines(std::io::BufReader::new(child.stderr.take().unwrap()));
        assert_contains(
            &stderr.next().unwrap().unwrap(),
            &format!("vm is paused at {symbol} on vCPU"),
        );
        assert_eq!(vm.listing()["state"], "paused");
        vm.fclab("resume vm").finish().expect(0);
        assert_eq!(child.wait().unwrap().code(), Some(0));
    }
    let unknown = run(&vmm_engine(), "--break jiffies -- true").finish();
    unknown.expect(125);
    assert_contains(&unknown.stderr(), r#"cannot break at "jiffies""#);
}

#[test]
fn qemu_cannot_wait_for_gdb() {
    assert_contains(&run("qemu", "--wait-gdb -- true").finish().stderr(), "--engine emulated-kvm");
}
