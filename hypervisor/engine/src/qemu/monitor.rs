// SPDX-License-Identifier: MIT OR Apache-2.0

//! QEMU's monitor: its events, and what it can do of a debugger's work.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use fclab_arch::{Arch, Cpus};
use fclab_vmm::{Chunk, DebugReply, DebugRequest, Extent, Stop};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{QemuCommand, QemuRam, Qmp, registers};
use crate::debug_port::DebugPort;
use crate::event::Event;

const UNSUPPORTED: &str = "the qemu engine can only pause and read; use emulated-kvm or kvm";

pub struct Monitor {
    pub qmp: Qmp,
    /// Locked for the whole of a request.
    pauses: Mutex<u32>,
    ram: QemuRam,
    /// Where QEMU saves memory, and its path for that.
    transfer: (File, String),
}

impl Monitor {
    pub fn add_to(qemu: &mut QemuCommand) -> io::Result<Self> {
        // A guest that has ended is kept, for the report of its crash.
        qemu.args(["-no-shutdown"]);
        // The monitor calls a triple fault a reset. Only this log tells them apart.
        let (resets, path) = qemu.launcher.file(&[])?;
        qemu.args(["-d", "cpu_reset", "-D", &path]);
        let qmp = Qmp::add_to(qemu, move |name, data| translate(name, data, &resets))?;
        Ok(Self {
            qmp,
            pauses: 0.into(),
            ram: qemu.ram.clone(),
            transfer: qemu.launcher.file(&[])?,
        })
    }

    fn execute(&self, command: &str, arguments: Value) -> Result<Value, String> {
        self.qmp.execute(command, arguments).map_err(|error| error.to_string())
    }

    fn execute_human(&self, line: &str) -> Result<Value, String> {
        self.execute("human-monitor-command", json!({ "command-line": line }))
    }

    fn read(&self, address: u64, length: usize) -> Result<Chunk, String> {
        let end = address.saturating_add(length as u64);
        if !self.ram.ranges().iter().any(|ram| ram.start <= address && end <= ram.end) {
            return Ok(Chunk::NoRam);
        }
        let (file, path) = &self.transfer;
        self.execute("pmemsave", json!({ "val": address, "size": length, "filename": path }))?;
        let mut bytes = vec![0; length];
        file.read_exact_at(&mut bytes, 0)
            .map_err(|error| format!("QEMU saved no memory: {error}"))?;
        Ok(Chunk::of(bytes))
    }
}

impl DebugPort for Monitor {
    fn request(&self, request: DebugRequest) -> Result<DebugReply, String> {
        let pauses = &mut *self.pauses.lock();
        match request {
            DebugRequest::Pause => {
                self.execute("stop", json!({}))?;
                *pauses += 1;
            }
            DebugRequest::Resume => {
                *pauses = pauses.saturating_sub(1);
                if *pauses == 0 {
                    self.execute("cont", json!({}))?;
                }
            }
            DebugRequest::Read(ranges) => {
                let chunks = ranges.into_iter().map(|(start, length)| self.read(start, length));
                return chunks.collect::<Result<_, _>>().map(DebugReply::Read);
            }
            DebugRequest::States => {
                let text = self.execute_human("info registers -a")?;
                let cpus = text.as_str().unwrap_or_default().split("CPU#").skip(1);
                return Ok(DebugReply::States(match self.ram.arch {
                    Arch::X86_64 => Cpus::X86_64(cpus.map(registers::x86_64).collect()),
                    Arch::Arm64 => Cpus::Arm64(cpus.map(registers::arm64).collect()),
                }));
            }
            DebugRequest::Detach => _ = self.execute_human("gdbserver none")?,
            _ => return Err(UNSUPPORTED.into()),
        }
        Ok(DebugReply::Done)
    }

    fn locate(&self, process: u32) -> Result<Vec<Extent>, String> {
        Ok(self.ram.locate(self.qmp.ram_base(&self.ram, process), process))
    }

    fn serve_gdb(&self, path: &str) -> Result<(), String> {
        // The stub takes the device over, and deletes it when it ends.
        let address = json!({ "type": "unix", "data": { "path": path } });
        let socket = json!({ "addr": address, "server": true, "wait": false });
        let backend = json!({ "type": "socket", "data": socket });
        self.execute("chardev-add", json!({ "id": "debugger", "backend": backend }))?;
        self.execute_human("gdbserver chardev:debugger").map(drop)
    }
}

fn translate(name: &str, data: &Value, resets: &File) -> Option<Event> {
    let was_triple_fault =
        || io::read_to_string(resets).is_ok_and(|log| log.contains("Triple fault"));
    Some(match (name, data["reason"].as_str()) {
        ("RESUME", _) => Event::Started,
        ("GUEST_PANICKED", _) => Event::Panicked,
        ("SHUTDOWN", Some("guest-shutdown")) => Event::Stopped(Stop::PowerOff),
        ("SHUTDOWN", Some("guest-reset")) if was_triple_fault() => {
            Event::Stopped(Stop::TripleFault)
        }
        ("SHUTDOWN", Some("guest-reset")) => Event::Stopped(Stop::Reset),
        _ => return None,
    })
}
