// SPDX-License-Identifier: MIT OR Apache-2.0

//! Reads what a running VM has kept of its command's output and of its console.

use std::thread;
use std::time::Duration;

use fclab_probe::TargetError;
use tracing::warn;

use super::{Connection, out_of_turn};
use crate::control::protocol::{Answer, Log, ToServer};
use crate::sinks;

const FOLLOW_POLL: Duration = Duration::from_millis(50);

impl Connection {
    /// Gives `take` what is kept of a log, until it returns `false`. Where some is missing, there is a
    /// warning. If it `follows`, it goes on until the VM has ended, and `take` gets an empty piece
    /// whenever there is nothing new.
    pub fn read_log(
        &self,
        log: Log,
        follows: bool,
        mut take: impl FnMut(&[u8]) -> bool,
    ) -> Result<(), TargetError> {
        let (mut position, mut end) = (0, None);
        while follows || end.is_none_or(|end| position < end) {
            let piece = match self.ask(&ToServer::Log { log, position, follows }) {
                Ok(Answer::Log(piece)) => piece,
                Ok(_) => return Err(out_of_turn()),
                Err(TargetError::Gone(_)) if follows => break,
                Err(error) => return Err(error),
            };
            if piece.start > position {
                warn!("{}", sinks::gap_message(piece.start - position));
            }
            position = piece.start + piece.bytes.len() as u64;
            end.get_or_insert(piece.total);
            if !take(&piece.bytes) {
                break;
            }
            if follows && position >= piece.total {
                thread::sleep(FOLLOW_POLL);
            }
        }
        Ok(())
    }
}
