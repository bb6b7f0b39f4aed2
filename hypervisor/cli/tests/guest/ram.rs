// SPDX-License-Identifier: MIT OR Apache-2.0

//! A paused guest's RAM is read straight from the engine's process. The engine itself is the judge.

use fclab_lab::Connection;
use fclab_probe::{Control, PhysAddr, PhysicalMemory};

use crate::detached::Detached;
use crate::support::*;

const MIB: u64 = 1 << 20;

on_both_engines!(it_is_what_the_engine_reads);

/// Gives the bytes in use. Only a client with a pause of its own reads directly.
fn compare(vm: &Detached, stride: u64) -> u64 {
    let (direct, asking) = (vm.freeze(), Connection::open_in(&vm.path(""), "vm").unwrap());
    let used = direct.used();
    // ROMs lie over parts of the first megabyte.
    for ram in direct.ram() {
        for start in (ram.start.max(MIB)..ram.end).step_by(stride.try_into().unwrap()) {
            let [one, other] =
                [&direct, &asking].map(|it| it.read_bytes(PhysAddr(start), MIB).unwrap());
            assert!(one == other, "at {start:#x}");
        }
    }
    direct.resume().unwrap();
    used.iter().map(|range| range.end - range.start).sum()
}

fn it_is_what_the_engine_reads(engine: &str) {
    // A guest that is saved for the cache, one from there, and one with memory above the hole.
    for (options, stride) in [("-m 101M", MIB), ("-m 101M", MIB), ("-m 3500M --cold", 67 * MIB)] {
        let vm = Detached::boot(engine, options);
        vm.fclab("exec vm").sh("head -c 8000000 /dev/urandom >/dev/shm/data").finish().expect(0);
        let used = compare(&vm, stride);
        assert!(8 * MIB < used && used < 400 * MIB, "{used}");
    }
}

#[test]
fn so_it_is_in_a_restored_guest() {
    let vm = Detached::boot(&vmm_engine(), "-m 101M");
    vm.output("snapshot vm saved").expect(0);
    vm.output("stop vm").expect(0);
    vm.output("run --detach --name vm --from saved").expect(0);
    assert!(compare(&vm, MIB) > 8 * MIB);
}

#[test]
fn no_breakpoint_shows_that_another_client_sets_meanwhile() {
    let vm = Detached::boot(&vmm_engine(), "-m 101M");
    let (reader, other) = (vm.freeze(), vm.freeze());
    let place = PhysAddr(reader.used()[0].start + MIB);
    let before = reader.read_bytes(place, MIB).unwrap();
    other.set_breakpoint(place).unwrap();
    // The server's word comes before this answer.
    reader.current_info().unwrap();
    assert!(reader.read_bytes(place, MIB).unwrap() == before);
}
