// SPDX-License-Identifier: MIT OR Apache-2.0

//! `bench function`: one call of a user's function, in every way that the host allows.

mod answers;
mod subject;

use std::fs;
use std::path::PathBuf;
use std::rc::Rc;

use fclab_lab::{Engine, Plan, Vm};
use fclab_protocol::bench::{self, Container, Task, Way};
use fclab_results::{self as results, DEFAULT_VARIANT, engine};
use fclab_util::text::printable;

use self::answers::Reference;
pub use self::subject::FunctionCall;
use self::subject::Subject;
use super::{Boot, Context, Error, IoContext, Mode, Part, Result, Settings, Step};
use crate::cleanup::{TempDir, critical_section};
use crate::gcc::Builds;
use crate::{container, worker};

pub const PART: Part = Part {
    path: results::Function::SUITE,
    applies: |option| option != "--verified",
    ..Part::DEFAULT
};

const MODULE: [(&str, &str); 2] =
    [("Kbuild", include_str!("module/Kbuild")), ("device.c", include_str!("module/device.c"))];

const IN_GUEST: [Way; 2] = [Way::Fastcall, Way::Ioctl];
const VIRTINES: [Way; 2] = [Way::VirtinePooled, Way::VirtineCold];
const CONTAINERS: [Way; 2] = [Way::ContainerReused, Way::ContainerCold];

const UNDEFINED: &str = "check the function for C that has no defined result, such as a division \
    by 0 or a shift by the type's width, or choose other --args";

/// The ways that cannot be measured, each with the reason.
#[derive(Clone, Default)]
struct Obstacles(Vec<(Way, String)>);

impl Obstacles {
    fn add(&mut self, ways: impl IntoIterator<Item = Way>, reason: impl ToString) {
        self.0.extend(ways.into_iter().map(|way| (way, printable(reason.to_string()))));
    }

    fn of(&self, way: Way) -> Option<String> {
        self.0.iter().find(|it| it.0 == way).map(|it| it.1.clone())
    }
}

/// All ways that run gcc's build.
fn built_by_gcc() -> impl Iterator<Item = Way> {
    Way::ALL.into_iter().filter(|&way| way != Way::Fastcall)
}

/// A function that is verified and built.
pub struct FunctionSuite {
    subject: Subject,
    task: bench::Function,
    module: PathBuf,
    /// Those that hold everywhere.
    obstacles: Obstacles,
    reference: Reference,
    _folder: TempDir,
}

impl FunctionSuite {
    pub fn new(request: &FunctionCall) -> Result<Rc<Self>> {
        let (subject, folder) = (Subject::new(request)?, TempDir::new()?);
        let mut task = bench::Function {
            name: subject.catalog.functions[0].name.clone(),
            label: subject.label.clone(),
            arguments: subject.arguments,
            inputs: subject.source.inputs.clone(),
            outputs: subject.source.outputs.clone(),
            contents: folder.path.join("inputs"),
            ..Default::default()
        };
        fs::write(&task.contents, &subject.contents).doing("write the function's inputs")?;
        let module = folder.path.join("ioctl");
        fs::create_dir(&module).doing("make a folder")?;
        for (name, text) in MODULE {
            fs::write(module.join(name), text).doing("write a module")?;
        }

        let mut obstacles = Obstacles::default();
        let runtimes = container::runtimes();
        let builds = match &subject.device {
            Some(name) => Err(Error::Unavailable(format!(
                "`{name}` is a device's registers, which fclab maps only for the fastcall"
            ))),
            None => Builds::new(&subject.source, &folder.path),
        };
        match builds {
            Ok(builds) => {
                task.library = builds.library();
                let runtimes =
                    runtimes.map_err(|it| obstacles.add(CONTAINERS, it)).unwrap_or_default();
                task.container = Container { program: builds.program(), runtimes };
                builds.add_to_module(&module).unwrap_or_else(|it| obstacles.add([Way::Ioctl], it));
            }
            Err(Error::Unavailable(reason)) => obstacles.add(built_by_gcc(), reason),
            Err(error) => return Err(error),
        }
        let reference = Reference::default();
        Ok(Rc::new(Self { subject, task, module, obstacles, reference, _folder: folder }))
    }

    /// Emulated times say nothing, so a guest takes them only for those who ask.
    pub fn steps(self: &Rc<Self>, settings: &Settings) -> Vec<Step> {
        let is_asked_for = settings.vm.engine.is_some() || !settings.counts;
        let times_guest = settings.times && (is_asked_for || Engine::Kvm.check().is_ok());
        let in_guest = |label, mode| {
            let this = self.clone();
            Step { mode, ..Step::new(label, move |context| this.in_guest(context, mode)) }
        };
        let this = self.clone();
        let on_host =
            Step::new("times on the host", move |context| this.on_host(context, times_guest));
        let mut steps = vec![in_guest("counts", Mode::Count)];
        steps.extend(times_guest.then(|| in_guest("times in a guest", Mode::Time)));
        steps.push(Step { is_on_host: true, ..on_host });
        steps
    }

