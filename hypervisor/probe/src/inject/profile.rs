// SPDX-License-Identifier: MIT OR Apache-2.0

//! Watches calls without a fault, to learn where one could land and what they should return.

use super::session::{Goal, Session, StepEnd, Vcpu};
use super::{CallLog, Fault};
use crate::{CallEnd, Control, Kernel, Result, Role};

/// One instruction of a call.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ProfiledStep {
    /// Its symbol and offset.
    pub label: Option<String>,
    /// Its bytes.
    pub size: usize,
    /// Whether it is the function's, and not the dispatcher's.
    pub is_in_function: bool,
}

/// One call without a fault.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ProfiledCall {
    /// As `provider/name`. An empty slot has none.
    pub name: Option<String>,
    /// The role of each of the fastcall's own regions.
    pub regions: Vec<Role>,
    /// Its first instructions, as many as were asked for.
    pub steps: Vec<ProfiledStep>,
    /// Whether those go as far as `sysretq`.
    pub is_complete: bool,
    /// How it ended.
    pub end: CallEnd,
}

/// Records the next calls. Its breakpoints go with its [`Control`].
pub struct Profiler<'a> {
    session: Session<'a>,
}

impl<'a> Profiler<'a> {
    /// Sets the breakpoints. The calls of the `excluded` processes do not count. The call log takes
    /// the first `log_size` of the others.
    pub fn arm(
        kernel: &'a Kernel<'a>,
        control: &'a dyn Control,
        excluded: &'a [u32],
        log_size: usize,
    ) -> Result<Self> {
        let mut session = Session::new(kernel, control, excluded)?;
        session.call_log = CallLog::new(log_size);
        session.catch_calls().map(|()| Self { session })
    }

    /// Records up to `steps` instructions each of up to `count` calls, until `is_over`. With a
    /// `fault`, they are those that pass its filters, from its `call` on.
    pub fn run(
        self,
        fault: Option<&Fault>,
        count: usize,
        steps: usize,
        is_over: &dyn Fn() -> bool,
    ) -> Result<(Vec<ProfiledCall>, CallLog)> {
        let Self { mut session } = self;
        let mut to_skip = fault.and_then(|fault| fault.number("call")).unwrap_or(1) - 1;
        let mut calls = Vec::new();
        while calls.len() < count
            && let Some(trap) = session.next_trap(is_over)?
        {
            if let Some(vcpu) = session.call_at(trap)?
                && fault.map_or(Ok(true), |fault| session.matches(fault, &vcpu))?
            {
                match to_skip.checked_sub(1) {
                    Some(fewer) => to_skip = fewer,
                    None => calls.push(record(&mut session, vcpu, steps, is_over)?),
                }
                if calls.len() < count || session.call_log.is_open() {
                    session.catch_calls()?;
                }
            }
            session.release(trap.cpu)?;
        }
        session.fill_log(is_over).map(|()| (calls, session.call_log))
    }
}

fn record(
    session: &mut Session,
    mut vcpu: Vcpu,
    limit: usize,
    is_over: &dyn Fn() -> bool,
) -> Result<ProfiledCall> {
    let (kernel, index) = (session.kernel, vcpu.fastcall.as_ref().map(|fastcall| fastcall.index));
    let regions = session.space(&vcpu)?.regions.into_iter();
    let regions = regions.filter(|it| index.is_some() && it.index == index).map(|it| it.role);
    let blob = vcpu.task.mm.zip(vcpu.fastcall.as_ref()).and_then(|(mm, it)| kernel.blob(mm, it));
    let mut steps = Vec::new();
    let mut note = |vcpu: &Vcpu| {
        let in_text = || Some(vcpu.fastcall.as_ref()?.locate(vcpu.pc(), blob)?.label());
        steps.push(ProfiledStep {
            label: kernel.label(vcpu.pc()).or_else(in_text),
            size: kernel.decode(&vcpu.registers).len(),
            is_in_function: vcpu.is_in_function(),
        });
        steps.len() == limit || is_over()
    };
    let is_complete = limit > 0
        && matches!(
            session.step_through(&mut vcpu, Goal::default(), &mut note)?,
            StepEnd::Returning
        );
    let end = session.await_end(&vcpu, is_over)?;
    Ok(ProfiledCall { name: vcpu.name(), regions: regions.collect(), steps, is_complete, end })
}
