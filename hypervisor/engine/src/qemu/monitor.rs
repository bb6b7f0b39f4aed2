// SPDX-License-Identifier: MIT OR Apache-2.0

//! QEMU's monitor: its events, and what it can do of a debugger's work.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::sync::mpsc::{self, Receiver, Sender};

use fclab_vmm::{Chunk, DebugReply, DebugRequest, Register, Registers, Stop, ram_ranges};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::QemuCommand;
use crate::event::{Event, EventSink};
use crate::instance::{DEBUG_TIMEOUT, DebugPort};

/// QEMU reports events only after the first command, so it waits for the second to run the guest.
const START: &[u8] = br#"{"execute": "qmp_capabilities"} {"execute": "cont"}"#;
const UNSUPPORTED: &str = "the qemu engine can only pause and read; use emulated-kvm or kvm";

struct Channel {
    socket: UnixStream,
    answers: Receiver<Value>,
    last_id: u64,
    pauses: u32,
}

pub struct Monitor {
    channel: Mutex<Channel>,
    memory_bytes: u64,
    /// Where QEMU saves memory, and its path for that.
    transfer: (File, String),
}

impl Monitor {
    pub fn add_to(qemu: &mut QemuCommand, memory_bytes: u64) -> io::Result<Self> {
        let mut socket = qemu.chardev("monitor")?;
        socket.write_all(START)?;
        // A guest that has ended is kept, for the report of its crash.
        qemu.args(["-qmp", "chardev:monitor", "-S", "-no-shutdown"]);
        // The monitor calls a triple fault a reset. Only this log tells them apart.
        let (resets, path) = qemu.launcher.file(&[])?;
        qemu.args(["-d", "cpu_reset", "-D", &path]);

        let (answered, answers) = mpsc::channel();
        let input = socket.try_clone()?;
        qemu.launcher.read_with(move |events| follow(input, &resets, &answered, events))?;
        let channel = Mutex::new(Channel { socket, answers, last_id: 0, pauses: 0 });
        Ok(Self { channel, memory_bytes, transfer: qemu.launcher.file(&[])? })
    }

    fn read(&self, channel: &mut Channel, address: u64, length: usize) -> Result<Chunk, String> {
        let end = address.saturating_add(length as u64);
        if !ram_ranges(self.memory_bytes).iter().any(|ram| ram.start <= address && end <= ram.end) {
            return Ok(Chunk::NoRam);
        }
        let (file, path) = &self.transfer;
        channel.execute("pmemsave", json!({ "val": address, "size": length, "filename": path }))?;
        let mut bytes = vec![0; length];
        file.read_exact_at(&mut bytes, 0)
            .map_err(|error| format!("QEMU saved no memory: {error}"))?;
        Ok(Chunk::of(bytes))
    }
}

impl DebugPort for Monitor {
    fn request(&self, request: DebugRequest) -> Result<DebugReply, String> {
        let channel = &mut *self.channel.lock();
        match request {
            DebugRequest::Pause => {
                channel.execute("stop", json!({}))?;
                channel.pauses += 1;
            }
            DebugRequest::Resume => {
                channel.pauses = channel.pauses.saturating_sub(1);
                if channel.pauses == 0 {
                    channel.execute("cont", json!({}))?;
                }
            }
            DebugRequest::Read(ranges) => {
                let chunks =
                    ranges.into_iter().map(|(start, length)| self.read(channel, start, length));
                return chunks.collect::<Result<_, _>>().map(DebugReply::Read);
            }
            DebugRequest::States => {
                let command = json!({ "command-line": "info registers -a" });
                let text = channel.execute("human-monitor-command", command)?;
                let cpus = text.as_str().unwrap_or_default().split("CPU#").skip(1);
                return Ok(DebugReply::States(cpus.map(parse_registers).collect()));
            }
            DebugRequest::Detach => {}
            _ => return Err(UNSUPPORTED.into()),
        }
        Ok(DebugReply::Done)
    }
}

impl Channel {
    fn execute(&mut self, command: &str, arguments: Value) -> Result<Value, String> {
        self.last_id += 1;
        let request = json!({ "execute": command, "arguments": arguments, "id": self.last_id });
        // If that fails, the answers end too.
        let _ = self.socket.write_all(request.to_string().as_bytes());
        loop {
            let mut answer =
                self.answers.recv_timeout(DEBUG_TIMEOUT).map_err(|_| "QEMU does not answer")?;
            match answer["error"]["desc"].as_str() {
                _ if answer["id"] != self.last_id => {}
                Some(error) => return Err(format!("QEMU refused `{command}`: {error}")),
                None => return Ok(answer["return"].take()),
            }
        }
    }
}

fn follow(input: UnixStream, resets: &File, answered: &Sender<Value>, events: &EventSink) {
    let was_triple_fault =
        || io::read_to_string(resets).is_ok_and(|log| log.contains("Triple fault"));
    for line in BufReader::new(input).lines().map_while(Result::ok) {
        let message: Value = serde_json::from_str(&line).unwrap_or_default();
        let event = match (message["event"].as_str(), message["data"]["reason"].as_str()) {
            (Some("GUEST_PANICKED"), _) => Event::Panicked,
            (Some("SHUTDOWN"), Some("guest-shutdown")) => Event::Stopped(Stop::PowerOff),
            (Some("SHUTDOWN"), Some("guest-reset")) if was_triple_fault() => {
                Event::Stopped(Stop::TripleFault)
            }
            (Some("SHUTDOWN"), Some("guest-reset")) => Event::Stopped(Stop::Reset),
            (Some(_), _) => continue,
            (None, _) => {
                let _ = answered.send(message);
                continue;
            }
        };
        events(event);
    }
}

/// Reads one CPU's part of `info registers`. A register that it does not show is 0.
fn parse_registers(text: &str) -> Registers {
    // As in "R8 =0000000000000001", "FS =0000 00007f0000000000 ..." and "IDT=     fffffe0000000000".
    let field = |name: &str, word: usize| {
        let label = format!("{:<3}=", name.to_ascii_uppercase());
        let value = text.split_once(&label)?.1.split_whitespace().nth(word)?;
        u64::from_str_radix(value, 16).ok()
    };
    let first = |name: &str| field(name, 0).unwrap_or(0);
    let of = |register: Register| first(register.into());
    use Register::*;
    Registers {
        general: std::array::from_fn(|index| of(Register::GENERAL[index])),
        rip: of(Rip),
        rflags: first("rfl"),
        selectors: [Cs, Ss, Ds, Es, Fs, Gs].map(|it| of(it).try_into().unwrap_or(0)),
        fs_base: field(Fs.into(), 1).unwrap_or(0),
        gs_base: field(Gs.into(), 1).unwrap_or(0),
        idt_base: first("idt"),
        cr0: of(Cr0),
        cr2: of(Cr2),
        cr3: of(Cr3),
        cr4: of(Cr4),
        efer: of(Efer),
    }
}
