// SPDX-License-Identifier: MIT OR Apache-2.0

//! How a device saves itself.

use std::sync::Arc;

use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::SnapshotError;

/// Something whose state can be taken out and put back.
///
/// The state is what the guest could tell apart, without what the machine's configuration gives. Its
/// encoding is part of the snapshot format, so it cannot change without a new version of that.
pub trait Persist {
    type State: Serialize + DeserializeOwned;

    fn save(&self) -> Self::State;

    /// `self` is new, or has run on from any state.
    fn restore(&mut self, state: &Self::State) -> Result<(), SnapshotError>;
}

pub fn save_all<'a, T: Persist + 'a>(
    devices: impl IntoIterator<Item = &'a Arc<Mutex<T>>>,
) -> Vec<T::State> {
    devices.into_iter().map(|device| device.lock().save()).collect()
}

pub fn restore_all<T: Persist>(
    devices: &[Arc<Mutex<T>>],
    states: &[T::State],
) -> Result<(), SnapshotError> {
    same_count("devices", devices, states)?;
    devices.iter().zip(states).try_for_each(|(device, state)| device.lock().restore(state))
}

pub fn same_count<T, U>(what: &'static str, ours: &[T], saved: &[U]) -> Result<(), SnapshotError> {
    if ours.len() == saved.len() { Ok(()) } else { Err(SnapshotError::Mismatch(what)) }
}
