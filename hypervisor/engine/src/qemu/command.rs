// SPDX-License-Identifier: MIT OR Apache-2.0

//! QEMU's command line.

use std::fs::File;
use std::io;
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::sync::Arc;

use fclab_arch::Arch;
use fclab_vmm::{CpuFeatures, MIB};
use serde_json::Value;

use super::{QemuCpu, QemuRam, file_identity, find};
use crate::event::{Event, EventSink};
use crate::process::Launcher;
use crate::spec::Linux;

/// `microvm`'s default, SeaBIOS, puts the ACPI tables at the top of RAM. So does QEMU the initramfs
/// (`x86_load_linux()` keeps nothing free on `microvm`), and Linux may then hang on what is left of them.
const FIRMWARE: &str = "qboot.rom";

/// The machine to emulate.
pub struct Microvm {
    pub arch: Arch,
    pub cpus: u8,
    /// Whether the CPUs have a thread each, and do not take turns on one.
    ///
    /// QEMU 7.2 can keep a translation of code that another thread was just changing. Linux patches
    /// its own text while it boots, and on a busy host then dies of a stale INT3 once in about 40 boots.
    pub is_parallel: bool,
    pub memory_bytes: u64,
    pub cpu: QemuCpu,
    pub cpu_features: CpuFeatures,
    /// The kind of event that the serial port's output is.
    pub console: fn(Vec<u8>) -> Event,
}

impl Microvm {
    /// With the QEMU that would run it.
    pub fn identity(&self) -> String {
        let program = file_identity(&find(self.arch).unwrap_or_default());
        let (cpus, model) = (self.cpus, self.cpu.model(self.arch, &self.cpu_features));
        format!("{program} {FIRMWARE} {cpus} {model} {}", self.is_parallel)
    }
}

/// QEMU's command line while it is put together.
pub struct QemuCommand {
    pub launcher: Launcher,
    /// The RAM of a machine that is to be saved.
    pub memory: Option<Arc<File>>,
    pub ram: QemuRam,
    /// What its monitor must do before the machine runs.
    pub(super) preparations: Vec<Value>,
    virtio_devices: usize,
}

impl QemuCommand {
    pub fn booting(
        machine: &Microvm,
        linux: &Linux,
        will_save: bool,
        events: &EventSink,
    ) -> io::Result<Self> {
        let mut qemu = Self::new(machine, events)?;
        qemu.args(["-append", &linux.cmdline]);
        for (option, contents) in [("-kernel", linux.kernel.bytes()), ("-initrd", &linux.initramfs)]
        {
            let (_, path) = qemu.launcher.file(contents)?;
            qemu.args([option, &path]);
        }
        if will_save {
            qemu.share_memory(machine.memory_bytes)?;
        }
        Ok(qemu)
    }

    pub(super) fn new(machine: &Microvm, events: &EventSink) -> io::Result<Self> {
        let mut command = Command::new(find(machine.arch).map_err(io::Error::other)?);
        command.args(["-nodefaults", "-no-user-config", "-no-reboot", "-display", "none"]);
        let accelerator = match machine.cpu {
            QemuCpu::Host => "kvm",
            _ if machine.is_parallel => "tcg,thread=multi",
            _ => "tcg,thread=single",
        };
        match machine.arch {
            Arch::X86_64 => command.args(["-machine", "microvm,acpi=on,rtc=on", "-bios", FIRMWARE]),
            Arch::Arm64 => command.args(["-machine", "virt,gic-version=3,its=off,acpi=off"]),
        };
        command.args([
            "-accel",
            accelerator,
            "-cpu",
            &machine.cpu.model(machine.arch, &machine.cpu_features),
        ]);
        command.args(["-smp", &machine.cpus.to_string()]);
        command.args(["-m", &format!("{}M", machine.memory_bytes / MIB)]);
        command.args(["-global", "virtio-mmio.force-legacy=false"]);

        let launcher = Launcher::new("QEMU", command, events);
        let ram = QemuRam { arch: machine.arch, size: machine.memory_bytes, file: None };
        let mut qemu =
            Self { launcher, memory: None, ram, preparations: Vec::new(), virtio_devices: 0 };
        qemu.add_virtio("virtio-serial-device,max_ports=4");
        let serial = qemu.chardev("serial")?;
        qemu.args(["-serial", "chardev:serial"]);
        qemu.launcher.listen(serial, machine.console)?;
        Ok(qemu)
    }

    pub fn args<const N: usize>(&mut self, arguments: [&str; N]) {
        self.launcher.command.args(arguments);
    }

    /// Linux finds devices of a kind in the order in which they are added.
    pub(super) fn add_virtio(&mut self, device: &str) {
        // `virt` would fill its transports from the last one down.
        let place = match self.ram.arch {
            Arch::X86_64 => String::new(),
            Arch::Arm64 => format!(",bus=virtio-mmio-bus.{}", self.virtio_devices),
        };
        self.virtio_devices += 1;
        self.args(["-device", &format!("{device}{place}")]);
    }

    /// Adds a character device called `id`, and returns its other end.
    pub fn chardev(&mut self, id: &str) -> io::Result<UnixStream> {
        let (ours, number) = self.launcher.socket()?;
        self.args(["-chardev", &format!("socket,id={id},fd={number}")]);
        Ok(ours)
    }

    /// Adds a virtio port called `name`, and returns its other end.
    pub fn port(&mut self, name: &str) -> io::Result<UnixStream> {
        let ours = self.chardev(name)?;
        self.args(["-device", &format!("virtserialport,chardev={name},name={name}")]);
        Ok(ours)
    }
}
