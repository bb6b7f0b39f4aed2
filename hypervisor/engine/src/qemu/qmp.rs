// SPDX-License-Identifier: MIT OR Apache-2.0

//! The channel to QEMU's monitor.

use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::mpsc::{self, Receiver};

use fclab_vmm::MIB;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{QemuCommand, QemuRam};
use crate::debug_port::DEBUG_TIMEOUT;
use crate::descriptors::send_with;
use crate::event::Event;

pub struct Qmp(Mutex<Channel>);

struct Channel {
    socket: UnixStream,
    answers: Receiver<Value>,
    last_id: u64,
}

impl Qmp {
    /// `translate` gets the name and the data of each of QEMU's events.
    pub fn add_to(
        qemu: &mut QemuCommand,
        mut translate: impl FnMut(&str, &Value) -> Option<Event> + Send + 'static,
    ) -> io::Result<Self> {
        let mut socket = qemu.chardev("monitor")?;
        // QEMU reports events only after the first command, so it waits for the last to run.
        qemu.args(["-qmp", "chardev:monitor", "-S"]);
        let [first, last] = ["qmp_capabilities", "cont"].map(|name| json!({ "execute": name }));
        for command in [&first].into_iter().chain(&qemu.preparations).chain([&last]) {
            socket.write_all(command.to_string().as_bytes())?;
        }

        let ((answered, answers), input) = (mpsc::channel(), BufReader::new(socket.try_clone()?));
        qemu.launcher.read_with(move |events| {
            for line in input.lines().map_while(Result::ok) {
                let message: Value = serde_json::from_str(&line).unwrap_or_default();
                let event = match (message["event"].as_str(), message["error"]["desc"].as_str()) {
                    (Some(name), _) => translate(name, &message["data"]),
                    _ if message["id"].is_u64() => answered.send(message).ok().and(None),
                    (_, error) => error.map(|it| Event::Failed(format!("QEMU cannot start: {it}"))),
                };
                event.map(&**events);
            }
        })?;
        Ok(Self(Mutex::new(Channel { socket, answers, last_id: 0 })))
    }

    pub fn execute(&self, command: &str, arguments: Value) -> io::Result<Value> {
        self.execute_with(None, command, arguments)
    }

    /// Where `process` has the RAM. `None` if it is not QEMU itself, as with a script that starts
    /// QEMU in a container.
    pub fn ram_base(&self, ram: &QemuRam, process: u32) -> Option<u64> {
        let thread = self.execute("query-cpus-fast", json!({})).ok()?[0]["thread-id"].as_u64()?;
        Path::new(&format!("/proc/{process}/task/{thread}")).exists().then_some(())?;
        // ROMs lie over parts of the first megabyte.
        let probe = ram.ranges().first()?.start + MIB;
        let command = json!({ "command-line": format!("gpa2hva {probe:#x}") });
        let answer = self.execute("human-monitor-command", command).ok()?;
        let (_, address) = answer.as_str()?.trim_end().rsplit_once(" is 0x")?;
        u64::from_str_radix(address, 16).ok()?.checked_sub(MIB)
    }

    /// Passes `fd` along.
    pub(super) fn execute_with(
        &self,
        fd: Option<OwnedFd>,
        command: &str,
        arguments: Value,
    ) -> io::Result<Value> {
        let Channel { socket, answers, last_id } = &mut *self.0.lock();
        *last_id += 1;
        let request = json!({ "execute": command, "arguments": arguments, "id": last_id });
        // If that fails, the answers end too.
        let _ = send_with(socket, request.to_string().as_bytes(), fd);
        loop {
            let answer = answers.recv_timeout(DEBUG_TIMEOUT);
            let mut answer = answer.map_err(|_| io::Error::other("QEMU does not answer"))?;
            match answer["error"]["desc"].as_str() {
                _ if answer["id"] != *last_id => {}
                Some(it) => {
                    return Err(io::Error::other(format!("QEMU refused `{command}`: {it}")));
                }
                None => return Ok(answer["return"].take()),
            }
        }
    }
}
