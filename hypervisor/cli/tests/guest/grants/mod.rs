// SPDX-License-Identifier: MIT OR Apache-2.0

//! The fastcalls that drive devices, on our VMM's devices and on QEMU's.

mod blk;
mod net;
mod peer;
mod pmem;
mod preload;
mod protection;
mod receive;
mod wake;

use std::fs;
use std::process::Command;

use crate::detached::Detached;
use crate::support::*;

pub const NOBODY: u32 = 65534;
const NET: &str = "net,source=10.0.0.2,source-ports=4000-4001,to=10.1.0.0/16,ports=5000-5009,\
    via=02:00:00:00:00:01";

/// A folder with these examples and fixtures built in it, which any user of the guest can enter.
pub fn folder_with(programs: &[&str]) -> Detached {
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

/// Builds `guest-user/<programs>` into the folder's `bin`.
pub fn make(programs: &str, folder: &Detached) {
    let mut make = Command::new("make");
    make.args(["CFLAGS=-O2 -Werror", "-C"]).arg(checkout("guest-user").join(programs));
    make.arg(format!("O={}", folder.path("").display())).finish().expect(0);
}

/// `fclab run` or the like in the folder, up to its options.
pub fn boot(folder: &Detached, verb: &str, engine: &str, options: &str) -> Command {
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

/// The last two grants are beyond those that can receive, and share a device.
#[test]
fn a_guest_can_have_every_device_and_more_grants_than_receivers() {
    let folder = folder_with(&["send"]);
    let mut options = String::new();
    for n in 0..4 {
        fs::write(folder.path(&format!("disk{n}")), [0; 512]).unwrap();
        options += &format!("--net /dev/null --disk disk{n} ");
        options += &format!("--grant {NET},name=sender{n},dev=eth{n},send-only ");
    }
    options.extend((0..9).map(|n| format!("--grant {NET},name=net{n} ")));
    let script =
        "./send 10.1.0.1 5000 text; ls /dev/fastcall | wc -l; ls /sys/class/net /sys/block | wc -l";
    for engine in [&vmm_engine(), "qemu"] {
        let output =
            boot(&folder, "run", engine, &format!("{options} --grant {NET}")).sh(script).finish();
        assert_eq!(output.expect(0), "sent by fastcall\n14\n12\n");
        assert_contains(&output.stderr(), "only 8 grants can receive, so net8 cannot");
    }
}
