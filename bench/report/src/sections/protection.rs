// SPDX-License-Identifier: MIT OR Apache-2.0
//! What each mechanism protects from what. `docs/internals/threat-model.md` has the detail for fastcalls.

use crate::document::{Block, Cell, Table, Tone};

const HEADER: [&str; 6] = [
    "mechanism",
    "the callee runs in",
    "the callee's data is safe from the caller's writes",
    "the callee's data is safe from the caller's reads",
    "the caller is safe from the callee",
    "what a fault in the callee terminates",
];

#[rustfmt::skip]
const ROWS: [[&str; 6]; 7] = [
    ["function, vDSO", "ring 3, the caller's thread", "no", "no", "no", "the process"],
    ["thread", "ring 3, the caller's process", "no", "no", "no", "the process"],
    ["fastcall", "ring 0, the caller's address space", "yes",
        "partly: side channels can read it", "no: the callee is trusted", "the process, in most cases"],
    ["syscall, ioctl, io_uring", "ring 0, the kernel", "yes",
        "yes, with the mitigations on", "no: the callee is trusted", "the process or the machine"],
    ["process", "ring 3, a copy of the address space", "partly: a parent may trace it",
        "partly: a parent may trace it",
        "partly: it gets the caller's data, files and system calls", "the child"],
    ["container", "ring 3, a process in namespaces of its own", "partly: its owner may trace it",
        "partly: its owner may trace it", "yes, but for bugs in the kernel that both use", "the container"],
    ["virtine", "ring 3 of a VM of its own", "no: the caller owns the VM", "no: the caller owns the VM",
        "yes, but for the hypercalls that it is allowed", "the call"],
];

pub fn blocks() -> Block {
    let mut table = Table::new("", HEADER, 0..0);
    let cell = |text: &str| match text.split([':', ',']).next() {
        Some("yes") => Cell::new(text, Tone::Good),
        Some("partly") => Cell::new(text, Tone::Warning),
        Some("no") => Cell::new(text, Tone::Muted),
        _ => text.into(),
    };
    ROWS.into_iter().for_each(|row| table.row(row.map(cell)));
    Block::PageOnly(vec![
        Block::Heading("Protection".into()),
        Block::Text(
            "What each mechanism protects. A fastcall and a system call guard the callee from its caller, \
             and a virtine or a container guards the caller from its callee. The table follows from the design, \
             and is not measured."
                .into(),
        ),
        Block::Table(table),
    ])
}
