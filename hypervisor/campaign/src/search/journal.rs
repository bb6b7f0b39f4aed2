// SPDX-License-Identifier: MIT OR Apache-2.0

//! Keeps the findings, the notes and the time of a search, and tells its observer.

use std::time::{Duration, Instant};

use fclab_checker::{Defect, Kind, Place};
use fclab_lab::Vm;
use itertools::Itertools;

use super::options::DEFAULT_TIME;
use super::recipe::Method;
use super::script::plain;
use super::{Finding, Recipe, SearchOptions, SearchReport};
use crate::replay::Replay;
use crate::witness::Stop;
use crate::{Error, Result};

const FINDINGS_MAX: usize = 200;
const NOTES_MAX: usize = 50;
const PLACES_MAX: usize = 12;

/// Follows a search as it runs. `()` is one that ignores it.
pub trait SearchObserver {
    /// The guest has started. An error ends the search.
    fn started(&mut self, _report: &SearchReport) -> Result {
        Ok(())
    }
    /// Some more is done. This is called often.
    fn progress(&mut self, _report: &SearchReport) {}
    /// There is one more finding, the report's last.
    fn found(&mut self, _report: &SearchReport) {}
    /// The command has written this to its stdout or stderr.
    fn output(&mut self, _bytes: &[u8]) {}
    /// A replay has paused the VM at its finding. It ends when the VM has been resumed or stopped.
    fn paused(&mut self, _report: &SearchReport, _vm: &Vm) {}
}

impl SearchObserver for () {}

pub struct Journal<'a> {
    pub report: &'a mut SearchReport,
    pub observer: &'a mut dyn SearchObserver,
    pub options: &'a SearchOptions,
    pub stop: Stop<'a>,
    replay: &'a Replay,
    first_call: Option<Instant>,
    /// The kind, the fastcall and the sites of each finding.
    known: Vec<(Kind, String, Vec<Site>)>,
    /// In a replay: the first finding of the right kind at another line, as after an edit.
    similar: Option<Finding>,
}

impl<'a> Journal<'a> {
    pub fn new(
        report: &'a mut SearchReport,
        observer: &'a mut dyn SearchObserver,
        stop: Stop<'a>,
        options: &'a SearchOptions,
        replay: &'a Replay,
    ) -> Self {
        Self {
            report,
            observer,
            options,
            stop,
            replay,
            first_call: None,
            known: Vec::new(),
            similar: None,
        }
    }

    pub fn count_call(&mut self, name: String) {
        self.first_call.get_or_insert_with(Instant::now);
        self.report.calls += 1;
        self.report.fastcalls.insert(name);
    }

    pub fn elapsed(&self) -> Duration {
        self.first_call.map(|it| it.elapsed()).unwrap_or_default()
    }

    /// Whether less than `percent` of the budget is used, and a replay has yet to succeed.
    pub fn has_time(&self, percent: u32) -> bool {
        let budget = self.options.time.unwrap_or(DEFAULT_TIME);
        !self.has_replayed() && self.elapsed() < budget / 100 * percent
    }

    pub fn has_replayed(&self) -> bool {
        self.options.replay.is_some() && !self.report.findings.is_empty()
    }

    /// Shows the progress, and fails if the caller wants the end.
    pub fn tick(&mut self) -> Result {
        self.report.time_ms = self.elapsed().as_millis();
        self.observer.progress(self.report);
        if (self.stop)() { Err(Error::Interrupted) } else { Ok(()) }
    }

    pub fn note(&mut self, note: impl Into<String>) {
        let (note, notes) = (note.into(), &mut self.report.notes);
        if !notes.contains(&note) && notes.len() < NOTES_MAX {
            notes.push(note);
        }
    }

    /// Whether a defect with these places would be a new finding.
    pub fn is_new(&self, fastcall: &str, kind: Kind, places: &[Place]) -> bool {
        let new = sites(places).next();
        let is_same = |(own_kind, name, sites): &(Kind, String, Vec<Site>)| match kind {
            _ if *own_kind != kind => false,
            // Each schedule shows a race at another of its lines.
            Kind::Race | Kind::Deadlock => sites.iter().any(|it| Some(it) == new.as_ref()),
            _ => name == fastcall && sites.first() == new.as_ref(),
        };
        self.options.replay.as_ref().is_none_or(|it| it.kind == kind && self.known.is_empty())
            && self.known.len() < FINDINGS_MAX
            && !self.known.iter().any(is_same)
    }

    /// Says whether it is what a replay was looking for.
    pub fn add(&mut self, fastcall: &str, defect: Defect, input: String, method: Method) -> bool {
        let Defect { kind, message, places, .. } = defect;
        if !self.is_new(fastcall, kind, &places) {
            return false;
        }
        let sites = sites(&places).collect_vec();
        let place =
            plain(sites.first().and_then(|site| site.last()).map_or("nowhere", String::as_str));
        let is_exact = self.options.replay.as_ref().map(|wanted| wanted.place == place);
        let recipe = Recipe { kind, place, method };
        let start = format!("{} --replay", recipe.tool().name());
        let finding = Finding {
            kind,
            fastcall: fastcall.into(),
            places: places.into_iter().unique_by(Place::to_string).take(PLACES_MAX).collect(),
            message,
            input,
            replay: self.replay.command(&start, recipe.to_string().trim_end(), self.report.engine),
            time_ms: self.elapsed().as_millis(),
        };
        if is_exact == Some(false) {
            self.similar.get_or_insert(finding);
        } else {
            self.known.push((kind, fastcall.into(), sites));
            self.publish(finding);
        }
        is_exact == Some(true)
    }

    fn publish(&mut self, finding: Finding) {
        self.report.findings.push(finding);
        self.observer.found(self.report);
        if self.report.findings.len() == FINDINGS_MAX {
            self.note(format!("only the first {FINDINGS_MAX} findings are kept"));
        }
    }

    pub fn finish(mut self) {
        self.report.time_ms = self.elapsed().as_millis();
        if let Some(finding) = self.similar.take().filter(|_| !self.has_replayed()) {
            self.note("the finding is at another line now; its own replay command can stop there");
            self.publish(finding);
        }
    }
}

/// A line with the lines that call it. One helper may have a different bug for each caller.
pub type Site = Vec<String>;

pub fn sites(places: &[Place]) -> impl Iterator<Item = Site> {
    Place::chains(places).map(|chain| chain.iter().map(Place::to_string).collect())
}
