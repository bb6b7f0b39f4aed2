// SPDX-License-Identifier: MIT OR Apache-2.0

//! The agent's connection to the host.

use std::fs::File;
use std::sync::OnceLock;

use fclab_protocol::agent::{FromGuest, FromJob, JobId};
use fclab_protocol::wire;
use parking_lot::Mutex;

use crate::AgentError;
use crate::files::Files;
use crate::kernel_log::KernelLog;

pub struct Host {
    port: Mutex<File>,
    log: Option<KernelLog>,
    /// There from the preload on.
    pub files: OnceLock<Files>,
    /// Until then, the log stays in the guest. A warm start would lose what was sent before it.
    is_set_up: OnceLock<()>,
}

impl Host {
    pub fn new(port: File) -> Self {
        let (files, is_set_up) = Default::default();
        Self { port: Mutex::new(port), log: KernelLog::open(), files, is_set_up }
    }

    pub fn send(&self, message: &FromGuest) {
        // If the host is gone, the main loop finds out.
        let _ = wire::send(&*self.port.lock(), message);
    }

    /// Ends a set-up.
    pub fn conclude(&self, result: Result<(), AgentError>) {
        self.forward_log();
        self.send(
            &result.map_or_else(|it| FromGuest::Failed(it.to_string()), |()| FromGuest::Ready),
        );
        let _ = self.is_set_up.set(());
    }

    pub fn report(&self, id: JobId, event: FromJob) {
        self.send(&FromGuest::Job(id, event));
    }

    /// Returns once the host has been sent all that the kernel has logged.
    pub fn forward_log(&self) {
        if let Some(log) = &self.log {
            log.forward(|lines| self.send(&FromGuest::KernelLog(lines)));
        }
    }

    pub fn read_log_ahead(&self) {
        self.log.iter().for_each(KernelLog::read_ahead);
    }

    pub fn follow_log(&self) {
        while let Some(log) = &self.log {
            log.wait();
            self.is_set_up.wait();
            self.forward_log();
        }
    }
}
