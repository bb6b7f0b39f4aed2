// SPDX-License-Identifier: MIT OR Apache-2.0

//! Checks of mapping protection, made from outside the guest.

mod entries;
mod frames;
mod mappings;
mod pointers;

use std::collections::HashSet;

use serde::Serialize;
use strum::{IntoStaticStr, VariantArray};

use crate::fastcall::{Process, Snapshot};
use crate::{Damage, Error, Kernel, KernelInfo, Pgd, Result, Task, VirtAddr};

/// Of each rule. More are only counted.
const VIOLATION_LIMIT: usize = 1000;

/// Something that must hold in every fastcall space.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, IntoStaticStr, VariantArray)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
#[allow(missing_docs, reason = "the manual has the table of rules")]
pub enum Rule {
    NotUserAccessible,
    NotGlobal,
    NotWritableAndExecutable,
    TableAndTextReadOnly,
    NoUserAlias,
    GuardPagesAbsent,
    RegionsPresent,
    EntriesInOwnText,
    NoSharedFrames,
    NoKernelPointers,
}

impl Rule {
    /// Its name in reports.
    pub fn name(self) -> &'static str {
        self.into()
    }

    /// The unit of [`Findings::checked`].
    pub fn unit(self) -> &'static str {
        match self {
            Self::NoUserAlias | Self::NoSharedFrames => "frames",
            Self::RegionsPresent => "regions",
            Self::EntriesInOwnText => "entries",
            Self::NoKernelPointers => "words",
            _ => "pages",
        }
    }
}

/// A place where a rule does not hold.
#[derive(Clone, Debug, Serialize)]
pub struct Violation {
    /// The rule.
    pub rule: Rule,
    /// The process whose fastcall space it is.
    pub pid: u32,
    /// That process's name.
    pub comm: String,
    /// The address in fastcall space.
    pub address: VirtAddr,
    /// The page tables in which it shows.
    pub tables: Vec<Pgd>,
    /// What is wrong there.
    pub detail: String,
}

impl Violation {
    fn new(rule: Rule, task: &Task, address: VirtAddr, tables: &[Pgd], detail: String) -> Self {
        let (pid, comm) = (task.pid, task.comm.clone());
        Self { rule, pid, comm, address, tables: tables.to_vec(), detail }
    }
}

/// The results for one rule.
#[derive(Clone, Debug, Serialize)]
pub struct Findings {
    /// The rule.
    #[serde(rename = "name")]
    pub rule: Rule,
    /// How many things it was checked on. What both page tables have counts twice.
    pub checked: u64,
    /// The unit of `checked`.
    pub unit: &'static str,
    /// How many violations there are.
    pub violation_count: u64,
    /// The first thousand.
    pub violations: Vec<Violation>,
}

/// The result of an audit. Only `Passed` is a success.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    /// Every rule holds.
    Passed,
    /// A rule is broken.
    Violated,
    /// None was seen broken, but not all could be read.
    Incomplete,
    /// No process has a fastcall space.
    NothingToCheck,
}

/// The result of [`audit`].
#[derive(Clone, Debug, Serialize)]
pub struct Audit {
    /// How the kernel was built and booted.
    pub kernel: KernelInfo,
    /// The overall result.
    pub verdict: Verdict,
    /// The address spaces that were checked, with or without fastcalls.
    pub process_count: usize,
    /// The fastcalls in them.
    pub fastcall_count: usize,
    /// Processes in the middle of a registration or removal. What the kernel has not recorded yet,
    /// or not yet forgotten, is not held against them.
    pub changing: Vec<u32>,
    /// One for each rule.
    pub rules: Vec<Findings>,
    /// Words that point into the kernel, but that a process could have put there itself. They do not
    /// count towards the verdict. These are the first thousand.
    pub possible_pointers: Vec<Violation>,
    /// Whether there is any `damage`.
    pub partial: bool,
    /// What could not be read.
    pub damage: Damage,
}

impl Audit {
    /// The violations of all rules. An audit that found none but could not read all is an error.
    pub fn into_violations(self) -> Result<Vec<Violation>> {
        if self.verdict == Verdict::Incomplete {
            return Err(Error::Damaged(self.damage.lines().join("; ")));
        }
        Ok(self.rules.into_iter().flat_map(|findings| findings.violations).collect())
    }
}

