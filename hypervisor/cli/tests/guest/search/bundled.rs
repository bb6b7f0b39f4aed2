// SPDX-License-Identifier: MIT OR Apache-2.0

//! The three tools on the bundled providers.

use super::*;

const DEVICES: &str = "--net out.pcap --disk disk --pmem pmem,size=4K \
    --grant net,source=10.0.0.2,to=10.1.0.0/16,ports=53 --grant blk,sectors=100-199 --grant pmem,records=0-9";
const DEVICE_CALLS: &str =
    "./send 10.1.0.1 53 hello && ./sector 0 hello && ./record pmem 3 hello && ./record pmem 3";
const VERIFIED_CALLS: &str =
    "./lab call counter 7; ./lab call bucket 1; ./lab call net_policy 64; true";

fn search(tool: &str, time: &str, options: &str, script: &str, count: usize) -> (Detached, Value) {
    let folder = Detached::new();
    compile(&fixture("bundled_calls.c"), &folder.path(""));
    for name in ["send", "sector", "record"] {
        compile(&checkout(&format!("guest-user/examples/{name}.c")), &folder.path(""));
    }
    fs::copy(FCLAB, folder.path("lab")).unwrap();
    fs::write(folder.path("disk"), vec![0; 1 << 20]).unwrap();
    let arguments = format!("{tool} --json --time {time} --engine {} {options}", vmm_engine());
    let report = folder.fclab(&arguments).sh(script).finish().json(0);
    println!("{report:#}");
    let is_cut = report["exit_status"].is_null();
    assert!(
        is_cut && tool != "check"
            || report["exit_status"] == 0 && report["fastcalls"].as_array().unwrap().len() == count
    );
    (folder, report)
}

fn all_tools(time: &str) {
    let verified =
        format!("--verified {}", checkout("guest-user/examples/verified/policy.toml").display());
    for (tool, time) in [("check", "0"), ("race", time), ("fuzz", time)] {
        search(tool, time, "", "./bundled_calls", 12);
        search(tool, time, &verified, VERIFIED_CALLS, 3);
        let (folder, report) = search(tool, time, DEVICES, DEVICE_CALLS, 3);
        // Only the command's own calls have reached the devices.
        let disk = fs::read(folder.path("disk")).unwrap();
        assert!(
            disk.iter()
                .enumerate()
                .all(|(at, &byte)| byte == 0 || (0..6).contains(&(at - 100 * 512)))
        );
        if tool == "fuzz" {
            assert!(
                report["inputs"].as_u64() > Some(0)
                    && fs::metadata(folder.path("out.pcap")).unwrap().len() < 150
            );
        }
    }
}

#[test]
fn nothing_is_found_and_no_experiment_reaches_a_device() {
    all_tools("8s");
}

#[test]
#[ignore = "it takes a quarter of an hour"]
fn full_nothing_is_found_in_minutes() {
    all_tools("2m");
}
