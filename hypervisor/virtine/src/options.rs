// SPDX-License-Identifier: MIT OR Apache-2.0

//! The settings of a pool.

use std::time::Duration;

use crate::Function;

/// When a VM is put back to its snapshot. It always is before its next call.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reset {
    /// Before the call returns.
    #[default]
    AtOnce,
    /// On a thread of the pool, if the call has written more than 64 pages. Fewer are quicker to
    /// reset than a thread is to wake.
    Background,
}

/// The limits of a [`Pool`](crate::Pool), and how it treats its VMs.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Options {
    pub(crate) memory: usize,
    pub(crate) stack: usize,
    pub(crate) time_limit: Duration,
    pub(crate) reset: Reset,
    pub(crate) keep: usize,
    pub(crate) init: Option<Function>,
}

impl Default for Options {
    fn default() -> Self {
        Self::new()
    }
}

impl Options {
    /// The defaults.
    pub const fn new() -> Self {
        Self {
            memory: 64 << 20,
            stack: 1 << 20,
            time_limit: Duration::from_secs(10),
            reset: Reset::AtOnce,
            keep: 64,
            init: None,
        }
    }

    /// Bytes of heap, which also holds the call's buffers: 256 KiB to 2 GiB, by default 64 MiB.
    /// Only pages that are touched take memory.
    pub const fn memory(self, bytes: usize) -> Self {
        Self { memory: bytes, ..self }
    }

    /// Bytes of stack: 64 KiB to 256 MiB, by default 1 MiB.
    pub const fn stack(self, bytes: usize) -> Self {
        Self { stack: bytes, ..self }
    }

    /// Wall-clock time for a call, its hypercalls included: by default 10 s. [`Duration::MAX`]
    /// means none. Start-up gets as long, but at least the default.
    pub const fn time_limit(self, time_limit: Duration) -> Self {
        Self { time_limit, ..self }
    }

    /// When VMs are reset: by default at once.
    pub const fn reset(self, reset: Reset) -> Self {
        Self { reset, ..self }
    }

    /// How many idle VMs to keep: by default 64. With 0, every call makes and destroys its own.
    pub const fn keep(self, vms: usize) -> Self {
        Self { keep: vms, ..self }
    }

    /// A function that runs once, with no arguments and no grants, before the snapshot is taken.
    /// Every call sees what it left in memory.
    pub const fn init(self, function: Function) -> Self {
        Self { init: Some(function), ..self }
    }
}
