// SPDX-License-Identifier: MIT OR Apache-2.0

//! Finds events in the lines of the kernel's log, which are the guest's and may be anything.

use std::collections::HashMap;
use std::mem;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use fclab_probe::ModuleFile;
use fclab_protocol::agent::LOG_OVERFLOW;
use fclab_util::text::printable;
use itertools::Itertools;

use super::{KERNEL_EVENTS_MAX, KernelEvent, KernelEventKind as Kind, SourcePlace};
use crate::cmdline::{Arguments, unknown_arguments};

/// As in Linux.
const LINE_MAX: usize = 1024;
const CUT_HERE: &str = "------------[ cut here ]";
/// What an oops prints before its header.
const OOPS_CAUSES: [&str; 5] = [
    "Unable to handle kernel ",
    "BUG: kernel NULL pointer",
    "BUG: unable to handle",
    "BUG: TASK stack guard",
    "kernel BUG at ",
];
const WARNINGS: [&str; 9] = [
    "WARNING: ",
    "BUG: ",
    "BUG ",
    "UBSAN: ",
    "INFO: task ",
    "rcu: INFO: ",
    "watchdog: BUG: ",
    "unchecked MSR access",
    LOG_OVERFLOW,
];

pub struct Classifier {
    arguments: Arguments,
    /// With the time of their last change. A file that was rebuilt since would give wrong lines.
    modules: Vec<(PathBuf, Option<SystemTime>)>,
    sources: HashMap<(String, String, u64), Option<SourcePlace>>,
    state: State,
}

#[derive(Default)]
enum State {
    #[default]
    Idle,
    /// The next line is the message of a `WARN`, if that has one.
    Cut,
    /// A line that belongs to the next report.
    Preface(String),
    /// An oops, up to the line with its place.
    Oops(Vec<String>),
}

impl Classifier {
    pub fn new(arguments: Arguments, modules: &[PathBuf]) -> Self {
        let mut this =
            Self { arguments, modules: Vec::new(), sources: HashMap::new(), state: State::Idle };
        this.set_modules(modules);
        this
    }

    pub fn set_modules(&mut self, modules: &[PathBuf]) {
        self.modules = modules.iter().map(|path| (path.clone(), modified(path))).collect();
        self.sources.clear();
    }

    /// The event that `line` completes.
    pub fn push(&mut self, line: &str) -> Option<KernelEvent> {
        let line = printable(&line.as_bytes()[..line.len().min(LINE_MAX)]);
        let starts = |starts: &[&str]| starts.iter().any(|start| line.starts_with(start));
        let event = |kind, lines| Some(KernelEvent { kind, lines, source: None });
        if line.starts_with("fastcall: killing ") {
            let source = self.source(&line);
            return Some(KernelEvent { kind: Kind::FastcallFault, lines: vec![line], source });
        }
        if line.contains("ut of memory") && line.contains(": Killed process ") {
            return event(Kind::OutOfMemory, vec![line]);
        }
        if let Some(words) = unknown_arguments(&line) {
            let words = words.filter(|word| self.arguments.sets(word)).join(" ");
            let line = format!("the kernel does not know the argument {words}");
            return event(Kind::UnknownArgument, vec![line]).filter(|_| !words.is_empty());
        }

        let state = mem::take(&mut self.state);
        let with_preface = |state, line| match state {
            State::Preface(preface) => vec![preface, line],
            _ => vec![line],
        };
        self.state = match state {
            State::Oops(mut lines) if starts(&["RIP: ", "pc : "]) => {
                lines.push(line);
                return event(Kind::Oops, lines);
            }
            oops @ State::Oops(_) => oops,
            _ if line.starts_with(CUT_HERE) => State::Cut,
            _ if starts(&OOPS_CAUSES) => State::Preface(line),
            _ if is_oops_header(&line) => State::Oops(with_preface(state, line)),
            _ if starts(&WARNINGS) => return event(Kind::Warning, with_preface(state, line)),
            State::Cut => State::Preface(line),
            state => state,
        };
        None
    }

    /// The reason to give up on a guest in which a module has ignored one of the user's parameters.
    pub fn ignored_parameter(&self, line: &str) -> Option<String> {
        let (module, name) = line.strip_suffix("' ignored")?.split_once(": unknown parameter '")?;
        self.arguments.sets(&format!("{module}.{name}")).then(|| {
            printable(format!(
                "the module {module} has no parameter {name}; correct --append, as `modinfo -p` \
                 lists them"
            ))
        })
    }

