// SPDX-License-Identifier: MIT OR Apache-2.0

//! A VM in the background, with a folder of names to itself.

use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;
use tempfile::{TempDir, tempdir};

use crate::support::*;

/// Stops its VM, which is called `vm`, when it is dropped.
pub struct Detached(TempDir);

impl Detached {
    pub fn new() -> Self {
        Self(tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// `fclab` in the folder, which sees only this VM.
    pub fn fclab(&self, arguments: &str) -> Command {
        let mut command = fclab(arguments);
        command.env("FCLAB_RUNTIME_DIR", self.0.path()).current_dir(&self.0);
        command
    }

    /// `fclab run --detach`, up to its options.
    pub fn run(&self, engine: &str, options: &str) -> Command {
        self.fclab(&format!("run --detach --name vm --engine {engine} --timeout 15m {options}"))
    }

    /// Builds `./known_calls` there.
    pub fn with_known_calls() -> Self {
        let this = Self::new();
        compile(&fixture("known_calls.c"), this.0.path());
        this
    }

    pub fn await_log(&self, line: &str) {
        eventually(line, || self.fclab("logs vm").finish().expect(0).contains(line));
    }

    /// What `ls` says of the VM, which is null once it has ended.
    pub fn listing(&self) -> Value {
        self.fclab("ls --json").finish().json(0)["vms"][0].clone()
    }
}

impl Drop for Detached {
    fn drop(&mut self) {
        self.fclab("stop vm").finish();
    }
}
