// SPDX-License-Identifier: MIT OR Apache-2.0

//! The result of `audit` as text.

use fclab_probe::{Audit, Findings, Verdict, Violation};

use super::{Lines, absence, count, tables};

/// Of the possible pointers. A process can make any number of them.
const NOTES_MAX: usize = 10;

pub fn render(audit: &Audit) -> String {
    let mut lines = Lines::default();
    lines.kernel(&audit.kernel);
    lines.add("");
    let titles = ["rule", "checked", "violations"].map(Into::into);
    let rows =
        audit.rules.iter().map(|Findings { rule, checked, unit, violation_count, .. }| {
            [rule.name().into(), format!("{checked} {unit}"), violation_count.to_string()]
        });
    lines.table("", std::iter::once(titles).chain(rows));
    lines.add("");

    for findings in &audit.rules {
        for Violation { rule, pid, comm, address, tables: halves, detail } in &findings.violations {
            let (rule, halves) = (rule.name(), tables(halves));
            lines.add(format!("{rule}: process {pid} ({comm}), {address} ({halves}): {detail}"));
        }
        let omitted = findings.violation_count - findings.violations.len() as u64;
        if omitted > 0 {
            lines.add(format!("{}: and {omitted} more", findings.rule.name()));
        }
    }
    for Violation { pid, comm, address, detail, .. } in
        audit.possible_pointers.iter().take(NOTES_MAX)
    {
        lines.add(format!(
            "note: process {pid} ({comm}), {address}: {detail}, which may be a process's own data"
        ));
    }
    if audit.possible_pointers.len() > NOTES_MAX {
        lines.add("note: --json lists more such words");
    }
    for pid in &audit.changing {
        lines.add(format!("process {pid} was changing its fastcalls, so its layout is unchecked"));
    }

    let processes = count(audit.process_count as u64, "process", "processes");
    let fastcalls = count(audit.fastcall_count as u64, "fastcall", "fastcalls");
    let violations: u64 = audit.rules.iter().map(|findings| findings.violation_count).sum();
    let violations = count(violations, "violation", "violations");
    lines.add(match audit.verdict {
        Verdict::Passed => format!("passed: {processes} with {fastcalls}"),
        Verdict::Violated => format!("FAILED: {violations} in {processes} with {fastcalls}"),
        Verdict::Incomplete => "FAILED: no violation was seen, but not all could be read".into(),
        Verdict::NothingToCheck => format!("FAILED: nothing to check: {}", absence(&audit.kernel)),
    });
    lines.finish(&audit.damage)
}
