// SPDX-License-Identifier: MIT OR Apache-2.0

//! `Vm::checkpoint` and `Vm::reset`.

use std::fs;
use std::sync::LazyLock;
use std::time::Instant;

use fclab_lab::{Disk, Exit, GuestCommand, Outcome, Pmem, Vm, VmOptions, tools};
use fclab_probe::{Control, PhysAddr, PhysicalMemory};

use crate::support::*;

fn options() -> VmOptions {
    LazyLock::force(&KERNEL);
    let mut options = VmOptions::default();
    (options.engine, options.timeout) = (Some(vmm_engine().parse().unwrap()), Some(PATIENCE));
    options.programs.push(&tools::WORKLOAD);
    options.checkpoints = true;
    options
}

#[track_caller]
fn sh(vm: &Vm, script: &str) -> String {
    let output = vm.output(&GuestCommand::new(["sh", "-c", script])).unwrap();
    assert_eq!(output.exit, Exit::Code(0), "{}", output.stderr.escape_ascii());
    String::from_utf8(output.stdout).unwrap()
}

/// Devices and the debugger write to RAM behind KVM's dirty log.
#[test]
fn all_of_memory_comes_back_whoever_has_written_it() {
    let mut options = options();
    options.memory_bytes = 128 << 20;
    let vm = Vm::boot(&options).unwrap();
    let machine = vm.connect().unwrap();
    let memory = || machine.read_bytes(PhysAddr(0), options.memory_bytes).unwrap();
    assert_contains(&vm.reset().unwrap_err().reason, "no checkpoint");
    for work in ["cat /bin/bash >/copy", "/dev/fclab/bin/fclab-workload"] {
        machine.pause().unwrap();
        vm.checkpoint().unwrap();
        let before = memory();
        for _ in 0..2 {
            machine.resume().unwrap();
            sh(&vm, work);
            machine.pause().unwrap();
            machine.write(PhysAddr(0x500), b"from the host").unwrap();
            assert!((50..10_000).contains(&vm.reset().unwrap()));
            // KVM itself writes to the page of kvmclock.
            let after = memory();
            let pages = before.chunks(4096).zip(after.chunks(4096));
            assert!(
                pages.filter(|(old, new)| old != new).count() <= 1
                    && before[..4096] == after[..4096]
            );
        }
        machine.resume().unwrap();
        sh(&vm, "touch /between");
    }
}

#[test]
fn a_dead_guest_comes_back_with_its_devices_clocks_and_commands() {
    let folder = tempfile::tempdir().unwrap();
    let [disk, pmem, note] = ["disk", "pmem", "note"].map(|name| folder.path().join(name));
    [&disk, &pmem].iter().for_each(|path| fs::write(path, [b'.'; 8192]).unwrap());
    let mut options = options();
    (options.disks, options.pmem) = (vec![Disk::new(&disk)], Some(Pmem::new(&pmem)));
    options.readable.push(folder.path().into());
    let vm = Vm::boot(&options).unwrap();
    let machine = vm.connect().unwrap();
    let mut counter = vm
        .spawn(&GuestCommand::new(["sh", "-c", "while read x; do echo $((n += 1)); done"]))
        .unwrap();
    counter.send(b"\n");
    assert_eq!(counter.wait_for_line().unwrap().trim_ascii(), b"1");
    let read_note = format!("cat {}", note.display());
    let uptime = || sh(&vm, "cut -d' ' -f1 /proc/uptime").trim().parse::<f64>().unwrap();
    fs::write(&note, "first").unwrap();
    assert_eq!(sh(&vm, &read_note), "first");
    let (start, first) = (Instant::now(), uptime());
    vm.checkpoint().unwrap();
    let until_checkpoint = start.elapsed();

    for (round, death) in ["echo c >/proc/sysrq-trigger", "echo o >/proc/sysrq-trigger; sleep 99"]
        .into_iter()
        .enumerate()
    {
        fs::write(&note, format!("round {round}")).unwrap();
        assert_eq!(sh(&vm, &read_note), format!("round {round}"));
        counter.send(b"\n");
        assert_eq!(counter.wait_for_line().unwrap().trim_ascii(), b"2");
        sh(&vm, "mkdir /once; head -c 5000 /dev/zero >/dev/vda; sleep 3");
        fs::write(&pmem, [0; 8192]).unwrap();
        let failure = vm.output(&GuestCommand::new(["sh", "-c", death])).unwrap_err();
        assert_eq!(failure.outcome, Outcome::GuestCrashed);

        machine.pause().unwrap();
        let start = Instant::now();
        vm.reset().unwrap();
        counter = vm.connect().unwrap().rejoin(&counter).unwrap();
        machine.resume().unwrap();
        // The guest has seen none of the time between its checkpoint and the reset.
        let (seen, most) = (uptime() - first, (until_checkpoint + start.elapsed()).as_secs_f64());
        assert!((0.0..most + 0.1).contains(&seen), "{seen} s of at most {most} s");
        assert!([&disk, &pmem].iter().all(|path| fs::read(path).unwrap() == [b'.'; 8192]));
        assert_eq!(
            sh(&vm, &format!("{read_note}; head -c 3 /dev/vda; ! ls /once")),
            format!("round {round}...")
        );
    }
    assert_eq!(sh(&vm, "dmesg | grep -C 6 -e unstable -e stall -e WARNING: || true"), "");
}
