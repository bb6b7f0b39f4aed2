// SPDX-License-Identifier: MIT OR Apache-2.0

//! The `qemu` engine: the guest straight on QEMU.

use std::fs::File;
use std::io::{self, Write};
use std::process::Stdio;
use std::sync::Arc;
use std::thread;

use fclab_arch::Arch;
use fclab_protocol::agent::AGENT_PORT;
use fclab_protocol::files::FILES_PORT;
use fclab_vmm::{MachineConfig, PANIC_PORT};
use serde_json::{Value, json};

use super::Backend;
use crate::process::read_pieces;
use crate::qemu::{Microvm, Monitor, QemuCommand, QemuCpu};
use crate::snapshot::{MachineImage, Writer};
use crate::{AgentLink, BootSaver, Event, EventSink, Instance, Start, VmSpec};

/// QEMU alone.
pub struct Qemu {
    /// The guest's.
    pub arch: Arch,
    /// The CPU that it gives the guest.
    pub cpu: QemuCpu,
    /// Whether the guest's TSC counts instructions.
    pub icount: bool,
    /// Whether each vCPU has a thread of its own.
    pub is_parallel: bool,
}

impl Qemu {
    fn machine(&self, config: &MachineConfig) -> Microvm {
        Microvm {
            arch: self.arch,
            cpus: config.cpus,
            is_parallel: self.is_parallel,
            memory_bytes: config.memory_bytes,
            cpu: self.cpu,
            cpu_features: config.cpu_features.clone(),
            console: Event::Console,
        }
    }
}

impl Backend for Qemu {
    fn launch(&self, spec: &VmSpec, start: Start<'_>, events: &EventSink) -> io::Result<Instance> {
        let machine = self.machine(&spec.machine);
        let mut qemu = match start {
            Start::Boot { linux, will_save } => {
                QemuCommand::booting(&machine, linux, will_save, events)?
            }
            Start::Warm(file, image) => QemuCommand::restoring(&machine, file, image, events)?,
            Start::Saved(..) => return Err(io::Error::other("only our VMM restores a snapshot")),
        };
        if self.icount {
            qemu.args(["-icount", "shift=0,sleep=off"]);
        }
        // On `virt` it would need PCI. There a panic shows by its message and the reset.
        if self.arch == Arch::X86_64 {
            qemu.args([
                "-device",
                &format!("pvpanic,ioport={PANIC_PORT}"),
                "-action",
                "panic=none",
            ]);
        }

        let mut agent = qemu.port(AGENT_PORT)?;
        qemu.launcher.listen(agent.try_clone()?, Event::Agent)?;
        let mut files = qemu.port(FILES_PORT)?;
        let requests = files.try_clone()?;
        let file_server = spec.serve_files(events, move |frame| files.write_all(&frame))?;
        thread::Builder::new().spawn(move || {
            read_pieces(requests, |piece| {
                file_server.push(piece);
                true
            });
        })?;

        let devices = &spec.devices;
        (0..).zip(&devices.links).try_for_each(|(index, link)| qemu.add_nic(index, link))?;
        let mut reveals = Vec::new();
        for (index, disk) in devices.disks.iter().enumerate() {
            reveals.extend(qemu.add_disk(index, disk, start.will_save())?);
        }
        devices.pmem.iter().try_for_each(|file| qemu.add_pmem(file))?;

        let monitor = Arc::new(Monitor::add_to(&mut qemu)?);
        let saver =
            |memory| Arc::new(Saver { monitor: Arc::clone(&monitor), memory, reveals }) as _;
        Ok(Instance {
            agent: AgentLink::new(move |frame| agent.write_all(&frame))?,
            boot_saver: qemu.memory.take().map(saver),
            process: qemu.launcher.spawn(Stdio::null())?,
            debug: monitor,
            vmm: None,
        })
    }

    fn identity(&self) -> String {
        format!("qemu {} {}", self.machine(&MachineConfig::default()).identity(), self.icount)
    }
}

struct Saver {
    monitor: Arc<Monitor>,
    memory: Arc<File>,
    /// The options that give each disk its image.
    reveals: Vec<Value>,
}

impl BootSaver for Saver {
    fn save(&self, writer: &mut Writer<'_>) -> io::Result<MachineImage> {
        self.monitor.qmp.save(&self.memory, writer)
    }

    fn reveal_disks(&self) -> io::Result<()> {
        self.monitor.qmp.execute("blockdev-reopen", json!({ "options": self.reveals })).map(drop)
    }
}