/// Collects the findings about the processes that were asked for.
struct Collector {
    pid: Option<u32>,
    rules: Vec<Findings>,
    possible_pointers: Vec<Violation>,
    damage: Damage,
}

impl Collector {
    fn covers(&self, process: &Process) -> bool {
        self.pid.is_none_or(|pid| pid == process.task.pid)
    }

    fn findings(&mut self, rule: Rule, process: &Process) -> Option<&mut Findings> {
        let covered = self.covers(process);
        self.rules.iter_mut().find(|findings| covered && findings.rule == rule)
    }

    /// Counts `things` once for each of `tables`.
    fn checked(&mut self, rule: Rule, process: &Process, things: u64, tables: &[Pgd]) {
        if let Some(findings) = self.findings(rule, process) {
            let things = things.saturating_mul(tables.len() as u64);
            findings.checked = findings.checked.saturating_add(things);
        }
    }

    fn violated(
        &mut self,
        rule: Rule,
        process: &Process,
        address: VirtAddr,
        tables: &[Pgd],
        detail: impl ToString,
    ) {
        let Some(findings) = self.findings(rule, process) else { return };
        findings.violation_count = findings.violation_count.saturating_add(1);
        if findings.violations.len() < VIOLATION_LIMIT {
            let found = Violation::new(rule, &process.task, address, tables, detail.to_string());
            findings.violations.push(found);
        }
    }

    fn suspected(&mut self, process: &Process, address: VirtAddr, tables: &[Pgd], detail: String) {
        if self.possible_pointers.len() < VIOLATION_LIMIT {
            let (rule, task) = (Rule::NoKernelPointers, &process.task);
            self.possible_pointers.push(Violation::new(rule, task, address, tables, detail));
        }
    }
}

/// Checks process `pid`, or all, in a guest that stands still. `damage` is what is known to be
/// wrong with the target.
pub fn audit(kernel: &Kernel, pid: Option<u32>, damage: Damage) -> Result<Audit> {
    let look = kernel.audited.look_at(kernel.target());
    let kernel = &kernel.through(&look);
    // The other processes are needed in any case: they may have the frames of this one.
    let mut snapshot = Snapshot::new(kernel, None, damage)?;
    snapshot.require(pid)?;
    let none = |&rule: &Rule| Findings {
        rule,
        checked: 0,
        unit: rule.unit(),
        violation_count: 0,
        violations: Vec::new(),
    };
    let (possible_pointers, damage) = Default::default();
    let rules = Rule::VARIANTS.iter().map(none).collect();
    let mut results = Collector { pid, rules, possible_pointers, damage };

    // Processes that share their whole address space, as after vfork, are one.
    let mut seen = HashSet::new();
    snapshot.processes.sort_by_key(|process| !results.covers(process));
    snapshot.processes.retain(|process| seen.insert(process.mm));
    if !snapshot.processes.iter().any(|process| process.own_space && results.covers(process)) {
        snapshot.processes.clear();
    }
    snapshot.map()?;
    results.damage = std::mem::take(&mut snapshot.damage);

    let covered: Vec<&Process> =
        snapshot.processes.iter().filter(|it| results.covers(it)).collect();
    if let Some(area) = snapshot.area.as_ref().filter(|_| !covered.is_empty()) {
        let mut pointers = pointers::Scanner::new(kernel, area);
        for process in &covered {
            mappings::check(process, area, &mut results);
            entries::check(&snapshot, process, &mut results)?;
            pointers.check(process, &mut results)?;
        }
        frames::check(&snapshot, area, &mut results)?;
    } else if !covered.is_empty() {
        results.damage.add("no process has a table, so the place of fastcall space is unknown");
    }

    let Collector { rules, possible_pointers, damage, .. } = results;
    let verdict = if rules.iter().any(|findings| findings.violation_count > 0) {
        Verdict::Violated
    } else if !damage.is_empty() {
        Verdict::Incomplete
    } else if covered.is_empty() {
        Verdict::NothingToCheck
    } else {
        Verdict::Passed
    };
    Ok(Audit {
        kernel: snapshot.kernel_info(),
        verdict,
        process_count: covered.len(),
        fastcall_count: covered.iter().map(|process| process.space.fastcalls.len()).sum(),
        changing: covered.iter().filter(|it| it.changing).map(|it| it.task.pid).collect(),
        rules,
        possible_pointers,
        partial: !damage.is_empty(),
        damage,
    })
}
