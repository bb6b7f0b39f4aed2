// SPDX-License-Identifier: MIT OR Apache-2.0

//! QEMU's `microvm`, as both engines that use it need it.

mod devices;
mod monitor;
mod tsc;
mod version;

use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::Command;
use std::{env, io};

use fclab_vmm::{CpuFeatures, MIB};

pub use self::monitor::Monitor;
pub use self::version::{skips_nested_paging, version};
use crate::error::Error;
use crate::event::{Event, EventSink};
use crate::process::Launcher;

const PROGRAM: &str = "qemu-system-x86_64";
/// `microvm`'s default, SeaBIOS, puts the ACPI tables at the top of RAM. So does QEMU the initramfs
/// (`x86_load_linux()` keeps nothing free on `microvm`), and Linux may then hang on what is left of them.
const FIRMWARE: &str = "qboot.rom";
/// With `-icount shift=0`, an instruction takes a nanosecond and the TSC counts nanoseconds.
const ICOUNT_TSC_KHZ: u128 = 1_000_000;
const GUEST_HZ: u128 = 250;
/// An AMD CPU with what programs, virtines and a nested KVM need. A change here moves every count.
const FIXED_CPU: &str = "qemu64-v1,ssse3=on,sse4.1=on,sse4.2=on,popcnt=on,aes=on,pclmulqdq=on,\
    xsave=on,xsaveopt=on,avx=on,avx2=on,fma=on,f16c=on,bmi1=on,bmi2=on,movbe=on,abm=on,rdrand=on,\
    rdtscp=on,fsgsbase=on,smep=on,smap=on,pdpe1gb=on,arat=on,svm=on,npt=on,vgif=on,enforce";

/// Finds QEMU: `FCLAB_QEMU`, or else the one on `PATH`.
pub fn find() -> Result<PathBuf, Error> {
    let program = env::var_os("FCLAB_QEMU").filter(|name| !name.is_empty());
    let program = program.unwrap_or(PROGRAM.into());
    which::which_in(&program, Some(fclab_util::search_path()), ".").map_err(|_| Error::NoQemu {
        program: program.display().to_string(),
        install: fclab_image::install_command(&["qemu-system-x86"]),
    })
}

/// What Linux needs to keep time on an emulated CPU.
///
/// Calibrating the TSC against QEMU's timers can hang, and on a busy host the watchdog would
/// declare it unstable. A KVM in that Linux must not try to scale it either: without the tolerance,
/// the timer of about one nested guest in seven never fires. It offers its guests no SVM, since
/// setting KVM up a third level down would take a quarter of their boot. The last argument is our
/// patch against QEMU delivering an injected interrupt twice.
pub fn kernel_arguments(icount: bool) -> String {
    let khz = if icount { ICOUNT_TSC_KHZ } else { *tsc::KHZ };
    // Spares each further CPU its calibration. Delays only grow longer on a kernel with more HZ.
    let loops_per_jiffy = khz * 1000 / GUEST_HZ;
    format!(
        "tsc_early_khz={khz} lpj={loops_per_jiffy} tsc=reliable no_timer_check \
         kvm.tsc_tolerance_ppm=20000 kvm_amd.nested=0 kvm_amd.exit_after_irq=1"
    )
}

/// The machine to emulate.
pub struct Microvm<'a> {
    pub cpus: u8,
    /// Whether the CPUs have a thread each, and do not take turns on one.
    ///
    /// QEMU 7.2 can keep a translation of code that another thread was just changing. Linux patches
    /// its own text while it boots, and on a busy host then dies of a stale INT3 once in about 40 boots.
    pub is_parallel: bool,
    pub memory_bytes: u64,
    pub cpu: QemuCpu,
    pub cpu_features: &'a CpuFeatures,
    pub kernel: &'a [u8],
    pub initramfs: &'a [u8],
    pub cmdline: &'a str,
    /// The kind of event that the serial port's output is.
    pub console: fn(Vec<u8>) -> Event,
}

/// QEMU's command line while it is put together.
pub struct QemuCommand {
    pub launcher: Launcher,
}

impl QemuCommand {
    pub fn new(machine: &Microvm<'_>, events: &EventSink) -> io::Result<Self> {
        let mut command = Command::new(find().map_err(io::Error::other)?);
        command.args(["-nodefaults", "-no-user-config", "-no-reboot", "-display", "none"]);
        let accelerator = match machine.cpu {
            QemuCpu::Host => "kvm",
            _ if machine.is_parallel => "tcg,thread=multi",
            _ => "tcg,thread=single",
        };
        command.args(["-machine", "microvm,acpi=on,rtc=on", "-accel", accelerator]);
        command.args(["-bios", FIRMWARE]);
        command.args(["-cpu", &machine.cpu.model(machine.cpu_features)]);
        command.args(["-smp", &machine.cpus.to_string()]);
        command.args(["-m", &format!("{}M", machine.memory_bytes / MIB)]);
        command.args(["-global", "virtio-mmio.force-legacy=false"]);
        command.args(["-device", "virtio-serial-device,max_ports=4"]);
        command.args(["-append", machine.cmdline]);

        let mut qemu = Self { launcher: Launcher::new("QEMU", command, events) };
        for (option, contents) in [("-kernel", machine.kernel), ("-initrd", machine.initramfs)] {
            let (_, path) = qemu.launcher.file(contents)?;
            qemu.args([option, &path]);
        }
        let serial = qemu.chardev("serial")?;
        qemu.args(["-serial", "chardev:serial"]);
        qemu.launcher.listen(serial, machine.console)?;
        Ok(qemu)
    }

    pub fn args<const N: usize>(&mut self, arguments: [&str; N]) {
        self.launcher.command.args(arguments);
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

/// The CPU that QEMU gives its guest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum QemuCpu {
    /// All that this QEMU can emulate.
    #[default]
    Max,
    /// A fixed list of features, so that Linux takes the same paths on every QEMU from 7.2 on.
    Fixed,
    /// The host's own, through KVM, to compare our VMM with.
    Host,
}

impl QemuCpu {
    /// The value of QEMU's `-cpu`, with these changes to its features.
    pub fn model(self, features: &CpuFeatures) -> String {
        let switch = |(name, wanted)| format!(",{name}={}", if wanted { "on" } else { "off" });
        let mut model = String::from(match self {
            // QEMU runs `rep movsb` a byte at a time. Without ERMS, Linux copies eight, unless it has
            // FSRM, which `TCG_7_0_EDX_FEATURES` in QEMU's target/i386/cpu.c offers from QEMU 8 on.
            Self::Max => "max,erms=off,fsrm=off",
            Self::Fixed => FIXED_CPU,
            Self::Host => "host",
        });
        model.extend(features.iter().map(switch));
        // Otherwise QEMU only warns of a feature that it cannot emulate.
        if features.iter().any(|(_, wanted)| wanted) {
            model.push_str(",enforce");
        }
        model
    }
}
