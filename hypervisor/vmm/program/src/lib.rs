// SPDX-License-Identifier: MIT OR Apache-2.0

//! The messages between the front end and the program `fclab-vmm`.

#![allow(missing_docs, reason = "each is a call or an event of `fclab_vmm::Machine`")]

use std::path::PathBuf;

use fclab_vmm::{DebugReply, DebugRequest, Event, MachineConfig, MemoryImage};
use serde::{Deserialize, Serialize};

/// The front end's first message. The paths are as the VMM sees them.
#[derive(Serialize, Deserialize)]
pub struct Boot {
    pub machine: MachineConfig,
    pub source: Source,
}

#[derive(Serialize, Deserialize)]
pub enum Source {
    Linux {
        kernel: PathBuf,
        initramfs: PathBuf,
        cmdline: String,
    },
    Saved {
        #[serde(with = "serde_bytes")]
        state: Vec<u8>,
        memory: MemoryImage,
    },
}

/// The front end's later messages.
#[derive(Serialize, Deserialize)]
pub enum ToVmm {
    Port {
        port: usize,
        #[serde(with = "serde_bytes")]
        bytes: Vec<u8>,
    },
    Frame {
        nic: usize,
        #[serde(with = "serde_bytes")]
        bytes: Vec<u8>,
    },
    /// Another batch of the guest's frames has left.
    FramesSent { nic: usize },
    DiskAnswer {
        disk: usize,
        ticket: u64,
        #[serde(with = "serde_bytes")]
        data: Option<Vec<u8>>,
    },
    /// Gets one [`FromVmm::Debug`] with the same number.
    Debug(u64, DebugRequest),
}

#[derive(Serialize, Deserialize)]
pub enum FromVmm {
    /// The VMM listens, and wants [`Boot`].
    Hello,
    Failed(String),
    Event(Event),
    Debug(u64, Result<DebugReply, String>),
}
