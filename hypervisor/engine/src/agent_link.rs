// SPDX-License-Identifier: MIT OR Apache-2.0

//! The channel to the guest's agent.

use std::sync::mpsc::{self, Sender, SyncSender};
use std::{io, thread};

use fclab_protocol::agent::ToGuest;
use fclab_protocol::wire;

/// How many messages may wait for a guest that is slow to read them.
const AGENT_BACKLOG: usize = 64;

/// Sends messages to the agent.
#[derive(Clone)]
pub struct AgentLink(SyncSender<Item>);

enum Item {
    Frame(Vec<u8>),
    /// To be dropped when its turn comes.
    Mark(#[expect(dead_code, reason = "only its drop counts")] Sender<()>),
}

impl AgentLink {
    /// Starts a thread that passes each message to `write`, which may block.
    pub fn new(
        mut write: impl FnMut(Vec<u8>) -> io::Result<()> + Send + 'static,
    ) -> io::Result<Self> {
        let (link, items) = mpsc::sync_channel(AGENT_BACKLOG);
        let pass_on = move |item| if let Item::Frame(frame) = item { write(frame) } else { Ok(()) };
        thread::Builder::new().spawn(move || items.into_iter().try_for_each(pass_on))?;
        Ok(Self(link))
    }

    /// Waits for room in the backlog. Fails only if the message is too long: the supervisor is the
    /// one to report a guest that is gone.
    pub fn send(&self, message: &ToGuest) -> io::Result<()> {
        wire::encode(message).map(|frame| drop(self.0.send(Item::Frame(frame))))
    }

    /// Sends `message` if that takes no waiting.
    pub fn try_send(&self, message: &ToGuest) {
        let _ = wire::encode(message).map(|frame| self.0.try_send(Item::Frame(frame)));
    }

    /// Waits until all earlier messages are written.
    pub fn flush(&self) {
        let (mark, passed) = mpsc::channel();
        drop(self.0.send(Item::Mark(mark)));
        let _ = passed.recv();
    }
}
