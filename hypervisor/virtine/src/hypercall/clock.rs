// SPDX-License-Identifier: MIT OR Apache-2.0

//! The built-in handler for the clocks.

use super::Request;
use crate::Result;
use crate::abi::{Hypercall, failure};

const GETTIMEOFDAY: Hypercall = Hypercall::system(96);
const TIME: Hypercall = Hypercall::system(201);
const CLOCK_GETTIME: Hypercall = Hypercall::system(228);
pub const HYPERCALLS: [Hypercall; 3] = [GETTIMEOFDAY, TIME, CLOCK_GETTIME];

/// Such a clock tells no more than the TSC, which any virtine can read.
pub fn is_monotonic(clock: libc::clockid_t) -> bool {
    [libc::CLOCK_MONOTONIC, libc::CLOCK_MONOTONIC_COARSE, libc::CLOCK_MONOTONIC_RAW]
        .contains(&clock)
}

pub fn answer(request: &mut Request<'_>) -> Result<i64> {
    let clock = match (request.hypercall, request.int(0)) {
        (CLOCK_GETTIME, clock @ (libc::CLOCK_REALTIME | libc::CLOCK_REALTIME_COARSE)) => clock,
        (CLOCK_GETTIME, clock) if is_monotonic(clock) => clock,
        (CLOCK_GETTIME, _) => return Ok(failure(libc::EINVAL)),
        _ => libc::CLOCK_REALTIME,
    };
    let mut now = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `now` is a valid place, and these clocks always exist.
    unsafe { libc::clock_gettime(clock, &raw mut now) };
    let [first, second, ..] = request.args;
    let (address, words, result) = match request.hypercall {
        CLOCK_GETTIME => (Some(second), &[now.tv_sec, now.tv_nsec][..], 0),
        TIME => ((first != 0).then_some(first), &[now.tv_sec][..], now.tv_sec),
        _ => ((first != 0).then_some(first), &[now.tv_sec, now.tv_nsec / 1000][..], 0),
    };
    let bytes: Vec<_> = words.iter().flat_map(|word| word.to_le_bytes()).collect();
    address.map_or(Ok(()), |address| request.vm.memory.write(address, &bytes)).map(|()| result)
}
