// SPDX-License-Identifier: MIT OR Apache-2.0

//! Watches calls without a fault, to learn where one could land and what they should return.

use super::scene::{Scene, Site, Walk};
use super::{Fault, Ledger, STEPS_MAX};
use crate::{CallEnd, Control, Kernel, Result, Role};

/// One instruction of a call.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SeenStep {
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
pub struct SeenCall {
    /// As `provider/name`. An empty slot has none.
    pub name: Option<String>,
    /// The role of each of the fastcall's own regions.
    pub regions: Vec<Role>,
    /// Its first instructions, as many as were asked for.
    pub steps: Vec<SeenStep>,
    /// Whether those go as far as `sysretq`.
    pub is_whole: bool,
    /// How it ended.
    pub end: CallEnd,
}

/// A watch over the next calls. Its breakpoints go with its [`Control`].
pub struct Rehearsal<'a> {
    scene: Scene<'a>,
}

impl<'a> Rehearsal<'a> {
    /// The most instructions of one call that can be recorded, or faulted.
    pub const STEPS_MAX: usize = STEPS_MAX;

    /// Sets the breakpoints. The calls of the `spared` processes do not count. The ledger takes
    /// the first `ledger_size` of the others.
    pub fn arm(
        kernel: &'a Kernel<'a>,
        control: &'a dyn Control,
        spared: &'a [u32],
        ledger_size: usize,
    ) -> Result<Self> {
        let mut scene = Scene::new(kernel, control, spared)?;
        scene.ledger = Ledger::new(ledger_size);
        scene.catch_calls().map(|()| Self { scene })
    }

    /// Records up to `steps` instructions each of up to `count` calls, until `is_over`. With a
    /// `fault`, they are those that pass its filters, from its `call` on.
    pub fn watch(
        self,
        fault: Option<&Fault>,
        count: usize,
        steps: usize,
        is_over: &dyn Fn() -> bool,
    ) -> Result<(Vec<SeenCall>, Ledger)> {
        let Self { mut scene } = self;
        let mut to_skip = fault.and_then(|fault| fault.number("call")).unwrap_or(1) - 1;
        let mut calls = Vec::new();
        while calls.len() < count
            && let Some(trap) = scene.next_trap(is_over)?
        {
            if let Some(site) = scene.call_at(trap)?
                && fault.map_or(Ok(true), |fault| scene.matches(fault, &site))?
            {
                match to_skip.checked_sub(1) {
                    Some(fewer) => to_skip = fewer,
                    None => calls.push(record(&mut scene, site, steps, is_over)?),
                }
                if calls.len() < count || scene.ledger.is_open() {
                    scene.catch_calls()?;
                }
            }
            scene.release(trap.cpu)?;
        }
        scene.fill_ledger(is_over).map(|()| (calls, scene.ledger))
    }
}

fn record(
    scene: &mut Scene,
    mut site: Site,
    limit: usize,
    is_over: &dyn Fn() -> bool,
) -> Result<SeenCall> {
    let (kernel, index) = (scene.kernel, site.fastcall.as_ref().map(|fastcall| fastcall.index));
    let regions = scene.space(&site)?.regions.into_iter();
    let regions = regions.filter(|it| index.is_some() && it.index == index).map(|it| it.role);
    let blob = site.task.mm.zip(site.fastcall.as_ref()).and_then(|(mm, it)| kernel.blob(mm, it));
    let mut steps = Vec::new();
    let mut note = |site: &Site| {
        let in_text = || Some(site.fastcall.as_ref()?.locate(site.rip(), blob)?.label());
        steps.push(SeenStep {
            label: kernel.label(site.rip()).or_else(in_text),
            size: kernel.decode(&site.registers).len(),
            is_in_function: site.is_in_function(),
        });
        steps.len() == limit || is_over()
    };
    let is_whole = limit > 0 && matches!(scene.walk(&mut site, &mut note)?, Walk::Returning);
    let end = scene.await_end(&site, is_over)?;
    Ok(SeenCall { name: site.name(), regions: regions.collect(), steps, is_whole, end })
}
