// SPDX-License-Identifier: MIT OR Apache-2.0

//! `fclab inject --list`.

use fclab_campaign::Outcome;
use fclab_probe::{Kind, Role};
use itertools::Itertools;
use serde_json::json;

use crate::probing::Lines;

const KEYS: [[&str; 2]; 6] = [
    ["vector=N", "0, 1, 3, 6-8, 10-14 or 16-19 [default: 13]"],
    ["reg=NAME", "rax to r15, rip or rflags [default: rsi]"],
    ["bit=N", "[default: 0; for table 32; for text, an invalid opcode]"],
    [
        "offset=N",
        "bytes into the entry, whose function pointer is at 0, or the region [default: 0]",
    ],
    ["page=ROLE", "[default: the first in the list that the fastcall has]"],
    ["nth=N", "the allocation, from 1 [default: 1]"],
];

const TRIGGERS: [[&str; 2]; 5] = [
    ["call=N", "the Nth fastcall that passes the other triggers [default: 1]"],
    ["name=NAME", "only calls of NAME or PROVIDER/NAME"],
    ["cpu=N", "only on this vCPU"],
    ["step=N", "before the Nth ring-0 instruction of the call, from 1"],
    ["at=SYMBOL+OFFSET", "before this instruction of the kernel, a module or a fastcall"],
];

const NOTES: &str = "
Without step or at, memory is damaged as the call begins, and other faults land on the
function's first instruction. For alloc, call and name choose a registration.
Any process can write its shared page and choose its arguments. A fault that does no more
than that must not make the function fault, fail the audit, or harm the guest.";

pub fn text() -> String {
    let row = |kind: &Kind| {
        let with_choices = |key: &&str| match *key {
            "page" => format!("page={}", kind.pages().iter().map(Role::name).join("|")),
            key => key.into(),
        };
        let keys = kind.keys().iter().map(with_choices).join(", ");
        let outcomes: Vec<_> = Outcome::acceptable(*kind).iter().map(|it| it.name()).collect();
        let is_any = outcomes.len() + 1 == Outcome::ALL.len();
        let outcomes = if is_any { "any".into() } else { outcomes.join(", ") };
        let keys = (!keys.is_empty()).then(|| [String::new(), format!("keys: {keys}")]);
        let what = format!("{}; acceptable: {outcomes}", kind.summary());
        [[kind.to_string(), what]].into_iter().chain(keys)
    };
    let mut lines = Lines::default();
    lines.add("A fault is KIND[,key=value…]. Kinds:");
    lines.table("  ", Kind::ALL.iter().flat_map(row));
    for (title, rows) in [("Keys:", KEYS.as_slice()), ("Triggers:", &TRIGGERS)] {
        lines.add("");
        lines.add(title);
        lines.table("  ", rows.iter().map(|row| row.map(String::from)));
    }
    NOTES.lines().for_each(|line| lines.add(line));
    lines.text()
}

pub fn json() -> String {
    let kind = |kind: &Kind| {
        json!({
            "name": kind,
            "summary": kind.summary(),
            "keys": kind.keys(),
            "triggers": kind.triggers(),
            "pages": kind.pages(),
            "acceptable": Outcome::acceptable(*kind),
        })
    };
    let kinds: Vec<_> = Kind::ALL.iter().map(kind).collect();
    fclab_util::json::document("inject-list", json!({ "kinds": kinds, "outcomes": Outcome::ALL }))
}
