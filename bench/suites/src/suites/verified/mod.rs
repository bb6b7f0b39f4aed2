// SPDX-License-Identifier: MIT OR Apache-2.0

//! `verified`: each example of a verified fastcall, against the same C built by gcc in a module.

use std::fs;

use fclab_protocol::bench::Task;
use fclab_results::{DEFAULT_VARIANT, Target, unit};

use super::{Boot, Context, Error, IoContext, Mode, Part, Result, Step};
use crate::cleanup::TempDir;
use crate::worker;

pub const PART: Part = Part {
    path: "verified",
    about: "a counter, a token bucket and a network policy: verified, and built by gcc in a module",
    steps: |_| vec![Step { mode: Mode::Count, ..Step::new("counts", count) }],
    applies: |option| option != "--verified",
    targets: |targets| {
        targets.set("empty/verified", unit::INSTRUCTIONS, Target::AtMost(24.0));
        for name in EXAMPLES[1..].iter().map(|(file, _)| file.trim_end_matches(".c")) {
            let [ours, gcc, ratio] =
                ["verified-alone", "gcc-alone", "ratio-alone"].map(|it| format!("{name}/{it}"));
            targets.ratio(&ratio, [&ours, &gcc], unit::INSTRUCTIONS, Target::AtMost(1.15));
            let [ours, gcc, ratio] = ["verified", "gcc", "ratio"].map(|it| format!("{name}/{it}"));
            targets.ratio(&ratio, [&ours, &gcc], unit::INSTRUCTIONS, Target::AtMost(1.15));
        }
    },
    ..Part::DEFAULT
};

const EXAMPLES: [(&str, &str); 4] = [
    ("empty.c", "long empty(void) { return 0; }\n"),
    ("counter.c", include_str!("../../../../../guest-user/examples/verified/counter.c")),
    ("bucket.c", include_str!("../../../../../guest-user/examples/verified/bucket.c")),
    ("net_policy.c", include_str!("../../../../../guest-user/examples/verified/net_policy.c")),
];

const MODULE: [(&str, &str); 4] = [
    ("Kbuild", include_str!("module/Kbuild")),
    ("device.c", include_str!("module/device.c")),
    ("fastcall_function.h", include_str!("module/fastcall_function.h")),
    ("twins.fc.c", include_str!("module/twins.fc.c")),
];

fn count(context: &mut Context<'_>) -> Result {
    let folder = TempDir::new()?;
    for (name, text) in MODULE.into_iter().chain(EXAMPLES) {
        fs::write(folder.path.join(name), text).doing("write a module")?;
    }
    let catalog = fclab_verify::compile(&EXAMPLES.map(|(name, _)| folder.path.join(name)));
    let catalog = catalog.map_err(|error| match error {
        fclab_verify::Error::System(..) => Error::Unavailable(error.to_string()),
        _ => Error::Measure(error.to_string()),
    })?;
    // The worker takes the same dispatcher off each count.
    if let Some(heavy) = catalog.functions.iter().find(|it| !it.is_light) {
        return Err(Error::Measure(format!("{} is not a light function", heavy.name)));
    }
    let mut options = context.options(&Boot::new(Mode::Count, DEFAULT_VARIANT))?;
    options.modules.push(folder.path.clone());
    options.verified = Some(catalog);
    context.work_in(&worker::boot(options)?, Mode::Count, &[Task::Verified])
}
