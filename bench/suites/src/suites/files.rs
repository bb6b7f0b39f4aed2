// SPDX-License-Identifier: MIT OR Apache-2.0

//! `vmm/files`: how fast a guest lists and creates the host's files.

use std::fs;
use std::process::Command;

use fclab_results::{Target, unit};

use super::{Context, Error, IoContext, Part, Result, Step, Targets};
use crate::cleanup::TempDir;
use crate::process;

pub const PART: Part = Part {
    path: "vmm/files",
    about: "listing and creating the host's files, by their number and against the first release",
    is_slow: true,
    steps: |_| vec![Step::new("times", measure)],
    applies: |_| false,
    targets,
};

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

fn targets(targets: &mut Targets<'_>) {
    let mut ratio = |name: &str, of: &str, to: &str, limit| {
        let operands = [of, to].map(|operand| format!("files/{operand}"));
        let operands = operands.each_ref().map(String::as_str);
        targets.ratio(&format!("files/{name}"), operands, unit::NS, Target::AtMost(limit));
    };
    for folder in FOLDERS {
        for (work, count, limit) in WORKS {
            let [few, many] = [count, 10 * count].map(|count| format!("{folder}/{work}/{count}"));
            ratio(&format!("{folder}/{work}/tenfold"), &many, &few, 12.0);
            ratio(&format!("{few}/against-first"), &few, &format!("{few}/first"), limit);
        }
    }
}

fn measure(context: &mut Context<'_>) -> Result {
    let engine = context.vmm_engine();
    // The two take turns, so that a change in the host's load hits both.
    for _ in 0..if context.settings.quick { 1 } else { 3 } {
        let ours = (context.fclab("run", engine, None), "", &[1, 1, 10, 1, 1][..]);
        // The first release would take many minutes over the larger counts.
        let first =
            context.first_release("files", "run", engine).map(|run| (run, "/first", &[1][..]));
        for (run, suffix, factors) in [ours].into_iter().chain(first) {
            for (job, time) in time_jobs(run, factors)? {
                context.record(&format!("files/{job}{suffix}"), engine.name(), unit::NS, [time])?;
            }
        }
    }
    Ok(())
}

/// Gives each job with its time, in a guest that has not seen the files.
fn time_jobs(mut run: Command, factors: &[usize]) -> Result<Vec<(String, f64)>> {
    let (scratch, mut jobs) = (TempDir::new()?, Vec::new());
    run.args(["--rwdir", "rwdir", "--", "bash", "-ec", SCRIPT, "bash"]);
    for (folder, (work, count, _)) in
        FOLDERS.into_iter().flat_map(|it| WORKS.map(|work| (it, work)))
    {
        for count in factors.iter().map(|factor| count * factor) {
            let place = format!("{folder}/{work}/{}/{count}", jobs.len());
            let path = scratch.path.join(&place);
            let mut names = (0..if work == "list" { count } else { 0 }).map(|it| it.to_string());
            let fill = |()| names.try_for_each(|name| fs::write(path.join(&name), name));
            fs::create_dir_all(&path).and_then(fill).doing("make the files")?;
            run.arg(place);
            jobs.push(format!("{folder}/{work}/{count}"));
        }
    }
    let output = process::text(run.current_dir(&scratch.path))?;
    let times: Vec<f64> = output.lines().flat_map(str::parse).collect();
    if times.len() != jobs.len() {
        return Err(Error::Measure("the guest did not time every job".into()));
    }
    Ok(jobs.into_iter().zip(times.into_iter().map(|microseconds| 1000.0 * microseconds)).collect())
}
