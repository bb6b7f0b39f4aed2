// SPDX-License-Identifier: MIT OR Apache-2.0

//! `trace --coverage` and `trace --profile`.

use std::io;

use fclab_checker::{Coverage, ProfileRow};
use fclab_lab::trace::Sink;
use fclab_lab::trace::format::{Format, Recorder};
use fclab_probe::{Call, STEPS_MAX};
use fclab_util::json::{SCHEMA, ascii};
use fclab_util::output::Output;
use fclab_util::text::printable;
use serde_json::json;

use crate::log::notice;

/// Counts the instructions of the calls on their way to a recorder.
pub struct Counter<'a> {
    recorder: Recorder,
    is_profile: bool,
    lcov: Option<&'a Output>,
    coverage: Coverage,
}

impl<'a> Counter<'a> {
    pub fn new(recorder: Recorder, is_profile: bool, lcov: Option<&'a Output>) -> Self {
        Self { recorder, is_profile, lcov, coverage: Coverage::default() }
    }
}

impl Sink for Counter<'_> {
    fn push(&mut self, call: Call) -> io::Result<()> {
        call.fastcall
            .iter()
            .zip(&call.path)
            .for_each(|(fastcall, path)| self.coverage.add(fastcall, path));
        if self.is_profile { Ok(()) } else { self.recorder.push(call) }
    }

    fn idle(&mut self) -> io::Result<()> {
        self.recorder.idle()
    }

    fn finish(&mut self) -> io::Result<()> {
        if self.is_profile {
            let rows = self.coverage.profile();
            let lines = match self.recorder.format() {
                Format::Text => table(&rows),
                _ => rows.iter().map(record).collect(),
            };
            lines.iter().try_for_each(|line| self.recorder.write_line(line))?;
        }
        if let cut @ 1.. = self.coverage.cut_short {
            notice(format_args!(
                "only the first {STEPS_MAX} instructions are counted of {cut} of the calls"
            ));
        }
        if let Some(file) = self.lcov {
            for name in self.coverage.without_source() {
                notice(format_args!(
                    "{} has no source lines, so the coverage leaves it out",
                    printable(name)
                ));
            }
            file.write(self.coverage.lcov()).map_err(io::Error::other)?;
        }
        self.recorder.finish()
    }
}

fn record(row: &ProfileRow) -> String {
    let mut record = json!(row);
    (record["schema"], record["kind"]) = (SCHEMA.into(), "profile".into());
    ascii(&record.to_string())
}

fn table(rows: &[ProfileRow]) -> Vec<String> {
    #[allow(clippy::cast_precision_loss, reason = "it is shown with one decimal")]
    let ratio = |part: u64, whole: u64| part as f64 / whole.max(1) as f64;
    let place = |row: &ProfileRow| match (&row.file, row.line, row.offset_bytes) {
        (Some(file), Some(line), _) => {
            format!("{}:{line}", file.rsplit('/').next().unwrap_or_default())
        }
        (.., offset) => format!("{:+}", offset.unwrap_or(0).cast_signed()),
    };
    let mut lines = Vec::new();
    for rows in rows.chunk_by(|first, second| first.fastcall == second.fastcall) {
        let (total, ProfileRow { fastcall, calls, .. }) =
            (rows.iter().map(|it| it.instructions).sum(), &rows[0]);
        let width = rows.iter().map(|row| place(row).len()).max().unwrap_or(0);
        lines.push(format!("{fastcall}: {total} instructions in {calls} calls, {:.1} in each, without the dispatcher's", ratio(total, *calls)));
        lines.push(format!("{:>12} {:>9} {:>6}  line", "instructions", "per call", "share"));
        lines.extend(rows.iter().map(|row| {
            let (count, source) = (row.instructions, row.source.as_deref().unwrap_or_default());
            let line = format!(
                "{count:>12} {:>9.1} {:>5.1}%  {:width$}  {source}",
                ratio(count, *calls),
                100.0 * ratio(count, total),
                place(row)
            );
            line.trim_end().into()
        }));
    }
    if lines.is_empty() {
        lines.push("no fastcall was called".into());
    }
    lines.iter().map(printable).collect()
}
