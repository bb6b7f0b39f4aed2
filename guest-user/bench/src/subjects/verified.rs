// SPDX-License-Identifier: MIT OR Apache-2.0

//! `verified`: each example of a verified fastcall, against the same C built by gcc in a module.

use std::os::fd::AsRawFd;
use std::ptr;

use fastcall::verified::Verified;

use crate::providers;
use crate::{Call, Doing, Meter, Result, checked};

/// In the module's order, each with an argument that takes it down its path of success, and its
/// first result. A bucket that gives no tokens never runs dry.
const EXAMPLES: [(&str, u64, u64); 4] =
    [("empty", 0, 0), ("counter", 7, 1), ("bucket", 0, 0), ("net_policy", 64, 443)];
/// `endbr64`, the result, and `ret`. The rest of an empty call is the dispatcher's.
const EMPTY_BODY: f64 = 3.0;

const DEVICE: &str = "/dev/fastcall-gcc";
/// `_IOR('g', 0, long)`.
const REGISTER: u64 = 0x8008_6700;

/// From the Ethernet type on: UDP from 10.0.0.2 to port 443 of 10.0.1.9.
const HEADERS: [u8; 26] =
    [8, 0, 0x45, 0, 0, 50, 0, 0, 0, 0, 64, 17, 0, 0, 10, 0, 0, 2, 10, 0, 1, 9, 4, 0, 1, 0xbb];
const HEADERS_OFFSET: usize = 14;

pub fn measure(meter: &mut Meter) -> Result {
    let number = providers::number()?;
    let device = providers::open(DEVICE)?;
    let mut dispatchers = [None; 2];
    for (request, (name, argument, first_result)) in (REGISTER..).zip(EXAMPLES) {
        let ours = Verified::get(name).doing("get a verified fastcall")?;
        let mut page = ptr::null_mut::<[u8; HEADERS.len()]>();
        // SAFETY: the request writes one address.
        let twin = checked(unsafe { libc::ioctl(device.as_raw_fd(), request, &raw mut page) })
            .doing("register a fastcall")?;
        if name == "net_policy" {
            ours.write("frame", HEADERS_OFFSET, &HEADERS).doing("write a frame")?;
            // SAFETY: the page is mapped, and no reference to it exists.
            unsafe { page.byte_add(HEADERS_OFFSET).write_volatile(HEADERS) };
        }
        let sides = [("verified", ours.index()), ("gcc", twin.cast_unsigned())];
        for ((compiler, index), dispatcher) in sides.into_iter().zip(&mut dispatchers) {
            // SAFETY: it writes only its own page.
            let call = unsafe { Call::syscall(number, [index.into(), argument]) };
            let whole = meter.call(&format!("{name}/{compiler}"), call, first_result)?;
            let (unit, is_exact) = (whole.unit.clone(), whole.is_exact);
            let least = whole.samples.iter().copied().fold(f64::INFINITY, f64::min);
            let own = least - *dispatcher.get_or_insert(least - EMPTY_BODY);
            meter.record(&format!("{name}/{compiler}-alone"), &unit, vec![own]).is_exact = is_exact;
        }
    }
    Ok(())
}
