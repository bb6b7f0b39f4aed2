// SPDX-License-Identifier: MIT OR Apache-2.0
//! Repeated runs of one build, in numbered folders.

use std::collections::HashSet;
use std::fs;
use std::path::Path;

use crate::{Error, JSON_FILE, MAX_FILE_BYTES, Noise, Results, comparability};

pub(crate) fn load(folder: &Path) -> Result<Results, Error> {
    let entries =
        fs::read_dir(folder).map_err(|cause| Error::Read { path: folder.into(), cause })?;
    let number = |entry: fs::DirEntry| {
        Some((entry.file_name().to_str()?.parse::<u32>().ok()?, entry.path().join(JSON_FILE)))
    };
    let mut files: Vec<_> = entries.flatten().filter_map(number).collect();
    files.sort();
    let damaged = |problem| Error::Damaged { path: folder.into(), problem };
    let sizes = files.iter().filter_map(|(_, file)| Some(file.metadata().ok()?.len()));
    if files.len() > 1000 || sizes.sum::<u64>() > MAX_FILE_BYTES {
        return Err(damaged("its runs are beyond the limits of 1,000 and of 64 MiB in all".into()));
    }

    let runs = files.iter().map(|(_, file)| Results::read(file.clone()));
    let mut runs = runs.collect::<Result<Vec<_>, _>>()?;
    if runs.len() > 1 {
        count_as_one_boot_each(&mut runs);
    }
    let mut runs = files.iter().map(|(number, _)| number).zip(runs);
    let (_, mut all) = runs.next().ok_or_else(|| damaged("it holds no run".into()))?;
    for (number, run) in runs {
        let mut differences = comparability::of_machines(&all.host, &run.host);
        differences.extend(comparability::of_emulators(&all.host, &run.host));
        let commits = [&all.host, &run.host].map(|host| host.commit.as_deref());
        differences.extend(comparability::differ("the commit", commits[0], commits[1]));
        if let Some((first, later)) = all.function.as_ref().zip(run.function.as_ref()) {
            differences.extend(comparability::differ(
                "the call",
                Some(&first.call),
                Some(&later.call),
            ));
        }
        if !differences.is_empty() {
            let differences = differences.join(", ");
            return Err(damaged(format!("run {number} is unlike the first: {differences}")));
        }
        all.add_boots(&run);
        all.rounds.extend(run.rounds);
    }
    Ok(all)
}

/// The boots of one run are close in time, so they all meet the same load on the host.
fn count_as_one_boot_each(runs: &mut [Results]) {
    let results = runs.iter().flat_map(|run| &run.results);
    let noisy: HashSet<_> =
        results.filter(|it| it.noise() == Noise::Host).map(|it| it.key().to_string()).collect();
    for run in runs {
        (run.pairing, run.rounds) = (None, vec![run.host.date.clone()]);
        let results = run.results.iter_mut().filter(|it| noisy.contains(&it.key().to_string()));
        results.for_each(|it| it.boots.clear());
    }
}

/// Whether the two sides met the same host: each round of both began before the next of either.
pub(crate) fn took_turns(old: &Results, new: &Results) -> bool {
    let rounds: Vec<_> = old.rounds.iter().zip(&new.rounds).collect();
    if rounds.is_empty() {
        return old.pairing.is_some() && old.pairing == new.pairing;
    }
    // Dates in UTC sort as text.
    rounds.windows(2).all(|it| it[0].0.max(it[0].1) <= it[1].0.min(it[1].1))
}
