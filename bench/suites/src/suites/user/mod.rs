// SPDX-License-Identifier: MIT OR Apache-2.0

//! A user's own suite: guest commands, from a file or the command line.

mod file;

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::mem;
use std::process::{Command, Stdio};

use fclab_results::{DEFAULT_VARIANT, Noise, Secrets, quoted};
use rustix::fs::{MemfdFlags, memfd_create};

use crate::Settings;
use crate::catalog::Part;
use crate::context::Context;
use crate::error::{Doing, Error, Result};
use crate::step::{Boot, Step, Task};
use crate::worker::{Meter, Mode, unknown_task};

pub const PART: Part = Part { path: "(user)", work, ..Part::PLAIN };

/// The suite of a command that is given on the command line.
const COMMAND_SUITE: &str = "command";
/// How much of a failed command's stderr goes to the host.
const LAST_BYTES: usize = 64 << 10;

#[derive(Debug, PartialEq)]
pub struct UserSuite {
    pub name: String,
    variants: Vec<String>,
    /// For each benchmark: its name, a script that sets it up or nothing, and its command.
    tasks: Vec<Task>,
}

impl UserSuite {
    pub fn of_command(
        label: Option<&str>,
        command: &[OsString],
        secrets: &Secrets,
    ) -> Result<Self> {
        let words: Option<Vec<_>> =
            command.iter().map(|word| word.to_str().map(String::from)).collect();
        let words = words
            .ok_or_else(|| Error::Usage("the command is not UTF-8; put it in a script".into()))?;
        let line: Vec<_> = words.iter().map(|word| quoted(word)).collect();
        let line = secrets.conceal(&line.join(" ")).replace(char::is_control, " ");
        let name = label
            .map_or_else(|| line.chars().take(file::NAME_MAX).collect(), |it| secrets.conceal(it));
        file::check_name(&name).map_err(Error::Usage)?;
        let task = [name, String::new()].into_iter().chain(words).collect();
        Ok(Self {
            name: COMMAND_SUITE.into(),
            variants: vec![DEFAULT_VARIANT.into()],
            tasks: vec![task],
        })
    }

    pub fn steps(&self, settings: &Settings) -> Vec<Step> {
        let variants: Vec<_> = self.variants.iter().map(String::as_str).collect();
        // Nothing says that a user's command repeats. The host's timing reaches it through devices.
        let has_devices = !(settings.vm.disks.is_empty() && settings.vm.nets.is_empty());
        let count_noise = if has_devices { Noise::Host } else { Noise::Guest };
        let step = |boot| {
            let plain = Step::in_guest(boot, self.tasks.clone());
            let action = move |context: &mut Context<'_>| {
                let outcome = (plain.action)(context);
                let results = context.results.iter_mut();
                results.for_each(|it| it.noise = Some(it.noise().max(count_noise)));
                outcome
            };
            Step { action: Box::new(action), count_noise, ..plain }
        };
        Boot::each(&variants).map(step).collect()
    }
}

fn work(meter: &mut Meter, task: &[&str]) -> Result {
    let [name, setup, program, arguments @ ..] = task else { return Err(unknown_task(task)) };
    let mut log = File::from(memfd_create("stderr", MemfdFlags::CLOEXEC).doing("make a file")?);
    if !setup.is_empty() {
        run(Command::new("sh").args(["-ec", setup]), &mut log)
            .map_err(|error| Error::Measure(format!("{name}: setup: {error}")))?;
    }
    let mut command = Command::new(program);
    command.args(arguments);
    // The TSC also advances while the guest idles. CPU time is instructions alone.
    let is_counted = meter.mode == Mode::Count;
    meter.part(name, |clock| {
        let before = children_cpu_ns();
        let (outcome, time) = clock.span(|| run(&mut command, &mut log));
        outcome.map(|()| if is_counted { children_cpu_ns() - before } else { time })
    })?;
    Ok(())
}

fn run(command: &mut Command, log: &mut File) -> Result {
    let stderr = log.set_len(0).and_then(|()| log.rewind()).and_then(|()| log.try_clone());
    command.stdin(Stdio::null()).stderr(stderr.doing("reset a file")?);
    let status = command.status().doing(&format!("run {:?}", command.get_program()))?;
    if status.success() {
        return Ok(());
    }
    let mut said = Vec::new();
    log.rewind().and_then(|()| log.read_to_end(&mut said)).doing("read its stderr")?;
    // Whole lines, as they were written: only the host knows which parts of them are secret.
    let start = said.len().checked_sub(LAST_BYTES).map_or(0, |cut| {
        said[cut..].iter().position(|&byte| byte == b'\n').map_or(said.len(), |end| cut + end)
    });
    said.push(b'\n');
    io::stderr().write_all(&said[start..]).doing("pass its stderr on")?;
    Err(Error::Measure(format!("it ended with {status}")))
}

/// The CPU time of all descendants that have been waited for, to the microsecond.
fn children_cpu_ns() -> u64 {
    // SAFETY: zeros are a valid `rusage`, and the kernel writes only that.
    let usage = unsafe {
        let mut usage: libc::rusage = mem::zeroed();
        libc::getrusage(libc::RUSAGE_CHILDREN, &raw mut usage);
        usage
    };
    let ns = |time: libc::timeval| (time.tv_sec * 1_000_000 + time.tv_usec).cast_unsigned() * 1000;
    ns(usage.ru_utime) + ns(usage.ru_stime)
}
