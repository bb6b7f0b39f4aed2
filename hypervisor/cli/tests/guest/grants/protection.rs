// SPDX-License-Identifier: MIT OR Apache-2.0

//! Rings and doorbells are out of reach, and survive a function that dies.

use std::fs;

use serde_json::Value;

use super::{NET, boot, folder_with};
use crate::detached::Detached;
use crate::support::*;

on_both_engines! { no_process_reaches_a_ring_or_a_doorbell }

fn with_devices(programs: &[&str]) -> (Detached, String) {
    let folder = folder_with(programs);
    fs::write(folder.path("disk"), [0; 4096]).unwrap();
    let devices = "--net out.pcap --disk disk --pmem pmem,size=4K";
    (folder, format!("{devices} --grant {NET} --grant blk --grant pmem"))
}

fn aliases(audit: &Value) -> Vec<&str> {
    let mut rules = audit["rules"].as_array().unwrap().iter();
    let rule = rules.find(|rule| rule["name"] == "no-user-alias").unwrap();
    rule["violations"].as_array().unwrap().iter().map(|it| it["detail"].as_str().unwrap()).collect()
}

fn no_process_reaches_a_ring_or_a_doorbell(engine: &str) {
    let (vm, options) = with_devices(&["reach"]);
    vm.run(engine, &options).args(["--", "sleep", "900"]).finish().expect(0);
    vm.fclab("exec vm -- ./reach").finish().expect(0);
    assert_eq!(vm.fclab("audit vm --json").finish().json(0)["verdict"], "passed");

    // Root can map them, for kernel bypass. The audit must notice each.
    let mut found = 0;
    for (node, offset, role) in
        [("blk0", 4096, "device"), ("pmem0", 4096, "device"), ("net0", 0, "mmio")]
    {
        vm.fclab(&format!("exec vm -- ./reach /dev/fastcall-{node} {offset}")).finish().expect(0);
        let audit = vm.fclab("audit vm --json").finish().json(1);
        let aliases = aliases(&audit);
        assert!(aliases.len() > found && aliases.iter().any(|it| it.contains(role)), "{aliases:?}");
        found = aliases.len();
    }
}

const CLIENTS: [(&str, &str); 3] = [
    ("net/send_frame", "./send 10.1.0.1 5000 text"),
    ("blk/block_io", "./sector 1 text"),
    ("pmem/access_record", "./record pmem 1 text >/dev/null"),
];

/// At this step each function has its device's lock. That of a record is the instance's own.
#[test]
fn an_exception_under_the_lock_leaves_the_device_usable() {
    let (folder, options) = with_devices(&["send", "sector"]);
    for (name, client) in &CLIENTS[..2] {
        let options = format!("--fault exception,name={name},step=76 {options}");
        let script = format!("for run in 1 2; do timeout 60 {client} >/dev/null; echo $?; done");
        let output = boot(&folder, "inject", &vmm_engine(), &options).sh(&script).finish();
        assert_eq!(output.expect(1), "137\n0\n");
    }
}

/// A lock that stayed taken would keep the next run from reaching its instruction.
#[test]
#[ignore = "takes minutes"]
fn full_an_exception_at_any_instruction_leaves_the_device_usable() {
    let (folder, options) = with_devices(&["send", "sector", "record"]);
    for (name, client) in CLIENTS {
        let options = format!("--sweep --fault exception,name={name} {options}");
        eprint!(
            "{}",
            boot(&folder, "inject", &vmm_engine(), &options).sh(client).finish().expect(0)
        );
    }
}
