// SPDX-License-Identifier: MIT OR Apache-2.0

//! Hands devices to the providers, and grants them.

use std::collections::hash_map::{Entry, HashMap};
use std::io;
use std::path::Path;

use fastcall::devices::{Device, Terms};

use crate::{AgentError, Context};

pub fn make(grants: &[String]) -> Result<(), AgentError> {
    // A device's name is gone once it has been taken.
    let mut devices = HashMap::new();
    let mut make = |text: &str| {
        if !Path::new("/sys/module/fastcall_devices").exists() {
            return Err(io::Error::other(
                "the module fastcall_devices is not loaded; it is one of the bundled providers",
            ));
        }
        let terms: Terms = text.parse().map_err(io::Error::other)?;
        match devices.entry(terms.device().to_owned()) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(Device::take(&terms)?),
        }
        .grant(&terms)
    };
    grants.iter().try_for_each(|text| make(text).doing(format_args!("grant {text}")))
}
