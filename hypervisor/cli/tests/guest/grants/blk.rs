// SPDX-License-Identifier: MIT OR Apache-2.0

//! Ranges of sectors, with the disk image as the judge.

use std::fs;

use super::{NOBODY, boot, folder_with};
use crate::support::*;

on_both_engines! {
    only_the_range_changes,
    a_buffer_outlives_the_requests_of_a_killed_process,
}

fn only_the_range_changes(engine: &str) {
    let folder = folder_with(&["sectors"]);
    let disk = |byte: &dyn Fn(usize) -> usize| -> Vec<u8> {
        (0..1024).flat_map(|sector| [byte(sector).to_le_bytes()[0]; 512]).collect()
    };
    fs::write(folder.path("disk"), disk(&|sector| sector)).unwrap();
    let grants = "--grant blk,sectors=100-611 --grant blk,name=other,sectors=612-675 \
        --grant blk,name=ro,sectors=90-99,ro";
    let options = format!("--disk disk --user {NOBODY} {grants} -- ./sectors");
    boot(&folder, "run", engine, &options).finish().expect(0);

    let expected = disk(&|sector| match sector {
        100..612 => !(sector - 100),
        612..676 => !(sector - 612),
        _ => sector,
    });
    let image = fs::read(folder.path("disk")).unwrap();
    let wrong = image.iter().zip(&expected).position(|(got, wanted)| got != wanted);
    assert_eq!((image.len(), wrong.map(|at| at / 512)), (expected.len(), None));
}

/// Afterwards, Linux's own driver gets the disk back.
fn a_buffer_outlives_the_requests_of_a_killed_process(engine: &str) {
    let folder = folder_with(&["in_flight"]);
    fs::write(folder.path("disk"), vec![0; 1 << 20]).unwrap();
    let script = "set -e; ./in_flight; cd -P /sys/class/misc/fastcall-blk0/device
        echo >driver_override; echo ${PWD##*/} >driver/unbind
        echo ${PWD##*/} >/sys/bus/platform/drivers_probe; head -c 4 /dev/vda";
    let options = "--disk disk,iops=4 --grant blk -a init_on_free=1";
    assert_eq!(boot(&folder, "run", engine, options).sh(script).finish().expect(0), "xxxx");
}
