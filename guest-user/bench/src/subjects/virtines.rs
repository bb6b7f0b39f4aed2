// SPDX-License-Identifier: MIT OR Apache-2.0

//! `isolation/virtine` and `isolation/apps`: what a virtine's call is made of, and the paper's
//! applications.

use std::io::Write;
use std::sync::Barrier;
use std::thread;
use std::time::Instant;

use virtine_apps::Place;
use virtine_apps::aes::Grain;
use virtine_apps::http::Server;
use virtine_apps::measure::{self, Subject};

use crate::{Doing, Meter, Result};

pub fn calls(meter: &mut Meter) -> Result {
    meter.iter("virtine/bare-run", measure::bare_run()?)?;
    meter.iter("virtine/pooled", measure::pooled()?)?;
    for pages in [2, 16, 256] {
        meter.iter(&format!("virtine/dirty/{pages}"), measure::dirty(pages)?)?;
    }
    // With one CPU, the background takes the same instructions at some other time.
    if !meter.is_counting {
        meter.iter("virtine/pooled-background", measure::pooled_background()?)?;
        meter.iter("virtine/cold", measure::cold()?)?;
    }
    Ok(())
}

pub fn modes(meter: &mut Meter) -> Result {
    use measure::Mode::{Long, Protected, Real};
    for (name, mode) in [("real", Real), ("protected", Protected), ("long", Long)] {
        meter.iter(&format!("virtine/enter/{name}"), measure::enter(mode)?)?;
    }
    Ok(())
}

pub fn ratios(meter: &mut Meter) -> Result {
    let (pooled, bare, fib) = (measure::pooled, measure::bare_run, |place| measure::fib(30, place));
    for (name, times, first, second) in [
        ("pooled-to-bare", 50, pooled(), bare()),
        ("background-to-bare", 50, measure::pooled_background(), bare()),
        ("64-to-1-mib", 50, measure::two_pages_of_64_mib(), measure::two_pages_of_1_mib()),
        ("fib-30-to-native", 1, fib(Place::Virtine), fib(Place::Native)),
    ] {
        let (mut first, mut second) = (first?, second?);
        meter.ratio(&format!("virtine/{name}"), || {
            let (first, second) = (repeat(&mut first, times)?, repeat(&mut second, times)?);
            Ok(first / second)
        })?;
    }
    megabytes(meter)?;
    if rustix::thread::sched_getaffinity(None).doing("list the CPUs")?.count() < 2 {
        meter.omit("the scaling of virtines: it needs two CPUs".into());
        return Ok(());
    }
    let pair = |make: fn() -> Result<Subject>| make().and_then(|it| Ok([it, make()?]));
    let (mut pooled, mut bare) = (pair(pooled)?, pair(bare)?);
    // Long enough for the scheduler to spread the threads.
    let times = if meter.is_quick { 100 } else { 500 };
    let result = meter.ratio("virtine/scaling-to-bare", || {
        let speed_up = |pair: &mut [Subject; 2]| {
            Result::Ok(together(&mut pair[..1], times)? / together(pair, times)?)
        };
        Ok(speed_up(&mut pooled)? / speed_up(&mut bare)?)
    })?;
    result.higher_is_better = true;
    Ok(())
}

fn megabytes(meter: &mut Meter) -> Result {
    let (mut copy, mut empty) = (measure::copy_megabyte()?, measure::pooled()?);
    for (way, is_result) in [("in", false), ("out", true)] {
        for carrier in measure::CARRIERS {
            let mut call = measure::megabyte(carrier, is_result)?;
            meter.ratio(&format!("virtine/megabyte-to-memcpy/{way}/{carrier}"), || {
                Ok((repeat(&mut call, 10)? - repeat(&mut empty, 10)?) / repeat(&mut copy, 10)?)
            })?;
        }
    }
    Ok(())
}

/// The seconds that so many runs take.
fn repeat(subject: &mut Subject, times: u64) -> Result<f64> {
    let start = Instant::now();
    (0..times).try_for_each(|_| subject())?;
    Ok(start.elapsed().as_secs_f64())
}

/// The same with each subject on a thread of its own, from the first start to the last end.
fn together(subjects: &mut [Subject], times: u64) -> Result<f64> {
    let (ready, origin) = (Barrier::new(subjects.len()), Instant::now());
    let run = |subject: &mut Subject| {
        // A vCPU's first runs on a new thread are slow.
        let warm_up = repeat(subject, 4);
        ready.wait();
        let start = origin.elapsed().as_secs_f64();
        Result::Ok((start, start + warm_up.and(repeat(subject, times))?))
    };
    thread::scope(|scope| {
        let threads: Vec<_> = subjects.iter_mut().map(|it| scope.spawn(|| run(it))).collect();
        let (mut first, mut last) = (f64::MAX, 0.0);
        for thread in threads {
            let (start, end) = thread.join().map_err(|_| "a thread panicked")??;
            (first, last) = (first.min(start), end.max(last));
        }
        Ok(last - first)
    })
}

/// A small file for the HTTP server.
fn page() -> Result<tempfile::NamedTempFile> {
    let mut page =
        tempfile::Builder::new().prefix("page").tempfile().doing("make a temporary file")?;
    page.write_all(&[b'.'; 1024]).doing("write a temporary file").map(|()| page)
}

pub fn apps(meter: &mut Meter) -> Result {
    let page = page()?;
    for (name, place) in [("native", Place::Native), ("virtine", Place::Virtine)] {
        for n in (0..=25).step_by(if meter.is_quick { 20 } else { 5 }) {
            meter.iter(&format!("apps/fib-{n}/{name}"), measure::fib(n, place)?)?;
        }
        meter.iter(&format!("apps/dataflow/{name}"), measure::dataflow(10, place)?)?;
        meter.iter(&format!("apps/http/{name}"), measure::http(page.path(), place)?)?;
    }
    for (name, grain) in
        [("native", Grain::Native), ("virtine", Grain::Buffer), ("virtine-per-block", Grain::Block)]
    {
        meter.iter(&format!("apps/aes/{name}"), measure::aes(16 << 10, grain)?)?;
    }
    Ok(())
}

/// How long after a connection the server's code runs, has the request, and has answered.
pub fn milestones(meter: &mut Meter) -> Result {
    let page = page()?;
    let (folder, file) = page.path().parent().zip(page.path().file_name()).ok_or("no folder")?;
    let (server, path) = (Server::new(folder, 0)?, format!("/{}", file.display()));
    for (name, is_cold) in [("pooled", false), ("cold", true)] {
        let runs =
            (0..=if meter.is_quick { 10 } else { 50 }).map(|_| server.milestones(&path, is_cold));
        let runs = runs.collect::<Result<Vec<_>>>()?;
        for (index, point) in ["entered", "received", "sent"].into_iter().enumerate() {
            let times = runs[1..]
                .iter()
                .map(|at| [at.entered, at.received, at.sent][index].as_nanos() as f64);
            meter.record(&format!("apps/http/{name}/{point}"), "ns", times.collect());
        }
    }
    Ok(())
}
