// SPDX-License-Identifier: MIT OR Apache-2.0

//! Messages on their way to one client. Sending never waits, so a stopped client stops nothing else.

use std::io;
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, Sender};
use std::thread;

use fclab_engine::send_with;
use fclab_protocol::wire;

use crate::control::protocol::FromServer;

/// Flow control keeps a client's backlog far below this, unless the guest ignores it.
const BACKLOG_MAX: usize = 32 << 20;

#[derive(Clone)]
pub struct Outbox {
    frames: Sender<(Vec<u8>, Option<OwnedFd>)>,
    backlog: Arc<AtomicUsize>,
    stream: Arc<UnixStream>,
}

impl Outbox {
    pub fn new(stream: UnixStream) -> io::Result<Self> {
        let (frames, queue) = mpsc::channel::<(Vec<u8>, _)>();
        let outbox = Self { frames, backlog: Arc::default(), stream: stream.into() };
        let (backlog, stream) = (Arc::clone(&outbox.backlog), Arc::clone(&outbox.stream));
        thread::Builder::new().spawn(move || {
            for (frame, descriptor) in queue {
                // The session finds out for itself that the client is gone.
                let _ = send_with(&stream, &frame, descriptor);
                backlog.fetch_sub(frame.len(), Ordering::Relaxed);
            }
        })?;
        Ok(outbox)
    }

    pub fn send(&self, message: &FromServer) {
        self.send_with(message, None);
    }

    pub fn send_with(&self, message: &FromServer, descriptor: Option<OwnedFd>) {
        match wire::encode(message) {
            Ok(frame) if self.backlog.load(Ordering::Relaxed) < BACKLOG_MAX => {
                self.backlog.fetch_add(frame.len(), Ordering::Relaxed);
                let _ = self.frames.send((frame, descriptor));
            }
            _ => self.close(),
        }
    }

    pub fn is_flushed(&self) -> bool {
        self.backlog.load(Ordering::Relaxed) == 0
    }

    pub fn close(&self) {
        let _ = self.stream.shutdown(Shutdown::Both);
    }
}
