// SPDX-License-Identifier: MIT OR Apache-2.0

//! A user's own command.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::process::{Command, Stdio};

use fclab_protocol::bench::{Iterations, Samples};
use rustix::fs::{MemfdFlags, memfd_create};

use crate::clock::children_cpu_ns;
use crate::{Doing, Meter, Result};

/// How much of a failed command's stderr goes to the host.
const STDERR_TAIL_BYTES: usize = 64 << 10;

/// Runs the script `setup` once, and then measures `argv`, and each of its iterations if it has any.
pub fn measure(
    meter: &mut Meter,
    name: &str,
    setup: &str,
    argv: &[String],
    iterations: Option<Iterations>,
) -> Result {
    let mut log = File::from(memfd_create("stderr", MemfdFlags::CLOEXEC).doing("make a file")?);
    if !setup.is_empty() {
        run(Command::new("sh").args(["-ec", setup]), &mut log)
            .map_err(|error| format!("{name}: setup: {error}"))?;
    }
    let total = whole(meter, name, argv, &mut log)?;
    let Some(Iterations { name, count, doubled }) = iterations else { return Ok(()) };
    let (unit, mut costs) = (total.unit.clone(), total.samples.clone());
    let (result, start) = match doubled {
        // What twice as many iterations add has nothing of the command's start and end in it.
        Some(argv) => {
            costs.sort_by(f64::total_cmp);
            (whole(meter, &name, &argv, &mut log)?, costs[costs.len() / 2])
        }
        None => (meter.record(&name, &unit, costs), 0.0),
    };
    result.samples.iter_mut().for_each(|cost| *cost = (*cost - start) / count as f64);
    if result.samples.iter().any(|&cost| cost <= 0.0) {
        let what = if meter.is_counting { "count" } else { "time" };
        meter.report.results.pop();
        meter.omit(format!(
            "the {what} of {name}, since {count} more iterations are lost in the noise of \
             the command's start; raise their number"
        ));
    }
    Ok(())
}

fn whole<'a>(
    meter: &'a mut Meter,
    name: &str,
    argv: &[String],
    log: &mut File,
) -> Result<&'a mut Samples> {
    let (program, arguments) = argv.split_first().ok_or("the command is empty")?;
    let mut command = Command::new(program);
    command.args(arguments);
    // The TSC also advances while the guest idles. CPU time is instructions alone.
    let is_counted = meter.is_counting;
    meter.iter_custom(name, |clock| {
        let before = children_cpu_ns();
        let (outcome, time) = clock.span(|| run(&mut command, log));
        outcome.map(|()| if is_counted { children_cpu_ns() - before } else { time })
    })
}

fn run(command: &mut Command, log: &mut File) -> Result {
    let stderr = log.set_len(0).and_then(|()| log.rewind()).and_then(|()| log.try_clone());
    command.stdin(Stdio::null()).stderr(stderr.doing("reset a file")?);
    let status = command.status().doing(&format!("run {:?}", command.get_program()))?;
    if status.success() {
        return Ok(());
    }
    let mut text = Vec::new();
    log.rewind().and_then(|()| log.read_to_end(&mut text)).doing("read its stderr")?;
    // Whole lines, as they were written: only the host knows which parts of them are secret.
    let start = text.len().checked_sub(STDERR_TAIL_BYTES).map_or(0, |cut| {
        text[cut..].iter().position(|&byte| byte == b'\n').map_or(text.len(), |end| cut + end)
    });
    text.push(b'\n');
    io::stderr().write_all(&text[start..]).doing("pass its stderr on")?;
    Err(format!("it ended with {status}").into())
}
