// SPDX-License-Identifier: MIT OR Apache-2.0

//! The user's choice among the benchmarks.

use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::rc::Rc;

use fclab_results::Secrets;

use crate::error::{Error, Result};
use crate::part::{Part, Planned};
use crate::settings::{STOCK, Settings};
use crate::step::Step;
use crate::suites::PARTS;
use crate::suites::function::{self, FunctionCall, FunctionSuite};
use crate::suites::user::{self, UserSuite};
use crate::unapplied;

/// The bundled suites that can measure an arm64 guest.
const ON_ARM64: [&str; 3] = ["calls", "control", "syscall-cost"];

/// The name of each part, what it measures, and whether `--quick` leaves it out.
pub fn list() -> impl Iterator<Item = (&'static str, &'static str, bool)> {
    PARTS.iter().map(|part| (part.path, part.about, part.is_slow))
}

/// The benchmarks to run.
#[derive(Default)]
pub struct Selection {
    names: Vec<String>,
    users: Vec<UserSuite>,
    function: Option<Rc<FunctionSuite>>,
}

impl Selection {
    /// The suite `function`, which measures this call in every way. It verifies and builds the function.
    pub fn of_function(call: &FunctionCall) -> Result<Self> {
        Ok(Self { function: Some(FunctionSuite::new(call)?), ..Self::default() })
    }

    /// Adds a suite or a part by its name, or a user's suite by the path of its file.
    pub fn add(&mut self, name: &OsStr) -> Result {
        let text = name.to_string_lossy();
        if PARTS.iter().any(|part| part.path == text || part.suite() == text) {
            self.names.push(text.into());
            Ok(())
        } else if text.to_lowercase().ends_with(".toml") || Path::new(name).is_file() {
            self.add_user(UserSuite::read(Path::new(name))?)
        } else {
            Err(Error::UnknownSuite(text.into()))
        }
    }

    /// Adds the suite `command`, which measures one guest command under the name `label`.
    pub fn add_command(
        &mut self,
        label: Option<&str>,
        argv: &[OsString],
        iterations: Option<u64>,
        secrets: &Secrets,
    ) -> Result {
        self.add_user(UserSuite::of_command(label, argv, iterations, secrets)?)
    }

    fn add_user(&mut self, suite: UserSuite) -> Result {
        let name = &suite.name;
        let mut parts =
            PARTS.iter().copied().chain(self.function.as_ref().map(|_| &function::PART));
        if parts.any(|it| it.suite() == name) || self.users.iter().any(|it| it.name == *name) {
            return Err(Error::Usage(format!("two suites are called {name:?}; rename yours")));
        }
        self.users.push(suite);
        Ok(())
    }

    /// The chosen steps that `keep` accepts, by suite. `default` says what an empty choice means.
    pub(crate) fn plan(
        &self,
        settings: &Settings,
        default: impl Fn(&Part) -> bool,
        keep: impl Fn(&Step) -> bool,
    ) -> Result<Vec<Planned>> {
        let is_named = |name: &str| self.names.iter().any(|it| it == name);
        let is_empty = self.names.is_empty() && self.users.is_empty() && self.function.is_none();
        let is_native = settings.vm.arch.is_native();
        let unported = self.names.iter().map(String::as_str).find(|it| !ON_ARM64.contains(it));
        if let Some(name) =
            unported.or(self.function.as_ref().map(|_| "function")).filter(|_| !is_native)
        {
            return Err(Error::Usage(format!(
                "the suite {name} works only with x86-64 guests; on arm64 choose calls, control, \
                 syscall-cost or a suite of your own"
            )));
        }
        let own =
            PARTS.iter().copied().filter(|part| is_native || ON_ARM64.contains(&part.path)).filter(
                |part| {
                    let is_implied = is_named(part.suite()) || (is_empty && default(part));
                    is_named(part.path) || (is_implied && !(part.is_slow && settings.quick))
                },
            );
        let own = own.map(|part| (part.suite(), part, (part.steps)(settings)));
        let users = self.users.iter().map(|it| (&*it.name, &user::PART, it.steps(settings)));
        let function = self.function.iter();
        let function =
            function.map(|it| (function::PART.suite(), &function::PART, it.steps(settings)));

        let mut suites: Vec<Planned> = Vec::new();
        for (name, part, mut steps) in own.chain(users).chain(function) {
            let names_stock =
                part.path == user::PART.path && steps.iter().any(|it| it.variant == STOCK);
            let omission = "the variant stock, which only `bench run --stock` measures";
            let omissions =
                Vec::from_iter((names_stock && !settings.stock).then(|| omission.into()));
            steps.retain(|step| {
                step.is_wanted(settings) && keep(step) && (is_native || !step.is_on_host)
            });
            let (name, parts) = (name.to_owned(), vec![(part, steps)]);
            match suites.iter_mut().find(|suite| suite.name == name) {
                _ if parts[0].1.is_empty() => {}
                Some(suite) => suite.parts.extend(parts),
                None => suites.push(Planned { name, parts, omissions }),
            }
        }
        let is_planned = |name: &&String| {
            let mut parts = suites.iter().flat_map(|suite| &suite.parts);
            parts.any(|(part, _)| part.path == *name || part.suite() == *name)
        };
        let idle = self.names.iter().find(|name| !is_planned(name)).map(String::as_str);
        if let Some(name) = idle.or(suites.is_empty().then_some("the run")) {
            return Err(Error::Usage(format!(
                "{name} has nothing to measure with these options: --icount leaves times out, \
                 --no-counts leaves counts out, --quick skips slow parts unless you name them, and \
                 `bench ab` skips whatever needs no guest"
            )));
        }
        unapplied::check(settings, &mut suites)?;
        Ok(suites)
    }
}
