// SPDX-License-Identifier: MIT OR Apache-2.0
//! Whether two runs can be compared at all.

use std::collections::{BTreeMap, BTreeSet};

use crate::{Host, Results};

pub(crate) fn differ(what: &str, old: Option<&str>, new: Option<&str>) -> Option<String> {
    let show = |value: Option<&str>| value.map_or("none".into(), |value| format!("{value:?}"));
    (old != new).then(|| format!("{what} was {} and is {}", show(old), show(new)))
}

fn mitigations(whose: &str, [old, new]: [&BTreeMap<String, String>; 2]) -> Vec<String> {
    let names: BTreeSet<_> = old.keys().chain(new.keys()).collect();
    let differ = |name: &String| {
        let [old, new] = [old, new].map(|map| map.get(name).map(String::as_str));
        differ(&format!("{whose} state of {name:?}"), old, new)
    };
    names.into_iter().filter_map(differ).collect()
}

/// The differences that change instruction counts.
pub(crate) fn of_emulators(old: &Host, new: &Host) -> Vec<String> {
    let version = differ("QEMU", old.qemu.as_deref(), new.qemu.as_deref());
    // A run that counted nothing has no model.
    let models = old.qemu_cpu.as_deref().zip(new.qemu_cpu.as_deref());
    let model = models.and_then(|(old, new)| differ("QEMU's CPU model", Some(old), Some(new)));
    version.into_iter().chain(model).collect()
}

/// The differences that change only times.
pub(crate) fn of_machines(old: &Host, new: &Host) -> Vec<String> {
    let nesting = |host: &Host| Some(if host.nested { "a VM" } else { "bare metal" });
    let facts = [
        differ("the CPU", Some(&old.cpu), Some(&new.cpu)),
        differ("the number of CPUs", Some(&old.cpus.to_string()), Some(&new.cpus.to_string())),
        differ("the host", nesting(old), nesting(new)),
        differ("the hypervisor", old.hypervisor.as_deref(), new.hypervisor.as_deref()),
        differ("KVM", old.kvm.as_deref(), new.kvm.as_deref()),
        differ("the host kernel", Some(&old.kernel), Some(&new.kernel)),
    ];
    let mut differences: Vec<_> = facts.into_iter().flatten().collect();
    // Another CPU or kernel has other mitigations, which would only bury the cause.
    if differences.is_empty() {
        differences = mitigations("the host's", [&old.mitigations, &new.mitigations]);
    }
    differences
}

/// The first quantity that both runs have, but on no common engine.
pub(crate) fn of_engines(old: &Results, new: &Results) -> Option<String> {
    let [old, new] = [old, new].map(|run| {
        let mut engines: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
        for it in &run.results {
            let engine = it.engine_label();
            engines.entry((&it.suite, &it.name, &it.variant, &it.unit)).or_default().insert(engine);
        }
        engines
    });
    old.iter().find_map(|(quantity, old)| {
        let new = new.get(quantity).filter(|new| new.is_disjoint(old))?;
        differ("the engine", old.first().map(String::as_str), new.first().map(String::as_str))
    })
}

/// Differences that may be the very change under test, and so are only pointed out.
pub(crate) fn remarks(old: &Results, new: &Results) -> Vec<String> {
    let mut remarks = Vec::new();
    if old.quick != new.quick {
        remarks.push("only one of the runs was made with --quick".into());
    }
    if let Some((old, new)) = old.function.as_ref().zip(new.function.as_ref()) {
        remarks.extend(differ("the call", Some(&old.call), Some(&new.call)));
    }
    for old in &old.guests {
        let same =
            new.guests.iter().find(|it| it.engine == old.engine && it.variant == old.variant);
        if let Some(new) = same {
            let whose = format!("in the {:?} guest on {}, the", old.variant, old.engine);
            remarks.extend(mitigations(&whose, [&old.mitigations, &new.mitigations]));
            let [old, new] = [old, new].map(|it| it.pti.map(|on| if on { "on" } else { "off" }));
            remarks.extend(differ(&format!("{whose} state of KPTI"), old, new));
        }
    }
    remarks
}
