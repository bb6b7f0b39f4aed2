// SPDX-License-Identifier: MIT OR Apache-2.0

//! `devices`: each operation by its usual system call, by fastcall, by an ioctl that runs the
//! fastcall's code, and by kernel bypass.

pub mod blk;
mod bypass;
pub mod frames;
pub mod net;
pub mod pmem;
pub mod signal;
pub mod wake;

use fastcall::devices::{Device, Grant, Terms};

use crate::{Doing, Result};

/// Takes a device from its driver, and grants it.
fn take(terms: &str) -> Result<(Device, Terms)> {
    let terms: Terms = terms.parse().map_err(|error| format!("{terms}: {error}"))?;
    let device = Device::take(&terms).doing("take a device")?;
    device.grant(&terms).doing("grant a device")?;
    Ok((device, terms))
}

/// The same, and registers its fastcall.
fn open(terms: &str) -> Result<(Device, Grant)> {
    let (device, terms) = take(terms)?;
    Ok((device, Grant::open(terms.name()).doing("register a fastcall")?))
}
