// SPDX-License-Identifier: MIT OR Apache-2.0

//! Prints instructions, with the objdump that came with the compiler of the guest's kernel.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::process::Command;

use fclab_arch::Arch;

use crate::VirtAddr;

pub const INSTRUCTION_SIZE: u64 = 4;

/// The text of each instruction in `code`, which is at `start`.
pub fn disassemble(code: &[u8], start: VirtAddr) -> io::Result<BTreeMap<VirtAddr, String>> {
    let mut file = tempfile::NamedTempFile::new()?;
    file.write_all(code)?;
    let mut objdump = Command::new(Arch::Arm64.tool("objdump"));
    objdump.args(["-D", "-z", "-b", "binary", "-m", "aarch64", "--no-show-raw-insn"]);
    let output = objdump.arg(format!("--adjust-vma={start}")).arg(file.path()).output()?;
    if !output.status.success() {
        return Err(io::Error::other(output.status.to_string()));
    }
    Ok(String::from_utf8_lossy(&output.stdout).lines().filter_map(parse_line).collect())
}

/// As in "ff8001000010:\tb.hi\t0xff8001000040  // b.pmore".
fn parse_line(line: &str) -> Option<(VirtAddr, String)> {
    let (address, text) = line.trim_start().split_once(":\t")?;
    let text = text.split("//").next()?.trim_end();
    let (mnemonic, operands) = text.split_once('\t').unwrap_or((text, ""));
    let text = format!("{mnemonic:<6} {operands}").trim_end().into();
    Some((VirtAddr(u64::from_str_radix(address, 16).ok()?), text))
}

/// The address that an instruction names: a branch's target, or a constant's place.
pub fn named_address(text: &str) -> Option<VirtAddr> {
    u64::from_str_radix(text.rsplit_once(" 0x")?.1, 16).ok().map(VirtAddr)
}

pub fn is_branch(text: &str) -> bool {
    let mnemonic = text.split([' ', '.']).next().unwrap_or_default();
    ["b", "bl", "cbz", "cbnz", "tbz", "tbnz"].contains(&mnemonic)
}
