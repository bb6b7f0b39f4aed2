// SPDX-License-Identifier: MIT OR Apache-2.0

//! The rules about who else can reach the frames behind fastcall space.

use std::collections::{BTreeMap, HashSet};
use std::ops::RangeInclusive;

use super::{Collector, Rule};
use crate::arch::paging::{Found, Sweep};
use crate::fastcall::layout::EMPTY_TABLE;
use crate::fastcall::{Process, Snapshot};
use crate::linux::Vma;
use crate::{Damage, Kernel, Mapping, PAGE_SIZE, Page, PhysAddr, Result, Role, VirtAddr};

/// Large pages could multiply the hits on fastcall frames without end. The first hit of each page is
/// free, since a process can map its views as often as it likes.
const HIT_LIMIT: usize = 1 << 24;

/// One page of one process's fastcall space.
struct FrameUse<'a> {
    frame: PhysAddr,
    address: VirtAddr,
    process: &'a Process,
    mapping: &'a Mapping,
}

impl FrameUse<'_> {
    fn is_device(&self) -> bool {
        self.mapping.role.as_ref().is_some_and(Role::is_device)
    }

    fn violates(&self, rule: Rule, how: impl std::fmt::Display, results: &mut Collector) {
        let Self { frame, address, process, mapping } = self;
        let detail = format_args!("frame {frame} of {} is also {how}", mapping.describe());
        results.violated(rule, process, *address, &mapping.tables, detail);
    }
}

pub fn check(
    snapshot: &Snapshot,
    area: &RangeInclusive<u64>,
    results: &mut Collector,
) -> Result<()> {
    let uses = uses(snapshot)?;
    for group in uses.chunk_by(|first, second| first.frame == second.frame) {
        sharing(group, results);
    }
    for one @ FrameUse { process, mapping, .. } in &uses {
        if !one.is_device() {
            results.checked(Rule::NoSharedFrames, process, 1, &mapping.tables);
        }
        if mapping.role != Some(Role::Shared) {
            results.checked(Rule::NoUserAlias, process, 1, &mapping.tables);
        }
    }
    user_pages(snapshot, area, &uses, results)
}

/// Sorted by frame.
fn uses<'a>(snapshot: &'a Snapshot) -> Result<Vec<FrameUse<'a>>> {
    // The empty space's table is the page of zeros that every process may read anyway.
    let zeros = snapshot.kernel.translate(snapshot.kernel.symbol(EMPTY_TABLE)?)?;
    let mut uses = Vec::new();
    for process in &snapshot.processes {
        // A page whose role is not on record yet may well be a device's.
        let settled = process.is_settled();
        for mapping in process.mappings.iter().filter(|it| settled || it.role.is_some()) {
            let pages = (0..mapping.size / PAGE_SIZE).map(|page| FrameUse {
                frame: mapping.frame.plus(page * PAGE_SIZE),
                address: mapping.start.plus(page * PAGE_SIZE),
                process,
                mapping,
            });
            uses.extend(pages.filter(|page| process.own_space || page.frame != zeros));
        }
    }
    uses.sort_by_key(|one| one.frame);
    // The aliases of a table's header count as the header.
    let table_frame = |one: &FrameUse| {
        (one.mapping.role == Some(Role::Table)).then_some((one.process.mm, one.frame))
    };
    uses.dedup_by(|next, last| {
        table_frame(last).is_some() && table_frame(next) == table_frame(last)
    });
    Ok(uses)
}

/// `group` is all the uses of one frame.
fn sharing(group: &[FrameUse], results: &mut Collector) {
    let Some(owner) = group.iter().find(|one| !one.is_device()) else { return };
    let Some(other) = group.iter().find(|one| one.process.mm != owner.process.mm) else { return };
    for one in group {
        let FrameUse { process, address, .. } =
            if one.process.mm == owner.process.mm { other } else { owner };
        let how =
            format_args!("in the fastcall space of process {}, at {address}", process.task.pid);
        one.violates(Rule::NoSharedFrames, how, results);
    }
}

