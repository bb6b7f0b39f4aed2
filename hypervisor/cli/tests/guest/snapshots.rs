// SPDX-License-Identifier: MIT OR Apache-2.0

//! `fclab snapshot` and `fclab run --from`.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::os::unix::net::UnixDatagram;
use std::process::{Command, Stdio};
use std::time::Duration;

use fclab_lab::Connection;
use fclab_probe::{Control, Kernel, Register};

use crate::detached::Detached;
use crate::devices::frame;
use crate::support::*;

impl Detached {
    fn save(&self, file: &str) {
        let report = self.fclab(&format!("snapshot vm {file} --json")).finish().json(0);
        assert!(report["kind"] == "snapshot" && report["stored_bytes"].as_u64() > Some(1 << 20));
    }

    fn stop(&self) {
        self.fclab("stop vm").finish().expect(0);
    }

    fn restore(&self, arguments: &str) -> Command {
        self.fclab(&format!("run --timeout {} --from {arguments}", PATIENCE.as_secs()))
    }

    #[track_caller]
    fn assert_refused(&self, arguments: &str, reason: &str) {
        let output = self.restore(&format!("{arguments} -- true")).finish();
        assert_contains(&(output.expect(125) + &output.stderr()), reason);
    }
}

#[test]
fn a_guest_goes_on_with_its_command_or_with_another() {
    let vm = Detached::new();
    fs::write(vm.path("note"), "old\n").unwrap();
    // It writes more than a window, whether or not anybody listens.
    let script = "cp note /made; echo ready; until [ -e go ]; do sleep 0.1; done
        cat note /made; seq 100000; echo end >&2; touch /ended; exit 7";
    vm.run(&vmm_engine(), "").sh(script).finish().expect(0);
    vm.await_log("ready");
    vm.save("saved");
    assert_eq!(vm.path("saved").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    vm.fclab("exec vm -- test -e /made").finish().expect(0);
    vm.stop();

    fs::write(vm.path("note"), "new\n").unwrap();
    fs::write(vm.path("go"), "").unwrap();
    let output = vm.restore("saved --result result.json").finish();
    let numbers: String = (1..=100_000).map(|number| format!("{number}\n")).collect();
    assert!(output.expect(7) == format!("new\nold\n{numbers}end\n") && output.stderr() == "");
    assert_eq!(read_json(&vm.path("result.json"))["start"], "warm");

    let script = "until [ -e /ended ]; do sleep 0.1; done; uname -n; od -An -N16 -tx8 /dev/urandom";
    let [one, other] = ["one", "other"].map(|name| {
        let output = vm.restore(&format!("saved --name {name}")).sh(script).finish().expect(0);
        output.strip_prefix(name).unwrap().to_owned()
    });
    assert!(one != other && one.lines().count() == 2, "{one}");

    // A snapshot of a guest that came from one.
    fs::remove_file(vm.path("go")).unwrap();
    vm.restore("saved --detach --name vm").finish().expect(0);
    assert_contains(&vm.fclab("inspect vm --pid 1").finish().expect(0), "fclab-agent");
    vm.save("again");
    fs::write(vm.path("go"), "").unwrap();
    assert!(vm.restore("again").finish().expect(7).ends_with("100000\nend\n"));
}

#[test]
fn what_cannot_be_saved_or_restored_is_refused() {
    let vm = Detached::new();
    fs::create_dir(vm.path("out")).unwrap();
    let script = "exec 3>out/log 4>out/lock; echo one >&3; flock 4; echo locked
        until [ -e unlock ]; do sleep 0.1; done; exec 4>&-; mv out/log out/moved; echo ready
        until [ -e go ]; do sleep 0.1; done; echo two >&3";
    vm.run(&vmm_engine(), "--cpus 1 --rwdir out").sh(script).finish().expect(0);
    vm.await_log("locked");
    for (arguments, status, reason) in [
        ("vm saved", 125, "holds a lock on"),
        ("vm nowhere/saved", 2, "nowhere/saved"),
        ("vm /dev/null", 125, "not a regular file"),
        ("other saved", 2, "no VM is called"),
    ] {
        let output = vm.fclab(&format!("snapshot {arguments}")).finish();
        assert_contains(&(output.expect(status) + &output.stderr()), reason);
    }
    assert!(!vm.path("saved").exists());
    fs::write(vm.path("unlock"), "").unwrap();
    vm.await_log("ready");
    vm.save("saved");
    vm.stop();

    vm.assert_refused("saved", &format!("give --rwdir {}", vm.path("out").display()));
    vm.assert_refused("saved --rwdir out --cpus 2", "--cpus cannot apply");
    vm.assert_refused("saved --rwdir out --engine qemu", "it was saved on");
    vm.assert_refused("unlock", "it is no snapshot");
    fs::write(vm.path("go"), "").unwrap();
    vm.restore("saved --rwdir out").finish().expect(0);
    assert_eq!(fs::read_to_string(vm.path("out/moved")).unwrap(), "one\ntwo\n");
    vm.assert_refused("saved --rwdir out", "open for writing");

    let file = File::options().write(true).open(vm.path("saved")).unwrap();
    file.write_all_at(b"damage", 20 << 20).unwrap();
    vm.assert_refused("saved --rwdir out", "it is damaged");
    file.write_all_at(&[2], file.metadata().unwrap().len() - 16).unwrap();
    vm.assert_refused("saved --rwdir out", "its format is version 2");
}

/// The disk is throttled and nobody reads the socket, so both have requests waiting.
#[test]
fn requests_in_flight_are_neither_lost_nor_repeated() {
    const FRAMES: usize = 330;
    let vm = Detached::new();
    compile(&fixture("frames.c"), &vm.path(""));
    let data: Vec<u8> = (0..16u8).flat_map(|block| [block + 1; 4096]).collect();
    fs::write(vm.path("data"), &data).unwrap();
    fs::write(vm.path("disk"), vec![0; data.len()]).unwrap();
    let [old_wire, new_wire] = ["old", "new"].map(|it| UnixDatagram::bind(vm.path(it)).unwrap());
    let script = "./frames eth0 send $1 & dd if=data of=/dev/vda bs=4k oflag=direct status=none &
        until grep -q '[1-9]' /sys/block/vda/inflight; do :; done
        until [ $(cat /sys/class/net/eth0/statistics/tx_packets) -ge 200 ]; do sleep 0.1; done
        echo ready; wait; cmp data /dev/vda";
    let mut start = vm.run(&vmm_engine(), "--disk disk,iops=1 --net socket=old");
    start.sh(script).arg(FRAMES.to_string()).finish().expect(0);
    vm.await_log("ready");
    vm.fclab("pause vm").finish().expect(0);
    vm.save("saved");
    assert_ne!(fs::read(vm.path("disk")).unwrap(), data);

    // What the paused guest had handed to its device goes to the old wire, up to a point.
    let receive = |wire: &UnixDatagram| {
        let mut buffer = [0; 2048];
        wire.set_read_timeout(Some(Duration::from_secs(3))).unwrap();
        let frames =
            std::iter::from_fn(|| wire.recv(&mut buffer).ok().map(|n| buffer[..n].to_vec()));
        frames.collect::<Vec<_>>()
    };
    let before = receive(&old_wire);
    vm.stop();
    assert!(before.len() >= 200 && before.iter().cloned().eq((0..before.len()).map(frame)));

    fs::write(vm.path("changed"), &data).unwrap();
    vm.assert_refused("saved --disk changed --net socket=new", "the guest would corrupt it");
    vm.assert_refused("saved --disk disk", "--net socket=");
    let mut restored = vm.restore("saved --disk copy --net socket=new");
    let restored = restored.stderr(Stdio::inherit()).spawn().unwrap();
    new_wire.set_read_timeout(Some(PATIENCE)).unwrap();
    rustix::net::recv(&new_wire, &mut [0; 1], rustix::net::RecvFlags::PEEK).unwrap();
    let after = receive(&new_wire);
    restored.wait_with_output().unwrap().expect(0);
    assert_eq!(fs::read(vm.path("copy")).unwrap(), data);
    // The device takes a window of frames, and then waits for the wire.
    let first = FRAMES - after.len();
    assert!(first == 256 && after.into_iter().eq((first..FRAMES).map(frame)), "{first}");
}

/// `known_calls` checks each result, the flags and its I/O bitmap.
fn at_instructions_of_a_fastcall(options: &str, stride: usize) {
    const NUMBER: u64 = 442;
    let vm = Detached::with_known_calls();
    let options =
        format!("{options} -a fastcall.nr={NUMBER} --break mix -- ./known_calls threads 20");
    vm.run(&vmm_engine(), &options).finish().expect(0);
    let machine = Connection::open_in(&vm.path(""), "vm").unwrap();
    eventually("the break", || machine.current_info().unwrap().is_paused_by_user);
    machine.pause().unwrap();
    let kernel = Kernel::open(&machine, &machine.info().debug_files()).unwrap();
    let [entry, exit] =
        ["fastcall_stubs", "fastcall_dispatch_sysret"].map(|it| kernel.symbol(it).unwrap());
    for cpu in 0..2 {
        let entry = kernel.translate(entry.plus(32 * cpu)).unwrap();
        eventually("--break to let go", || machine.set_breakpoint(entry).is_ok());
    }
    machine.keep_paused(false).and_then(|()| machine.resume()).unwrap();
    let mut trap = machine.wait(PATIENCE).unwrap().unwrap();
    while trap.registers.get(Register::RESULT) != NUMBER {
        machine.release(trap.cpu).unwrap();
        trap = machine.wait(PATIENCE).unwrap().unwrap();
    }
    for step in 0.. {
        let is_last = trap.registers.pc() == exit;
        if step % stride == 0 || is_last {
            vm.save("saved");
            let output = vm.restore("saved").finish();
            assert_eq!([output.expect(0), output.stderr()], ["", ""], "step {step}");
        }
        if is_last {
            return assert!(step > 25, "{step}");
        }
        trap.registers = machine.step(trap.cpu).unwrap().registers;
    }
}

#[test]
fn a_snapshot_within_a_fastcall_resumes() {
    at_instructions_of_a_fastcall("-a pti=on", 17);
}

#[test]
#[ignore = "for scripts/test --full"]
fn full_a_snapshot_at_every_instruction_of_a_fastcall_resumes() {
    at_instructions_of_a_fastcall("-a pti=on", 1);
}

/// It has memory above the device hole too.
#[test]
#[ignore = "for scripts/test --full"]
fn full_the_selftests_pass_in_a_restored_guest() {
    let vm = Detached::new();
    let mut make = Command::new("make");
    make.arg("-sC")
        .arg(checkout("guest-user/selftests"))
        .arg(format!("O={}", vm.path("tests").display()));
    make.finish().expect(0);
    vm.run(&vmm_engine(), "-m 4G -a pti=on").finish().expect(0);
    vm.save("saved");
    vm.stop();
    // Emulated AMD-V has no debug registers, and that test then skips.
    let script =
        "for test in tests/bin/*; do $test >/dev/shm/tap || [ $test$? = tests/bin/watchpoint4 ] ||
        { cat /dev/shm/tap; exit 1; }; done";
    vm.restore("saved").sh(script).finish().expect(0);
}
