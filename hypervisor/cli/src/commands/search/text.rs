// SPDX-License-Identifier: MIT OR Apache-2.0

//! What a search has done, for people.

use fclab_campaign::search::SearchReport;

fn count(number: u64, what: &str) -> String {
    format!("{number} {what}{}", if number == 1 { "" } else { "s" })
}

pub fn findings(report: &SearchReport) -> String {
    match report.findings.len() {
        0 => "no findings".into(),
        number => count(number as u64, "finding"),
    }
}

pub fn work(report: &SearchReport) -> String {
    let watched = format!(
        "watched {} of {}",
        count(report.calls, "call"),
        count(report.fastcalls.len() as u64, "fastcall")
    );
    match (&report.race, &report.fuzz) {
        (Some(race), _) if race.pairs + race.removals > 0 => format!(
            "{watched}, and ran {} of {} and {}",
            count(race.schedules + race.seeded_schedules, "schedule"),
            count(race.pairs, "pair"),
            count(race.removals, "removal"),
        ),
        (_, Some(fuzz)) if fuzz.inputs > 0 => format!(
            "{watched}, and ran {} at {} calls a second, which reached {} of {}",
            count(fuzz.inputs, "input"),
            fuzz.calls_per_second,
            fuzz.probes_reached,
            count(fuzz.probes as u64, "probe"),
        ),
        _ => watched,
    }
}

/// The findings themselves are shown as they come. It is not yet safe to print.
pub fn summary(report: &SearchReport, is_complete: bool, is_replay: bool) -> Vec<String> {
    let mut lines: Vec<_> = report.notes.iter().map(|note| format!("note: {note}")).collect();
    let time = format!(
        "{}.{} s{}",
        report.time_ms / 1000,
        report.time_ms / 100 % 10,
        if report.emulated { " (emulated)" } else { "" }
    );
    lines.push(match (is_replay, report.findings.is_empty()) {
        _ if !is_complete => format!("{} so far, after {time}: {}", findings(report), work(report)),
        (true, true) => "the finding has not come again".into(),
        (true, false) => "the finding has come again".into(),
        (false, _) => format!("{} in {time}: {}", findings(report), work(report)),
    });
    if !is_replay && !report.findings.is_empty() {
        lines.push(
            "To stop at a finding for gdb, add --then pause to the options of its replay.".into(),
        );
    }
    lines
}