/// Looks at all that user mode can reach in any process, in the kernel's half too.
fn user_pages(
    snapshot: &Snapshot,
    area: &RangeInclusive<u64>,
    uses: &[FrameUse],
    results: &mut Collector,
) -> Result<()> {
    // A user-accessible page in fastcall space itself breaks another rule.
    let below = area.start().checked_sub(1).map(|last| 0..=last);
    let above = area.end().checked_add(1).map(|first| first..=u64::MAX);
    let mut sweep = Sweep::of_user_pages(snapshot.kernel.target());
    let mut reported = HashSet::new();
    let mut budget = HIT_LIMIT;
    let mut inherited = InheritedViews { kernel: snapshot.kernel, views: None };
    for viewer in &snapshot.processes {
        let mut damage = Damage::default();
        let mut visit = |found| {
            let Found::Page(page) = found else { return };
            let first = uses.partition_point(|one| one.frame < page.frame);
            let hits = uses.iter().enumerate().skip(first).take(budget);
            for (number, one) in hits {
                let Some(offset) = one.frame.offset_in(page.frame, page.size) else { break };
                budget = budget.saturating_sub(usize::from(number != first));
                let address = page.start.plus(offset);
                let may_view =
                    viewer.mm == one.process.mm || inherited.has_view(one, viewer, address);
                if let Some((rule, how)) = broken_rule(one, may_view, &page)
                    && reported.insert((number, viewer.mm))
                {
                    let how = format_args!("{how} in process {}, at {address}", viewer.task.pid);
                    one.violates(rule, how, results);
                }
            }
        };
        for (_, tables) in &viewer.tables {
            for range in below.iter().chain(&above) {
                sweep.run(*tables, range.clone(), &mut damage, &mut visit)?;
            }
        }
        results.damage.absorb(format_args!("process {}", viewer.task.pid), damage);
    }
    results.damage.tolerate("the views", inherited.views.transpose())?;
    if budget == 0 {
        let what = format_args!("gave up after {HIT_LIMIT} user mappings of fastcall frames");
        results.damage.add(what);
    }
    Ok(())
}

/// Knows the children that have a view from their parent, which any process can ask for with
/// `MADV_DOFORK`.
struct InheritedViews<'a> {
    kernel: &'a Kernel<'a>,
    /// By `mm` and start. All views have one inode, so they are read once, when first needed.
    views: Option<Result<BTreeMap<(VirtAddr, VirtAddr), Vma>>>,
}

impl InheritedViews<'_> {
    fn has_view(&mut self, one: &FrameUse, viewer: &Process, address: VirtAddr) -> bool {
        let region = one.process.space.region(one.address);
        let Some(file) = region.and_then(|region| region.view) else { return false };
        let keyed = |view: Vma| ((view.mm, view.addresses.start), view);
        let read = || Ok(self.kernel.vmas(file)?.into_iter().map(keyed).collect());
        let Ok(views) = self.views.get_or_insert_with(read) else { return false };
        views
            .range((viewer.mm, VirtAddr(0))..=(viewer.mm, address))
            .next_back()
            .is_some_and(|(_, view)| view.file == file && view.addresses.contains(&address))
    }
}

/// The rule that is broken if a process reaches a frame through `page`, and how it does.
fn broken_rule(one: &FrameUse, may_view: bool, page: &Page) -> Option<(Rule, &'static str)> {
    let mapped = "mapped for user space";
    match one.mapping.role {
        Some(Role::Shared | Role::SharedReadOnly) if !may_view => {
            Some((Rule::NoSharedFrames, mapped))
        }
        Some(Role::Shared) => None,
        Some(Role::SharedReadOnly) => {
            page.access.writable.then_some((Rule::NoUserAlias, "writable for user space"))
        }
        _ => Some((Rule::NoUserAlias, mapped)),
    }
}
