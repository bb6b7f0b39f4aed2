// SPDX-License-Identifier: MIT OR Apache-2.0

//! Signalling an event that nobody sleeps on, and taking its count.

use fastcall::EventFd;
use rustix::event::{EventfdFlags, eventfd};
use rustix::io::{read, write};

use crate::{Doing, Meter, Result};

pub fn measure(meter: &mut Meter) -> Result {
    let event = EventFd::new().doing("make an event")?;
    meter.iter("signal/fastcall", || {
        event.signal(1).and_then(|()| event.wait()).map(drop).doing("signal")
    })?;

    let (event, mut count) = (eventfd(0, EventfdFlags::empty()).doing("make an eventfd")?, [0; 8]);
    meter.iter("signal/syscall", || {
        write(&event, &1u64.to_ne_bytes())
            .and_then(|_| read(&event, &mut count))
            .map(drop)
            .doing("signal")
    })?;
    Ok(())
}
