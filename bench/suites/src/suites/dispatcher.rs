// SPDX-License-Identifier: MIT OR Apache-2.0

//! `dispatcher`: the time of the bundled kernel's dispatcher, run in ring 3 on the host.

use fclab_image::{Cache, Recipe};
use fclab_lab::probe::{DebugInfo, DispatcherCode, PAGE_SIZE};
use fclab_protocol::bench::{Dispatcher, Task};
use fclab_results::Target;

use super::{Context, Error, Part, Result, Step};

pub const PART: Part = Part {
    path: "dispatcher",
    about: "the dispatcher's bytes in ring 3, without syscall and sysretq, against the paper's",
    steps: |_| vec![Step { is_on_host: true, ..Step::new("times on the host", time) }],
    targets: |targets| {
        for name in ["ring3/full-to-bare", "ring3/light-to-bare"] {
            targets.set_on_hardware(name, Target::AtMost(3.5));
        }
    },
    ..Part::DEFAULT
};

/// `jmp *%rcx; int3`, in the three bytes of `sysretq`.
const JUMP_BACK: [u8; 3] = [0xff, 0xe1, 0xcc];

fn time(context: &mut Context<'_>) -> Result {
    let vmlinux = Cache::locate()?.kernel(&Recipe::default())?.vmlinux();
    let code = DebugInfo::open(&vmlinux, &[]).and_then(|debug| DispatcherCode::of(&debug));
    let mut code = code.map_err(|error| Error::Measure(error.to_string()))?;
    for &exit in &code.exits_at {
        code.bytes[exit..][..JUMP_BACK.len()].copy_from_slice(&JUMP_BACK);
    }
    let DispatcherCode { bytes, number, stack_top_at, limit, constants, full_limits, .. } = code;
    let page_offset = code.address.0 % PAGE_SIZE;
    let dispatcher =
        Dispatcher { bytes, page_offset, number, stack_top_at, limit, constants, full_limits };
    context.work_on_host(&[Task::Dispatcher(dispatcher)])
}