    fn source(&mut self, line: &str) -> Option<SourcePlace> {
        let (module, function, offset) = place_of_fault(line)?;
        let key = (module.into(), function.into(), offset);
        if !self.sources.contains_key(&key) && self.sources.len() < KERNEL_EVENTS_MAX {
            let unchanged = self.modules.iter().filter(|(path, then)| modified(path) == *then);
            let files = unchanged.filter_map(|(path, _)| ModuleFile::open(path).ok());
            let blobs = files.filter(|file| file.name == module).flat_map(|file| file.blobs);
            let blobs = blobs.filter(|blob| blob.symbols().any(|(name, _)| name == function));
            // A policy can give different users different functions of one name.
            let source = blobs.filter_map(|blob| blob.line(offset)).all_equal_value().ok();
            let place = source.map(|it| SourcePlace { file: printable(it.file), line: it.line });
            self.sources.insert(key.clone(), place);
        }
        self.sources.get(&key)?.clone()
    }
}

/// Such as `Oops: 0002 [#1] SMP`, or in older kernels `invalid opcode: 0000 [#1] SMP`.
fn is_oops_header(line: &str) -> bool {
    let code = line.split_once(" [#").and_then(|(before, _)| before.rsplit_once(": "));
    code.is_some_and(|(_, code)| {
        [4, 16].contains(&code.len()) && u64::from_str_radix(code, 16).is_ok()
    })
}

/// The module, the fastcall and the offset in its blob, from `fastcall: killing COMM[PID]:
/// PROVIDER/NAME (index N) raised vector V (NAME) at offset 0xOFFSET, … [MODULE]`. A process chooses
/// its COMM, so this reads from the end.
fn place_of_fault(line: &str) -> Option<(&str, &str, u64)> {
    let (line, module) = line.strip_suffix(']')?.rsplit_once(" [")?;
    let (line, rest) = line.rsplit_once(") at offset 0x")?;
    let offset = u64::from_str_radix(rest.split(',').next()?, 16).ok()?;
    let (line, vector) =
        line.rsplit_once(") raised vector ").or_else(|| line.rsplit_once(") raised class 0x"))?;
    let (_, function) = line.rsplit_once(" (index ")?.0.rsplit_once('/')?;
    // INT3 is reported after itself.
    Some((module, function, offset.saturating_sub(vector.starts_with("3 ").into())))
}

fn modified(path: &Path) -> Option<SystemTime> {
    path.metadata().and_then(|it| it.modified()).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn events(log: &str) -> Vec<(Kind, Vec<String>)> {
        let mut classifier = Classifier::new(Arguments::default(), &[]);
        let events = log.lines().filter_map(|line| classifier.push(line.trim()));
        events.map(|event| (event.kind, event.lines)).collect()
    }

    #[test]
    fn each_report_is_one_event() {
        let found = events(
            "------------[ cut here ]------------
            too many: 9
            WARNING: CPU: 0 PID: 7 at a.c:1 f+0x1/0x9 [p]
            RIP: 0010:f+0x1/0x9 [p]
            BUG: kernel NULL pointer dereference, address: 0
            #PF: supervisor write access in kernel mode
            Oops: Oops: 0002 [#1] SMP NOPTI
            Hardware name: none
            RIP: 0010:g+0x2/0x9
            RIP: 0033:0x1000
            RIP: 0010:g+0x2/0x9
            RETBleed: WARNING: Spectre v2 mitigation leaves CPU vulnerable
            Memory cgroup out of memory: Killed process 7 (a\x1b)",
        );
        let shape: Vec<_> = found.iter().map(|(kind, lines)| (*kind, lines.len())).collect();
        assert_eq!(shape, [(Kind::Warning, 2), (Kind::Oops, 3), (Kind::OutOfMemory, 1)]);
        assert_eq!(found[1].1[2], "RIP: 0010:g+0x2/0x9");
        assert!(found[2].1[0].ends_with(r"(a\u{1b})"));
    }

    #[test]
    fn a_process_cannot_name_itself_into_another_place() {
        let line = "fastcall: killing x/y (index 1)[9]: p/add (index 0) raised vector 3 (#BP) \
                    at offset 0x11, error code 0x0 [my_p]";
        assert_eq!(place_of_fault(line), Some(("my_p", "add", 0x10)));
    }
}
