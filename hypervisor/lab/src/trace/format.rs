// SPDX-License-Identifier: MIT OR Apache-2.0

//! The three formats of a trace. Each is written as the calls come, so memory does not grow.

use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use fclab_probe::{Call, CallEnd, CallKind, Instruction};
use fclab_util::json::SCHEMA;
use fclab_util::text::printable;
use itertools::Itertools;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde_json::{Map, Value, json};

use super::Sink;

/// How calls are written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// A line for each call.
    Text,
    /// A JSON object for each call, one to a line.
    Jsonl,
    /// The JSON trace format that the Perfetto UI opens.
    Perfetto,
}

/// A [`Sink`] that writes calls to a file or a pipe.
pub struct Recorder {
    format: Format,
    sink: Box<dyn Write + Send>,
    /// What `sink` writes to.
    descriptor: OwnedFd,
    is_empty: bool,
}

impl Recorder {
    /// Writes to `sink`, which leads to the file or pipe `descriptor`.
    pub fn new(
        format: Format,
        sink: impl Write + Send + 'static,
        descriptor: impl AsFd,
    ) -> io::Result<Self> {
        let descriptor = descriptor.as_fd().try_clone_to_owned()?;
        Ok(Self { format, sink: Box::new(sink), descriptor, is_empty: true })
    }

    /// How it writes calls.
    pub fn format(&self) -> Format {
        self.format
    }

    /// Adds a line that is no call, such as one of a summary.
    pub fn write_line(&mut self, line: &str) -> io::Result<()> {
        writeln!(self.sink, "{line}")
    }

    /// Opens the Perfetto document, and says whether that was still to do.
    fn begin_events(&mut self) -> io::Result<bool> {
        let was_empty = std::mem::take(&mut self.is_empty);
        if was_empty {
            writeln!(self.sink, r#"{{"schema":{SCHEMA},"kind":"trace","traceEvents":["#)?;
        }
        Ok(was_empty)
    }
}

impl Sink for Recorder {
    /// Also fails if the reader of a pipe has left. The next write may be a long time away.
    fn idle(&mut self) -> io::Result<()> {
        let mut watched = [PollFd::new(&self.descriptor, PollFlags::empty())];
        match poll(&mut watched, Some(&Timespec::default())) {
            Ok(1) => Err(io::ErrorKind::BrokenPipe.into()),
            _ => self.sink.flush(),
        }
    }

    fn push(&mut self, call: Call) -> io::Result<()> {
        let call = &call;
        match self.format {
            Format::Text => text(call).iter().try_for_each(|line| writeln!(self.sink, "{line}")),
            Format::Jsonl => writeln!(self.sink, "{}", record(call)),
            Format::Perfetto => events(call).iter().try_for_each(|event| {
                let separator = if self.begin_events()? { " " } else { "," };
                writeln!(self.sink, "{separator}{event}")
            }),
        }
    }

    fn finish(&mut self) -> io::Result<()> {
        if self.format == Format::Perfetto {
            self.begin_events()?;
            writeln!(self.sink, "]}}")?;
        }
        self.sink.flush()
    }
}

fn title(call: &Call) -> String {
    match (&call.fastcall, &call.name) {
        (Some(fastcall), _) => format!("{}/{}", fastcall.provider, fastcall.name),
        (None, Some(name)) => name.clone(),
        (None, None) => "empty-slot".into(),
    }
}

/// Small numbers in decimal, and the rest in hexadecimal.
fn number(value: u64) -> String {
    match value.cast_signed() {
        small @ -4095..=99_999 => small.to_string(),
        _ => hex(value),
    }
}

fn hex(value: u64) -> String {
    format!("{value:#x}")
}

/// The lines of one call, safe to print.
pub fn text(call: &Call) -> Vec<String> {
    let args = call.args.iter().copied().map(number).join(", ");
    let end = match call.end {
        CallEnd::Returned(result) => format!("= {}", number(result)),
        CallEnd::Killed(vector) => format!("killed by exception {vector}"),
        CallEnd::Unknown => "= ?".into(),
    };
    let kind = if call.kind == CallKind::Fastcall { "fastcall" } else { "syscall" };
    let (comm, pid, cpu) = (&call.task.comm, call.task.pid, call.cpu);
    let (index, title) = (number(call.index), title(call));
    let mut lines = vec![format!("{comm}[{pid}] cpu{cpu} {kind} {index} {title}({args}) {end}")];
    lines.extend((1..).zip(&call.steps).map(|(count, step): (u32, _)| {
        let label =
            step.location.as_ref().map_or_else(|| step.address.to_string(), |it| it.label());
        let source =
            step.location.as_ref().and_then(|it| it.source.as_ref()).map(ToString::to_string);
        let changed = step.changed.iter().map(|(name, value)| format!(" {name}={value:#x}"));
        let (source, changed) = (source.unwrap_or_default(), changed.collect::<String>());
        format!("{count:>6} {label:<28} {source:<18} {:<36}{changed}", step.text).trim_end().into()
    }));
    if !call.steps.is_empty() && !call.steps_complete {
        lines.push("       (the rest was not followed)".into());
    }
    lines.iter().map(printable).collect()
}

fn microseconds(time: Duration) -> f64 {
    (time.as_secs_f64() * 1e6).round()
}

/// One call as a line of JSONL has it.
pub fn record(call: &Call) -> Value {
    let mut record = json!({
        "schema": SCHEMA,
        "kind": call.kind,
        "pid": call.task.pid,
        "tid": call.task.tid,
        "comm": call.task.comm,
        "cpu": call.cpu,
        "index": call.index,
        "name": call.name,
        "provider": call.fastcall.as_ref().map(|fastcall| &fastcall.provider),
        "args": call.args.iter().copied().map(hex).collect::<Vec<_>>(),
        "result": call.result().map(hex),
        "exception": if let CallEnd::Killed(vector) = call.end { Some(vector) } else { None },
        "host_time_us": microseconds(call.start),
    });
    if !call.steps.is_empty() {
        record["steps"] = call.steps.iter().map(step).collect();
        record["steps_complete"] = call.steps_complete.into();
    }
    record
}

fn step(step: &Instruction) -> Value {
    let source = step.location.as_ref().and_then(|location| location.source.as_ref());
    let changed = step.changed.iter().map(|&(name, value)| (name.to_string(), hex(value).into()));
    json!({
        "rip": step.address,
        "symbol": step.location.as_ref().map(|location| location.label()),
        "file": source.map(|source| &source.file),
        "line": source.map(|source| source.line),
        "instruction": step.text,
        "changed": changed.collect::<Map<_, _>>(),
    })
}

/// A slice for the call on its thread's track, and one inside it for each step.
fn events(call: &Call) -> Vec<Value> {
    let (pid, tid) = (call.task.pid, call.task.tid);
    let slice = |name: &str, start: f64, length: f64, args: Value| json!({ "ph": "X", "cat": call.kind, "name": name, "pid": pid, "tid": tid, "ts": start, "dur": length, "args": args });
    let (start, length) = (microseconds(call.start), microseconds(call.duration));
    let mut summary = record(call);
    summary.as_object_mut().map(|keys| keys.remove("steps"));
    let mut events = vec![
        json!({ "ph": "M", "name": "thread_name", "pid": pid, "tid": tid, "args": { "name": call.task.comm } }),
        slice(&title(call), start, length, summary),
    ];
    let share = (length / f64::from(u32::try_from(call.steps.len()).unwrap_or(u32::MAX))).floor();
    for (at, it) in (0u32..).zip(&call.steps) {
        events.push(slice(&it.text, start + f64::from(at) * share, share, step(it)));
    }
    events
}
