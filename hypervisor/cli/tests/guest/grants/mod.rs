// SPDX-License-Identifier: MIT OR Apache-2.0

//! The fastcalls that drive devices, on our VMM's devices and on QEMU's.

mod blk;
mod net;
mod pmem;
mod protection;
mod wake;

use std::fs;
use std::process::Command;

use crate::detached::Detached;
use crate::support::*;

const NOBODY: u32 = 65534;
const NET: &str = "net,source=10.0.0.2,source-ports=4000-4001,to=10.1.0.0/16,ports=5000-5009,\
    via=02:00:00:00:00:01";

/// A folder with these examples and fixtures built in it, which any user of the guest can enter.
fn folder_with(programs: &[&str]) -> Detached {
    let folder = Detached::new();
    let anyone = std::os::unix::fs::PermissionsExt::from_mode(0o755);
    fs::set_permissions(folder.path(""), anyone).unwrap();
    for name in programs {
        let example = checkout(&format!("guest-user/examples/{name}.c"));
        let source = if example.exists() { example } else { fixture(&format!("grants/{name}.c")) };
        compile(&source, &folder.path(""));
    }
    folder
}

/// `fclab run` or the like in the folder, up to its options.
fn boot(folder: &Detached, verb: &str, engine: &str, options: &str) -> Command {
    folder.fclab(&format!("{verb} --engine {engine} --timeout 15m {options}"))
}

#[test]
fn a_bad_grant_is_refused_with_its_fix() {
    let folder = folder_with(&[]);
    fs::write(folder.path("disk"), [0; 4096]).unwrap();
    fs::write(folder.path("photos"), [7; 4096]).unwrap();
    for (options, part) in [
        ("--grant disk", "use net, blk, pmem or wake"),
        ("--grant blk", "add --disk"),
        ("--disk disk --grant blk,dev=vdb", "add --disk"),
        ("--grant wake --grant wake", "add name="),
        ("--grant wake --no-providers", "fastcall_devices"),
        ("--disk disk --grant blk,sectors=4-8", "the disk has 8 sectors"),
        ("--disk disk,ro --grant blk", "add ro"),
        ("--pmem photos --grant pmem", "use a blank file"),
        (
            "--pmem disk --grant pmem,records=0-4 --grant pmem,name=b,records=4",
            "another grant has some",
        ),
    ] {
        let output = boot(&folder, "run", "qemu", options).args(["--", "true"]).finish();
        output.expect(125);
        assert_contains(&output.stderr(), part);
    }
    assert_eq!(fs::read(folder.path("photos")).unwrap(), [7; 4096]);
}
