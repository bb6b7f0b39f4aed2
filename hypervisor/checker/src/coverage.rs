// SPDX-License-Identifier: MIT OR Apache-2.0

//! Which instructions have run and how often, as lcov and as a profile by source line.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Write;
use std::sync::Arc;

use fclab_probe::{CodePath, Fastcall};
use fclab_util::text::printable;
use iced_x86::FlowControl;
use itertools::Itertools;
use serde::Serialize;

use crate::DebugData;
use crate::code;
use crate::debug::Line;

/// The counts of one fastcall, in whichever processes and slots.
#[derive(Default)]
struct Counts {
    elf: Option<Arc<[u8]>>,
    /// Where it is entered.
    entry: u64,
    calls: u64,
    /// By the offset of an instruction, and that of the next.
    runs: BTreeMap<(u64, Option<u64>), u64>,
}

/// The sum of some calls. It does not grow with their number.
#[derive(Default)]
pub struct Coverage {
    /// By `provider/name`.
    fastcalls: BTreeMap<String, Counts>,
    /// Calls of which only the first instructions are counted.
    pub cut_short: u64,
}

/// What one line has cost one fastcall. Its text may come from the guest.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct ProfileRow {
    /// As `provider/name`.
    pub fastcall: String,
    /// How often that was called.
    pub calls: u64,
    /// Generated code has none.
    pub file: Option<String>,
    /// From 1.
    pub line: Option<u32>,
    /// For code without a line: the instruction's offset from the function's first.
    pub offset_bytes: Option<u64>,
    /// In all calls together.
    pub instructions: u64,
    /// The line's text, if the file can be read.
    pub source: Option<String>,
}

/// What lcov has for one source file.
#[derive(Default)]
struct FileRecord {
    /// By name: the first line, and the calls.
    functions: BTreeMap<String, (u32, u64)>,
    lines: BTreeMap<u32, u64>,
    /// The line of each branch, and how often it was taken and not taken.
    branches: Vec<(u32, [u64; 2])>,
}

impl Coverage {
    /// Counts one call.
    pub fn add(&mut self, fastcall: &Fastcall, path: &CodePath) {
        let counts = self.fastcalls.entry(fastcall.full_name()).or_default();
        counts.elf.clone_from(&path.elf);
        counts.entry = fastcall.function.0.wrapping_sub(fastcall.text.0);
        counts.calls += 1;
        for (index, &offset) in path.offsets.iter().enumerate() {
            *counts.runs.entry((offset, path.offsets.get(index + 1).copied())).or_default() += 1;
        }
        self.cut_short += u64::from(!path.is_complete);
    }

    /// The fastcalls that were called and have no source lines.
    pub fn without_source(&self) -> impl Iterator<Item = &str> {
        self.fastcalls.iter().filter(|(_, it)| it.elf.is_none()).map(|(name, _)| name.as_str())
    }

    /// By fastcall, and then with the most instructions first.
    pub fn profile(&self) -> Vec<ProfileRow> {
        let mut rows = Vec::new();
        for (name, Counts { elf, entry, calls, runs }) in &self.fastcalls {
            let debug = elf.as_ref().and_then(|elf| DebugData::parse(elf));
            let place = |offset: u64| {
                let line = debug.as_ref().and_then(|debug| debug.lines(offset).into_iter().next());
                line.map(|line| Line { column: None, ..line }).ok_or(offset.wrapping_sub(*entry))
            };
            let sums = runs
                .iter()
                .map(|(&(offset, _), &count)| (place(offset), count))
                .into_grouping_map()
                .sum();
            let sums = sums
                .into_iter()
                .sorted_by_key(|(place, count)| (std::cmp::Reverse(*count), place.clone()));
            rows.extend(sums.map(|(place, instructions)| {
                ProfileRow {
                    fastcall: name.clone(),
                    calls: *calls,
                    source: place
                        .as_ref()
                        .ok()
                        .zip(debug.as_ref())
                        .and_then(|(line, debug)| debug.files.text(line)),
                    line: place.as_ref().ok().map(|line| line.number),
                    offset_bytes: place.as_ref().err().copied(),
                    file: place.ok().map(|line| line.file),
                    instructions,
                }
            }));
        }
        rows
    }

