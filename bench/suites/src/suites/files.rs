// SPDX-License-Identifier: MIT OR Apache-2.0

//! `vmm/files`: how fast a guest lists and creates the host's files.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use fclab_results::{Target, unit};

use crate::catalog::Part;
use crate::context::Context;
use crate::error::{Doing, Error, Result};
use crate::leftovers::Scratch;
use crate::process;
use crate::settings::USUAL_KPTI;
use crate::step::Step;
use crate::targets::Judge;

pub const PART: Part = Part {
    path: "vmm/files",
    about: "listing and creating the host's files, by their number and against the first release",
    is_slow: true,
    steps: |_| vec![Step::new("times", measure)],
    applies: |_| false,
    judge,
    ..Part::PLAIN
};

/// Names the folder in which `scripts/bench` has built the first release.
const FIRST_RELEASE: &str = "FCLAB_BENCH_FIRST_RELEASE";
const FOLDERS: [&str; 2] = ["overlay", "rwdir"];
/// Each with its smaller count, and the most time that it may take of the first release's.
const WORKS: [(&str, usize, f64); 2] = [("list", 1000, 0.25), ("create", 300, 0.5)];

/// Takes `FOLDER/WORK/NUMBER/COUNT`s, and prints the microseconds of each. Its first steps load `ls`.
const SCRIPT: &str = r#"
    list() { ls -l "$1" >/dev/null; }
    create() { for ((n = 0; n < ${1##*/}; n++)); do echo $n >"$1/$n"; done; }
    list /usr
    for job; do
        work=${job#*/} start=${EPOCHREALTIME/.}
        "${work%%/*}" "$job"
        echo $((${EPOCHREALTIME/.} - start))
    done"#;

fn judge(judge: &mut Judge<'_>) {
    let mut ratio = |name: &str, of: &str, to: &str, limit| {
        let operands = [of, to].map(|operand| format!("files/{operand}"));
        let operands = operands.each_ref().map(String::as_str);
        judge.ratio(&format!("files/{name}"), operands, unit::NS, Target::AtMost(limit));
    };
    for folder in FOLDERS {
        for (work, count, limit) in WORKS {
            let [few, many] = [count, 10 * count].map(|count| format!("{folder}/{work}/{count}"));
            ratio(&format!("{folder}/{work}/tenfold"), &many, &few, 12.0);
            ratio(&format!("{few}/against-first"), &few, &format!("{few}/first"), limit);
        }
    }
    ratio("start-up/against-first", "start-up", "start-up/first", 1.0);
}

fn measure(context: &mut Context<'_>) -> Result {
    let first = env::var_os(FIRST_RELEASE).map(PathBuf::from);
    if first.is_none() {
        context.omissions.push("the first release: `scripts/bench files` builds it".into());
    }
    let (engine, mut times) = (context.vmm_engine().name(), Vec::<(String, Vec<f64>)>::new());
    let mut record = |name: String, time| match times.iter_mut().find(|it| it.0 == name) {
        Some((_, samples)) => samples.push(time),
        None => times.push((name, vec![time])),
    };
    let rivals: Vec<_> = [None].into_iter().chain(first.as_deref().map(Some)).collect();
    // That builds any kernel.
    rivals
        .iter()
        .try_for_each(|&it| process::timed(run(it, engine)?.args(["--", "true"])).map(drop))?;
    // They take turns, so that a change in the host's load hits both.
    let rounds = if context.settings.quick { 1 } else { 3 };
    let suffix = |rival: Option<&Path>| if rival.is_some() { "/first" } else { "" };
    for &rival in (0..5 * rounds).flat_map(|_| &rivals) {
        let time = process::timed(run(rival, engine)?.args(["--", "true"]))?.1;
        record(format!("files/start-up{}", suffix(rival)), time);
    }
    for &rival in (0..rounds).flat_map(|_| &rivals) {
        // The first release would take many minutes over the larger counts.
        let factors = if rival.is_some() { &[1][..] } else { &[1, 1, 10, 1, 1] };
        for (job, time) in work(run(rival, engine)?, factors)? {
            record(format!("files/{job}{}", suffix(rival)), time);
        }
    }
    times.into_iter().try_for_each(|it| context.record(&it.0, engine, unit::NS, it.1).map(drop))
}

/// `fclab run`, of this build or of the one in `folder`.
fn run(folder: Option<&Path>, engine: &str) -> Result<Command> {
    let mut command = match folder {
        Some(folder) => {
            let mut command = process::bound(&folder.join("fclab").to_string_lossy());
            command.env("FCLAB_CACHE", folder.join("cache"));
            command
        }
        None => process::fclab()?,
    };
    command.args(["run", "--engine", engine, "-a", USUAL_KPTI]);
    Ok(command)
}

/// Gives each job with its time, in a guest that has not seen the files.
fn work(mut run: Command, factors: &[usize]) -> Result<Vec<(String, f64)>> {
    let (scratch, mut jobs) = (Scratch::new()?, Vec::new());
    run.args(["--rwdir", "rwdir", "--", "bash", "-ec", SCRIPT, "bash"]);
    for (folder, (work, count, _)) in
        FOLDERS.into_iter().flat_map(|it| WORKS.map(|work| (it, work)))
    {
        for count in factors.iter().map(|factor| count * factor) {
            let place = format!("{folder}/{work}/{}/{count}", jobs.len());
            let path = scratch.path().join(&place);
            let mut names = (0..if work == "list" { count } else { 0 }).map(|it| it.to_string());
            let fill = |()| names.try_for_each(|name| fs::write(path.join(&name), name));
            fs::create_dir_all(&path).and_then(fill).doing("make the files")?;
            run.arg(place);
            jobs.push(format!("{folder}/{work}/{count}"));
        }
    }
    let output = process::timed(run.current_dir(scratch.path()))?.0;
    let times: Vec<f64> = String::from_utf8_lossy(&output).lines().flat_map(str::parse).collect();
    if times.len() != jobs.len() {
        return Err(Error::Measure("the guest did not time every job".into()));
    }
    Ok(jobs.into_iter().zip(times.into_iter().map(|microseconds| 1000.0 * microseconds)).collect())
}
