// SPDX-License-Identifier: MIT OR Apache-2.0

//! The `virtine_try` or `virtine_with` that a thread is in.

use std::cell::Cell;
use std::ffi::c_int;
use std::mem::ManuallyDrop;
use std::sync::Arc;

use crate::failure::Code;
use crate::policy::{Policy, Rules};

pub struct Scope {
    pub rules: Option<Arc<Rules>>,
    pub catches: bool,
    pub outcome: Code,
    outer: Option<Box<Scope>>,
}

thread_local! {
    /// Without a destructor, so that `atexit` handlers can still call virtines.
    static INNERMOST: ManuallyDrop<Cell<Option<Box<Scope>>>> =
        const { ManuallyDrop::new(Cell::new(None)) };
}

fn replace(scope: Option<Box<Scope>>) -> Option<Box<Scope>> {
    INNERMOST.with(|innermost| innermost.replace(scope))
}

/// Lends the scope to one call. Virtines that its handlers call are outside it.
pub fn lend(call: impl FnOnce(Option<&mut Scope>)) {
    let mut scope = replace(None);
    call(scope.as_deref_mut());
    replace(scope);
}

pub extern "C" fn enter(policy: Option<&Policy>, catches: c_int) {
    let (rules, outer) =
        (policy.map(|policy| policy.with_rules(|rules| rules.clone())), replace(None));
    replace(Some(Box::new(Scope { rules, catches: catches != 0, outcome: Code::Ok, outer })));
}

pub extern "C" fn leave() -> Code {
    replace(None).map_or(Code::Ok, |scope| {
        replace(scope.outer);
        scope.outcome
    })
}
