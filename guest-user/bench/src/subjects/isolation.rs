// SPDX-License-Identifier: MIT OR Apache-2.0

//! `isolation/work`: one function behind each kind of isolation boundary, as its work grows.

use fastcall::abi;
use fclab_protocol::bench::Container;
use virtine::virtine;

use crate::container::{Bundle, Running};
use crate::providers::Examples;
use crate::spawn::{in_process, in_thread};
use crate::system::set_realtime_priority;
use crate::twins;
use crate::{Call, Meter, Result};

#[virtine]
fn pooled(rounds: u64) -> u64 {
    twins::work(SEED, rounds)
}

#[virtine(keep = 0)]
fn cold(rounds: u64) -> u64 {
    twins::work(SEED, rounds)
}

const SEED: u64 = 0x2545_f491_4f6c_dd1d;

pub fn measure(meter: &mut Meter, mechanism: &str) -> Result {
    if let Some(Err(error)) = mechanism.starts_with("virtine").then(virtine::check_host) {
        meter.omit(format!("virtines: {error}"));
        return Ok(());
    }
    if meter.is_counting {
        set_realtime_priority()?;
    }
    for rounds in sizes(meter) {
        let (name, arguments) = (format!("work/{mechanism}/{rounds}"), [SEED, rounds]);
        let expected = twins::work(SEED, rounds);
        let work = || twins::work(SEED, rounds);
        // SAFETY: both take two integers, and touch no memory.
        let (native, syscall) = unsafe {
            (
                Call::function(twins::work as _, arguments),
                Call::syscall(abi::FASTCALL_TWIN_NR_WORK, arguments),
            )
        };
        match mechanism {
            "native" => meter.call(&name, native, expected),
            "syscall" => meter.call(&name, syscall, expected),
            "fastcall" => {
                let fastcall = Examples::open()?.register(abi::FASTCALL_EXAMPLES_WORK)?;
                meter.call(&name, fastcall.call(arguments)?, expected)
            }
            "virtine-pooled" => meter.iter(&name, || check(pooled(rounds)? == expected)),
            "virtine-cold" => meter.iter_sleeping(&name, || check(cold(rounds)? == expected)),
            "thread" => meter.iter(&name, || check(in_thread(&work)? == expected)),
            "process" => meter.iter(&name, || {
                // SAFETY: the child only computes.
                check(unsafe { in_process(|| low_byte(work())) }? == Some(low_byte(expected)))
            }),
            _ => Err(format!("there is no mechanism {mechanism}").into()),
        }?;
    }
    Ok(())
}

pub fn in_container(meter: &mut Meter, container: &Container, is_cold: bool) -> Result {
    let mut bundle = match Bundle::new(container, &mut meter.report)? {
        Ok(bundle) => bundle,
        Err(reason) => {
            meter.omit(format!("containers: {reason}"));
            return Ok(());
        }
    };
    let mut sizes = sizes(meter);
    if is_cold {
        // A start takes a second under emulation, and the work is lost in it.
        sizes.drain(1..sizes.len() - usize::from(!meter.is_quick));
    }
    let mut reused = (!is_cold).then(|| bundle.start()).transpose()?;
    for rounds in sizes {
        let (arguments, expected) = ([SEED, rounds, 0, 0], twins::work(SEED, rounds));
        match &mut reused {
            Some(it) => meter.iter(&format!("work/container-reused/{rounds}"), || {
                check(it.call(arguments)? == expected)
            }),
            None => meter.iter_program(&format!("work/container-cold/{rounds}"), || {
                check(bundle.call_once(arguments, &[], &mut [])? == expected)
            }),
        }?;
    }
    reused.map_or(Ok(()), Running::stop)
}

/// The rounds of work to measure.
fn sizes(meter: &Meter) -> Vec<u64> {
    // A count of more would have timer interrupts in it.
    let most = if meter.is_counting { 100_000 } else { 1_000_000 };
    let step = if meter.is_quick { 2 } else { 1 };
    let mut sizes: Vec<_> = (0..=6).step_by(step).map(|power| 10u64.pow(power).min(most)).collect();
    sizes.dedup();
    sizes
}

fn check(is_right: bool) -> Result {
    if is_right { Ok(()) } else { Err("the result is wrong".into()) }
}

/// As much of a result as an exit status holds.
fn low_byte(value: u64) -> i32 {
    value.to_le_bytes()[0].into()
}