    /// A tracefile with every function of each blob from which one was called.
    pub fn lcov(&self) -> String {
        let mut files = BTreeMap::new();
        let by_blob = self.fastcalls.values().filter_map(|it| Some((it.elf.clone()?, &it.runs)));
        for (elf, runs) in by_blob.into_group_map().into_iter().sorted() {
            let runs = runs
                .into_iter()
                .flatten()
                .map(|(&key, &count)| (key, count))
                .into_grouping_map()
                .sum();
            DebugData::parse(&elf).iter().for_each(|debug| add_blob(&mut files, debug, &runs));
        }
        files.iter().map(|(path, record)| record.lcov(path)).collect()
    }
}

fn add_blob(
    files: &mut BTreeMap<String, FileRecord>,
    debug: &DebugData,
    runs: &HashMap<(u64, Option<u64>), u64>,
) {
    let totals =
        runs.iter().map(|(&(offset, _), &count)| (offset, count)).into_grouping_map().sum();
    let total = |offset| totals.get(&offset).copied().unwrap_or(0);
    // A line has run as often as its busiest instruction, in each place where it is inlined.
    let mut copies: HashMap<Vec<(String, u32)>, u64> = HashMap::new();
    for (&offset, decoded) in &code::decode(&debug.text, 0, debug.functions.iter().map(|it| it.0)) {
        let lines = debug.lines(offset).into_iter().map(|it| (it.file, it.number)).collect_vec();
        for depth in 0..lines.len() {
            let most = copies.entry(lines[depth..].to_vec()).or_default();
            *most = total(offset).max(*most);
        }
        if let Some((file, line)) = lines.first()
            && decoded.instruction.flow_control() == FlowControl::ConditionalBranch
        {
            let ways = [decoded.target(), Some(decoded.instruction.next_ip())];
            let counts = ways.map(|next| runs.get(&(offset, next)).copied().unwrap_or(0));
            files.entry(file.clone()).or_default().branches.push((*line, counts));
        }
    }
    // The compiler moves and shares instructions, but no line runs more often than its statements begin.
    let begun = debug.statements.iter().filter(|(_, line)| !line.is_kernels());
    let begun = begun.map(|(offset, line)| ((line.file.clone(), line.number), total(*offset)));
    for (line, counts) in begun.into_group_map() {
        let mut own = copies.iter_mut().filter(|(chain, _)| chain[0] == line).peekable();
        match own.peek() {
            Some(_) => own.for_each(|(_, most)| *most = counts.iter().sum::<u64>().min(*most)),
            None => _ = copies.insert(vec![line], counts.into_iter().max().unwrap_or(0)),
        }
    }
    for (chain, count) in copies {
        *files.entry(chain[0].0.clone()).or_default().lines.entry(chain[0].1).or_default() += count;
    }
    for (offset, name) in &debug.functions {
        if let Some(Line { file, number, .. }) = debug.lines(*offset).pop() {
            files
                .entry(file)
                .or_default()
                .functions
                .entry(name.clone())
                .or_insert((number, 0))
                .1 += total(*offset);
        }
    }
}

impl FileRecord {
    fn lcov(&self, path: &str) -> String {
        let mut text = format!("TN:\nSF:{}\n", printable(path));
        let mut line = |line: String| _ = writeln!(text, "{line}");
        self.functions
            .iter()
            .for_each(|(name, (first, _))| line(format!("FN:{first},{}", printable(name))));
        self.functions
            .iter()
            .for_each(|(name, (_, calls))| line(format!("FNDA:{calls},{}", printable(name))));
        line(format!("FNF:{}", self.functions.len()));
        line(format!("FNH:{}", self.functions.values().filter(|it| it.1 > 0).count()));
        for (number, branches) in &self.branches.iter().sorted_by_key(|it| it.0).chunk_by(|it| it.0)
        {
            for (block, (_, counts)) in branches.enumerate() {
                for (way, count) in counts.iter().enumerate() {
                    let count = if *counts == [0, 0] { "-".into() } else { count.to_string() };
                    line(format!("BRDA:{number},{block},{way},{count}"));
                }
            }
        }
        line(format!("BRF:{}", 2 * self.branches.len()));
        line(format!(
            "BRH:{}",
            self.branches.iter().flat_map(|it| it.1).filter(|&it| it > 0).count()
        ));
        self.lines.iter().for_each(|(number, count)| line(format!("DA:{number},{count}")));
        line(format!("LF:{}", self.lines.len()));
        line(format!("LH:{}", self.lines.values().filter(|&&count| count > 0).count()));
        text + "end_of_record\n"
    }
}
