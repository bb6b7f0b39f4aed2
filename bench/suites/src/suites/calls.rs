// SPDX-License-Identifier: MIT OR Apache-2.0

//! `calls`: the same three operations by every mechanism.

use fclab_protocol::bench::Task;
use fclab_results::{DEFAULT_VARIANT, Target, unit};

use super::{Boot, Part, STOCK, Step};

pub const PART: Part = Part {
    path: "calls",
    about: "function, vDSO, fastcall, system call, ioctl and io_uring, under four sets of mitigations",
    steps: |_| {
        let step = |boot: Boot| {
            let with_fastcalls = boot.variant != STOCK;
            Step::in_guest(boot, vec![Task::Calls { with_fastcalls }])
        };
        let variants = [DEFAULT_VARIANT, "pti=on", "nopti", "mitigations=off", STOCK];
        Boot::each(&variants).map(step).collect()
    },
    targets: |targets| {
        if !targets.arch.is_native() {
            let (count, operands) = (unit::INSTRUCTIONS, ["noop/fastcall", "noop/syscall"]);
            targets.set("noop/fastcall", count, Target::AtMost(60.0));
            return targets.ratio(
                "noop/fastcall-to-syscall",
                operands,
                count,
                Target::AtMost(1.0 / 3.0),
            );
        }
        targets.set("noop/fastcall", unit::INSTRUCTIONS, Target::AtMost(28.0));
        targets.set("light-noop/fastcall", unit::INSTRUCTIONS, Target::AtMost(24.0));
    },
    ..Part::DEFAULT
};
