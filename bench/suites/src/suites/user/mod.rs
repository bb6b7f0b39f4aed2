// SPDX-License-Identifier: MIT OR Apache-2.0

//! A user's own suite: guest commands, from a file or the command line.

mod file;

use std::ffi::OsString;

use fclab_protocol::bench::{Iterations, Task};
use fclab_results::{DEFAULT_VARIANT, Noise, PER_ITERATION, Secrets};

pub use self::file::check_name;
use super::{Boot, Context, Error, Part, Result, Settings, Step};

pub const PART: Part = Part { path: "(user)", ..Part::DEFAULT };

/// The suite of a command that is given on the command line.
const COMMAND_SUITE: &str = "command";
/// Where a command has this, it gets the number of iterations to make.
const PLACEHOLDER: &str = "{iterations}";
const ITERATIONS_MAX: u64 = 1_000_000_000;

#[derive(Debug, PartialEq)]
pub struct UserSuite {
    pub name: String,
    variants: Vec<String>,
    tasks: Vec<Task>,
}

impl UserSuite {
    pub fn of_command(
        label: Option<&str>,
        command: &[OsString],
        iterations: Option<u64>,
        secrets: &Secrets,
    ) -> Result<Self> {
        let not_text = |_| Error::Usage("the command is not UTF-8; put it in a script".into());
        let argv = command.iter().map(|word| word.clone().into_string().map_err(not_text));
        let argv: Vec<_> = argv.collect::<Result<_>>()?;
        let line = || secrets.quote(&argv).chars().take(file::NAME_MAX).collect();
        let name = label.map_or_else(line, |it| secrets.conceal(it));
        check_name(&name).map_err(Error::Usage)?;
        let tasks = vec![task(name, String::new(), argv, iterations).map_err(Error::Usage)?];
        Ok(Self { name: COMMAND_SUITE.into(), variants: vec![DEFAULT_VARIANT.into()], tasks })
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
                let results = context.measured.results.iter_mut();
                results.for_each(|it| it.noise = Some(it.noise().max(count_noise)));
                outcome
            };
            Step { action: Box::new(action), count_noise, ..plain }
        };
        Boot::each(&variants).map(step).collect()
    }
}

/// Without a number of iterations, the placeholder is a word like any other.
fn task(
    name: String,
    setup: String,
    argv: Vec<String>,
    iterations: Option<u64>,
) -> Result<Task, String> {
    let Some(count) = iterations else {
        return Ok(Task::Command { name, setup, argv, iterations: None });
    };
    if !(1..=ITERATIONS_MAX).contains(&count) {
        return Err(format!("the iterations of {name:?} must be from 1 to {ITERATIONS_MAX}"));
    }
    let [argv, doubled] = [count, 2 * count].map(|count| -> Vec<_> {
        argv.iter().map(|word| word.replace(PLACEHOLDER, &count.to_string())).collect()
    });
    let doubled = Some(doubled).filter(|it| *it != argv);
    let iterations = Some(Iterations { name: format!("{name}{PER_ITERATION}"), count, doubled });
    Ok(Task::Command { name, setup, argv, iterations })
}
