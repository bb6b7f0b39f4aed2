// SPDX-License-Identifier: MIT OR Apache-2.0

//! Saves QEMU's machine, and starts one from what was saved.
//!
//! RAM is a file, which `x-ignore-shared` keeps out of the migration stream. A new machine maps the
//! snapshot privately in its place, so any number of them can share one.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use fclab_protocol::outer::PMEM_SLOT;
use memchr::memmem;
use serde_json::{Value, json};

use super::{Microvm, QemuCommand, Qmp};
use crate::debug_port::DEBUG_TIMEOUT;
use crate::event::EventSink;
use crate::snapshot::{MachineImage, SnapshotFile, Writer};

const POLL: Duration = Duration::from_millis(1);

fn capabilities() -> Value {
    json!({ "capabilities": [{ "capability": "x-ignore-shared", "state": true }] })
}

impl QemuCommand {
    /// The same devices must follow as in the machine that was saved.
    pub fn restoring(
        machine: &Microvm,
        file: &SnapshotFile,
        image: &MachineImage,
        events: &EventSink,
    ) -> io::Result<Self> {
        let mut qemu = Self::new(machine, events)?;
        let path = qemu.launcher.share_file(&file.file)?;
        qemu.use_as_memory(&path, machine.memory_bytes, "off");
        qemu.ram.file = Some(Arc::clone(&file.file));
        let ((mut ours, number), state) = (qemu.launcher.socket()?, image.state.clone());
        // QEMU starts while the file is checked. Without a state, it ends.
        let file = file.clone();
        thread::Builder::new().spawn(move || file.is_whole().then(|| ours.write_all(&state)))?;
        qemu.args(["-incoming", "defer"]);
        qemu.preparations = vec![
            json!({ "execute": "migrate-set-capabilities", "arguments": capabilities() }),
            // QEMU would tell each link of the move, with RARP frames that the guest never sent.
            json!({ "execute": "migrate-set-parameters", "arguments": { "announce-rounds": 0 } }),
            json!({ "execute": "migrate-incoming", "arguments": { "uri": format!("fd:{number}") } }),
        ];
        Ok(qemu)
    }

    pub(super) fn share_memory(&mut self, size: u64) -> io::Result<()> {
        let (file, path) = self.launcher.file(&[])?;
        file.set_len(size)?;
        self.use_as_memory(&path, size, "on");
        self.memory = Some(file.into());
        self.ram.file = self.memory.clone();
        Ok(())
    }

    fn use_as_memory(&mut self, path: &str, size: u64, share: &str) {
        let memory =
            format!("memory-backend-file,id=ram,mem-path={path},size={size},share={share}");
        self.args(["-object", &memory, "-machine", "memory-backend=ram"]);
    }
}

/// QEMU refuses a stream in which a shared block of RAM is at another address than in the new machine.
/// It checks that before it has loaded the BAR that places the persistent memory, which is then at 0.
fn forget_pmem_address(stream: &mut [u8]) {
    // The list of blocks comes first. Each has a name, a length and an address.
    let name = format!("0000:00:{PMEM_SLOT}/pmem");
    let entry = memmem::find(stream, name.as_bytes()).map(|start| start + name.len());
    entry.and_then(|at| stream.get_mut(at + 8..at + 16)).into_iter().for_each(|it| it.fill(0));
}

impl Qmp {
    /// The machine is not stopped first, since it would then stay so after a restore.
    pub fn save(&self, memory: &File, writer: &mut Writer<'_>) -> io::Result<MachineImage> {
        let image = self.migrate().and_then(|mut state| {
            forget_pmem_address(&mut state);
            Ok(MachineImage { memory: writer.add_file(memory)?, state: state.into() })
        });
        self.execute("cont", json!({})).and(image)
    }

    /// Leaves the machine stopped.
    fn migrate(&self) -> io::Result<Vec<u8>> {
        let ((mut ours, theirs), mut state) = (UnixStream::pair()?, Vec::new());
        self.execute("migrate-set-capabilities", capabilities())?;
        self.execute_with(Some(theirs.into()), "getfd", json!({ "fdname": "state" }))?;
        self.execute("migrate", json!({ "uri": "fd:state" }))?;
        ours.set_read_timeout(Some(DEBUG_TIMEOUT))?;
        ours.read_to_end(&mut state)?;
        let deadline = Instant::now() + DEBUG_TIMEOUT;
        loop {
            let report = self.execute("query-migrate", json!({}))?;
            match report["status"].as_str() {
                Some("completed") => return Ok(state),
                Some("active" | "device") if Instant::now() < deadline => thread::sleep(POLL),
                _ => {
                    return Err(io::Error::other(format!(
                        "QEMU cannot save its machine: {report}"
                    )));
                }
            }
        }
    }
}
