// SPDX-License-Identifier: MIT OR Apache-2.0

//! `devices`: each operation by its usual system call, by fastcall, by an ioctl that runs the
//! fastcall's code, and by kernel bypass.

use std::fs::File;
use std::num::NonZeroU32;

use fclab_lab::{Disk, Net, Pmem};
use fclab_protocol::bench::Task;
use fclab_results::{DEFAULT_VARIANT, Noise, Target, unit};

use super::{Boot, Context, IoContext, Mode, Part, Step};
use crate::cleanup::TempDir;
use crate::worker;

pub const PART: Part = Part {
    path: "devices",
    about: "a frame, a block, a record and a wake-up, by fastcall, system call, ioctl and bypass",
    steps: |settings| {
        let variants = [DEFAULT_VARIANT, "pti=on"];
        Boot::each(&variants[..if settings.quick { 1 } else { 2 }]).map(step).collect()
    },
    applies: |option| !["--net", "--disk", "--pmem", "--grant"].contains(&option),
    targets: |targets| {
        let (ours, count) = ("send/fastcall", unit::INSTRUCTIONS);
        targets.ratio("send/to-sendto", [ours, "send/syscall"], count, Target::AtMost(0.1));
        targets.excess("send/over-bypass", [ours, "send/bypass"], count, Target::AtMost(150.0));
    },
    ..Part::DEFAULT
};

const IMAGE_BYTES: u64 = 1 << 20;
/// Slows the disk of the system calls, so that it always answers after the caller has gone to sleep.
const THROTTLED_IOPS: Option<NonZeroU32> = NonZeroU32::new(500);

fn step(boot: Boot) -> Step {
    let plain = Step::in_guest(boot.clone(), Vec::new());
    let action = move |context: &mut Context<'_>| {
        let folder = TempDir::in_memory()?;
        let [vda, vdb, pmem] = ["vda", "vdb", "pmem"].map(|name| folder.path.join(name));
        for path in [&vda, &vdb, &pmem] {
            File::create(path).and_then(|it| it.set_len(IMAGE_BYTES)).doing("make an image")?;
        }
        let mut options = context.options(&boot)?;
        options.nets = vec![Net::pcap("/dev/null")];
        options.disks = vec![Disk::new(vda), Disk::new(vdb)];
        options.disks[0].iops = THROTTLED_IOPS.filter(|_| boot.mode == Mode::Count);
        options.pmem = Some(Pmem::new(pmem));
        options.grants.clear();
        let tasks = [Task::Net, Task::Pmem, Task::Block, Task::Wake, Task::Signal];
        context.work_in(&worker::boot(options)?, boot.mode, &tasks)
    };
    Step { action: Box::new(action), count_noise: Noise::Host, ..plain }
}
