// SPDX-License-Identifier: MIT OR Apache-2.0

//! Reads LLVM IR as clang prints it, and takes out what LLVM 14's BPF back end compiles wrongly.
//!
//! For some operations the back end has no code, and marks that case as unreachable. A release build
//! of LLVM then runs whichever code comes next: it may crash, grow without end, or emit something else.

use std::collections::BTreeSet;

use crate::error::{Flaw, flaw};

/// The same program, without those operations.
pub fn repair(ir: &str) -> Result<String, Flaw> {
    let (mut lines, mut widths) = (Vec::new(), BTreeSet::new());
    for (number, line) in ir.lines().enumerate() {
        let calls = |name| callee(line).is_some_and(|it| it.starts_with(name));
        if calls("llvm.ctlz.") || calls("llvm.cttz.") {
            let unknown = || flaw!(Language, "it counts zeros in a way that eBPF cannot");
            let count = ZeroCount::parse(line).ok_or_else(unknown)?;
            widths.insert(count.bits);
            lines.extend(count.expand(number));
        } else if calls("llvm.memcpy.") && is_too_long(line) {
            lines.push(as_move(line));
        } else if calls("llvm.memcpy.") {
            lines.push(with_word_alignment(line));
        } else if line.starts_with("declare void @llvm.memcpy.") {
            let twin = as_move(line);
            let is_declared = twin.split_once('(').is_some_and(|it| ir.contains(it.0));
            lines.extend([line.into()].into_iter().chain((!is_declared).then_some(twin)));
        } else if let Some(hidden) = hide_byte_shift(line, number) {
            lines.push(hidden);
        } else {
            lines.push(line.into());
        }
    }
    for bits in widths {
        let name = format!("@llvm.ctpop.i{bits}(");
        if !ir.lines().any(|line| line.starts_with("declare ") && line.contains(&name)) {
            lines.push(format!("declare i{bits} {name}i{bits})"));
        }
    }
    Ok(lines.join("\n"))
}

/// All of a call from the function's name on. Only instructions are indented.
fn callee(line: &str) -> Option<&str> {
    let (before, rest) = line.strip_prefix("  ")?.split_once(" @")?;
    before.contains("call ").then_some(rest)
}

/// A call of `llvm.ctlz` or `llvm.cttz` (llvm-project#62252). They come from the builtins, and also
/// from loops and expressions that the optimiser recognises, so no macro could keep them out.
struct ZeroCount<'a> {
    result: &'a str,
    operand: &'a str,
    bits: u32,
    is_leading: bool,
    /// Otherwise the result for 0 is undefined.
    takes_zero: bool,
    /// The attachment that gives its line, if it has one.
    location: String,
}

impl<'a> ZeroCount<'a> {
    /// Reads `%5 = tail call i64 @llvm.cttz.i64(i64 %0, i1 true), !dbg !14, !range !15`.
    fn parse(line: &'a str) -> Option<Self> {
        let (name, rest) = callee(line)?.split_once('(')?;
        let (operand, rest) = rest.split_once(' ')?.1.rsplit_once(", i1 ")?;
        let location = rest.split(", ").find(|it| it.starts_with("!dbg "));
        Some(Self {
            result: line.split_once(" = ")?.0.trim(),
            operand: operand.trim_start_matches("noundef "),
            bits: name.rsplit_once(".i")?.1.parse().ok()?,
            is_leading: name.starts_with("llvm.ctlz"),
            takes_zero: rest.starts_with("false"),
            location: location.map(|it| format!(", {it}")).unwrap_or_default(),
        })
    }