    fn on_host(&self, context: &mut Context<'_>, times_guest: bool) -> Result {
        let mut obstacles = self.obstacles.clone();
        let reason = "only a guest has it, and a guest's times are emulated here; name an --engine to take them";
        obstacles.add(IN_GUEST, reason);
        let ways = Way::ALL.into_iter().filter(|way| !(times_guest && IN_GUEST.contains(way)));
        self.measure(context, None, ways, obstacles)
    }

    fn in_guest(&self, context: &mut Context<'_>, mode: Mode) -> Result {
        let (mut options, mut obstacles) =
            (context.options(&Boot::new(mode, DEFAULT_VARIANT))?, self.obstacles.clone());
        if obstacles.of(Way::Ioctl).is_none() {
            options.modules.push(self.module.clone());
            let mut trial = options.clone();
            trial.artifacts = None;
            if let Err(error) = critical_section(|| Plan::new(&trial).map(drop)) {
                obstacles.add([Way::Ioctl], format!("its module does not build: {error}"));
                options.modules.pop();
            }
        }
        if options.providers {
            options.verified = Some(self.subject.catalog.clone());
        } else {
            obstacles.add([Way::Fastcall], "it needs the bundled providers");
        }
        // Only a guest of QEMU has a KVM. The host takes the virtines' times in any case.
        let has_kvm = options.engine == Some(Engine::Qemu);
        let ways = Way::ALL.into_iter().filter(|way| has_kvm || !VIRTINES.contains(way));
        self.measure(context, Some((&worker::boot(options)?, mode)), ways, obstacles)
    }

    /// Each way has a process of its own, and a failure costs only its own result.
    fn measure(
        &self,
        context: &mut Context<'_>,
        guest: Option<(&Vm, Mode)>,
        ways: impl Iterator<Item = Way>,
        mut obstacles: Obstacles,
    ) -> Result {
        let engine = guest.map_or(engine::HOST, |(vm, _)| vm.info().engine.name());
        let place = if guest.is_some() { engine } else { "the host" };
        let mut function = results::Function::default();
        (function.name, function.call) = (self.subject.label.clone(), self.subject.call.clone());
        function.reads_clock = self.subject.reads_clock;
        let (mut outcome, mut differences) = (Ok(()), Vec::new());
        for way in ways {
            let mut record = results::Way::default();
            (record.way, record.engine) = (way.name().into(), engine.into());
            record.left_out = obstacles.of(way);
            if record.left_out.is_none()
                && let Err(error) = self.call(context, guest, way, &mut record)
            {
                record.left_out = Some(format!("it failed: {error}"));
                let error = match error {
                    Error::Measure(cause) if way == Way::Native && cause.contains("ignal") => {
                        obstacles.add(built_by_gcc(), "the same code crashes natively");
                        Error::Measure(format!(
                            "gcc's build crashes or never returns ({cause}); {UNDEFINED}"
                        ))
                    }
                    Error::Measure(cause) => Error::Measure(format!("{}: {cause}", way.name())),
                    other => {
                        obstacles.add(Way::ALL, format!("the run of {} went wrong", way.name()));
                        other
                    }
                };
                outcome = outcome.and(Err(error));
            } else if let Some(reason) = &record.left_out {
                context.omissions.push(format!("{} on {place}: {reason}", way.name()));
            }
            differences.extend(record.difference.iter().map(|it| format!("{}: {it}", way.name())));
            function.ways.push(record);
        }
        if function.disagrees() {
            let problem = format!("the ways disagree ({}); {UNDEFINED}", differences.join("; "));
            outcome = outcome.and(Err(Error::Measure(problem)));
        }
        context.measured.function = Some(function);
        outcome
    }

    fn call(
        &self,
        context: &mut Context<'_>,
        guest: Option<(&Vm, Mode)>,
        way: Way,
        record: &mut results::Way,
    ) -> Result {
        let tasks = [Task::Function { function: self.task.clone().into(), way }];
        let earlier = context.omissions.len();
        let outcome = match guest {
            Some((vm, mode)) => context.work_in(vm, mode, &tasks),
            None => context.work_on_host(&tasks),
        };
        let (answers, last_result) = std::mem::take(&mut context.answers);
        (record.result, record.last_result) = (answers.first().map(|it| it.result), last_result);
        record.difference = self.reference.difference(way, &answers);
        record.left_out = context.omissions.drain(earlier..).next();
        outcome
    }
}
