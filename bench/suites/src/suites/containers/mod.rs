// SPDX-License-Identifier: MIT OR Apache-2.0

//! `isolation/container`: the function of `isolation/work` in a container, reused and cold.

use std::fs;

use fclab_protocol::bench::{Container, Task};
use fclab_results::DEFAULT_VARIANT;

use super::{Boot, Context, Error, IoContext, Mode, Part, Result, Step};
use crate::cleanup::TempDir;
use crate::gcc::{Builds, Source};
use crate::{container, worker};

pub const PART: Part = Part {
    path: "isolation/container",
    about: "that function in a container of crun or runc, reused and cold",
    steps: |_| {
        let counts = Step::new("counts", |context| measure(context, Mode::Count));
        let times = Step::new("times on the host", |context| measure(context, Mode::Time));
        vec![Step { mode: Mode::Count, ..counts }, Step { is_on_host: true, ..times }]
    },
    ..Part::DEFAULT
};

fn measure(context: &mut Context<'_>, mode: Mode) -> Result {
    let folder = TempDir::new()?;
    let container = build(&folder).map_err(|error| match error {
        Error::Unavailable(reason) => Error::Unavailable(format!("containers: {reason}")),
        other => other,
    })?;
    let tasks = [false, true]
        .map(|is_cold| Task::IsolationInContainer { container: container.clone(), is_cold });
    if mode == Mode::Time {
        return context.work_on_host(&tasks);
    }
    let vm = worker::boot(context.options(&Boot::new(mode, DEFAULT_VARIANT))?)?;
    context.work_in(&vm, mode, &tasks)
}

fn build(folder: &TempDir) -> Result<Container> {
    let runtimes = container::runtimes().map_err(Error::Unavailable)?;
    let file = folder.path.join("work.c");
    fs::write(&file, include_str!("work.c")).doing("write a C file")?;
    let source = Source { file, name: "work".into(), parameters: 2, ..Source::default() };
    Ok(Container { program: Builds::new(&source, &folder.path)?.program(), runtimes })
}