    /// Turns the zeros into the only ones, and counts those, which the back end can. The last step
    /// changes no defined result. It shows the checks the range, so that a count can be an index.
    fn expand(&self, id: usize) -> Vec<String> {
        let &Self { result, operand, bits, .. } = self;
        let mut lines = Vec::new();
        let mut put = |operation: String| {
            let name = format!("%zeros.{id}.{}", lines.len());
            lines.push(format!("  {name} = {operation}{}", self.location));
            name
        };
        let ones = if self.is_leading {
            let mut smeared = operand.to_owned();
            for shift in (0..).map(|power| 1 << power).take_while(|&it| it < bits) {
                let shifted = put(format!("lshr i{bits} {smeared}, {shift}"));
                smeared = put(format!("or i{bits} {smeared}, {shifted}"));
            }
            put(format!("xor i{bits} {smeared}, -1"))
        } else {
            let inverse = put(format!("xor i{bits} {operand}, -1"));
            let less = put(format!("add i{bits} {operand}, -1"));
            put(format!("and i{bits} {inverse}, {less}"))
        };
        let count = put(format!("call i{bits} @llvm.ctpop.i{bits}(i{bits} {ones})"));
        let most = bits - u32::from(!self.takes_zero);
        let last = if (most + 1).is_power_of_two() {
            format!("and i{bits} {count}, {most}")
        } else {
            let is_less = put(format!("icmp ult i{bits} {count}, {most}"));
            format!("select i1 {is_less}, i{bits} {count}, i{bits} {most}")
        };
        lines.push(format!("  {result} = {last}{}", self.location));
        lines
    }
}

/// Whether a call of `llvm.memcpy` takes more than the back end's 128 stores.
fn is_too_long(call: &str) -> bool {
    let length = call.rsplit_once(", i1 ").and_then(|it| it.0.rsplit(' ').next()?.parse().ok());
    length.is_some_and(|it: u64| it > 128 * 8)
}

/// LLVM 19 works the alignment of a copy out again, and so undoes [`with_word_alignment`]. It refuses
/// a long move properly.
fn as_move(line: &str) -> String {
    line.replace("@llvm.memcpy.", "@llvm.memmove.")
}

/// The back end has no code for a long copy that is aligned to more than 8 bytes.
fn with_word_alignment(call: &str) -> String {
    let mut words: Vec<_> = call.split(' ').collect();
    for at in 1..words.len() {
        if words[at - 1] == "align" && words[at].parse().is_ok_and(|it: u64| it > 8) {
            words[at] = "8";
        }
    }
    words.join(" ")
}

/// The back end takes the low 16 bits of `x << 8 | x >> 8` for a byte swap, though the third byte of
/// `x` is in them too (llvm-project#55484). It does not look through a `freeze`, which costs nothing.
fn hide_byte_shift(line: &str, id: usize) -> Option<String> {
    let (result, operands) = line.strip_prefix("  ")?.split_once(" = shl ")?;
    let bits: u32 = operands.split(' ').find_map(|it| it.strip_prefix('i')?.parse().ok())?;
    (bits >= 64 && operands.split(", ").nth(1) == Some("8"))
        .then(|| format!("  %byte.{id} = shl {operands}\n  {result} = freeze i{bits} %byte.{id}"))
}

pub fn has_constructors(ir: &str) -> bool {
    ir.lines().any(|it| it.starts_with("@llvm.global_ctors ") && !it.contains("global [0 x "))
}

/// The line on which `function` is defined.
pub fn line_of(ir: &str, function: &str) -> Option<u32> {
    let start = format!("!DISubprogram(name: \"{function}\",");
    field(ir.lines().find(|line| line.starts_with('!') && line.contains(&start))?, "line")
}

pub fn bit_field_widths(ir: &str) -> impl Iterator<Item = u32> {
    let members = ir.lines().filter(|it| it.starts_with('!') && it.contains("DIFlagBitField"));
    members.filter_map(|it| field(it, "size"))
}

/// A number in a node of debug information.
fn field(node: &str, name: &str) -> Option<u32> {
    node.split(", ").find_map(|it| it.strip_prefix(name)?.strip_prefix(": ")?.parse().ok())
}
