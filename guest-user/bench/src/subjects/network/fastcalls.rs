// SPDX-License-Identifier: MIT OR Apache-2.0

//! The grant's two fastcalls for batches.

use std::io;

use fastcall::abi::FASTCALL_NET_SLOT_SIZE;
use fastcall::devices::Grant;
use fclab_protocol::bench::network::{BATCH, GRANT_PORT, GRANTS};

use super::Way;
use crate::{Doing, Result};

pub struct Fastcalls {
    sender: Grant,
    receiver: Grant,
}

impl Fastcalls {
    pub fn open() -> Result<Self> {
        let sender = Grant::open_sender(GRANTS[0].0).doing("register a fastcall")?;
        Ok(Self {
            sender,
            receiver: Grant::open_receiver(GRANTS[0].0).doing("register a fastcall")?,
        })
    }
}

#[allow(clippy::cast_possible_truncation, reason = "a result is at most the count")]
impl Way for Fastcalls {
    fn port(&self) -> u16 {
        GRANT_PORT
    }

    fn load(&mut self, frame: &[u8]) {
        (0..BATCH).for_each(|slot| self.sender.write(slot * FASTCALL_NET_SLOT_SIZE, frame));
    }

    fn send(&mut self, count: usize) -> io::Result<usize> {
        match self.sender.call([0, count as u64]) {
            Err(error) if error.raw_os_error() == Some(libc::ENOBUFS) => Ok(0),
            result => result.map(|sent| sent as usize),
        }
    }

    fn receive(&mut self, count: usize) -> io::Result<usize> {
        self.receiver.call([0, count as u64]).map(|received| received as usize)
    }
}

/// Asks the peer for frames in any way's name. It has a device of its own, with no interrupt.
pub struct Trigger(Grant);

impl Trigger {
    pub fn open() -> Result<Self> {
        Grant::open_sender(GRANTS[1].0).map(Self).doing("register a fastcall")
    }

    pub fn load(&self, frame: &[u8]) {
        self.0.write(0, frame);
    }

    pub fn pull(&self) -> Result {
        self.0.call([0, 1]).map(drop).doing("ask for frames")
    }
}
