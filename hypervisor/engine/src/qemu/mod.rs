// SPDX-License-Identifier: MIT OR Apache-2.0

//! QEMU, as both engines that use it need it: `microvm` for x86-64, and `virt` for arm64.

mod command;
mod devices;
mod migration;
mod monitor;
mod qmp;
mod ram;
mod registers;
mod tsc;
mod version;

use std::env;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use fclab_arch::Arch;
use fclab_vmm::CpuFeatures;

pub use self::command::{Microvm, QemuCommand};
pub use self::monitor::Monitor;
pub use self::qmp::Qmp;
pub use self::ram::{QemuRam, ram_ranges};
pub use self::version::{skips_nested_paging, version};
use crate::error::Error;

/// With `-icount shift=0`, an instruction takes a nanosecond and the TSC counts nanoseconds.
const ICOUNT_TSC_KHZ: u128 = 1_000_000;
const GUEST_HZ: u128 = 250;
/// An AMD CPU with what programs, virtines and a nested KVM need. A change here moves every count.
const FIXED_CPU: &str = "qemu64-v1,ssse3=on,sse4.1=on,sse4.2=on,popcnt=on,aes=on,pclmulqdq=on,\
    xsave=on,xsaveopt=on,avx=on,avx2=on,fma=on,f16c=on,bmi1=on,bmi2=on,movbe=on,abm=on,rdrand=on,\
    rdtscp=on,fsgsbase=on,smep=on,smap=on,pdpe1gb=on,arat=on,svm=on,npt=on,vgif=on,enforce";

/// Finds QEMU: that in `FCLAB_QEMU` or `FCLAB_QEMU_ARM64`, or else the one on `PATH`.
pub fn find(arch: Arch) -> Result<PathBuf, Error> {
    let (variable, usual, package) = match arch {
        Arch::X86_64 => ("FCLAB_QEMU", "qemu-system-x86_64", "qemu-system-x86"),
        Arch::Arm64 => ("FCLAB_QEMU_ARM64", "qemu-system-aarch64", "qemu-system-arm"),
    };
    let program = env::var_os(variable).filter(|name| !name.is_empty()).unwrap_or(usual.into());
    which::which_in(&program, Some(fclab_util::search_path()), ".").map_err(|_| Error::NoQemu {
        program: program.display().to_string(),
        variable,
        install: fclab_image::install_command(&[package]),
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

/// Whether `word` is one of those whose value is measured anew in each run.
pub fn is_clock_argument(word: &str) -> bool {
    ["tsc_early_khz=", "lpj="].iter().any(|name| word.starts_with(name))
}

/// Changes whenever the file does.
pub fn file_identity(path: &Path) -> String {
    let stamp = path.metadata().ok().map(|it| (it.ino(), it.len(), it.ctime(), it.ctime_nsec()));
    format!("{path:?} {stamp:?}")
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
    /// The value of `-cpu` for arm64. At 1 GHz, the counter counts instructions under `-icount`.
    fn arm64_model(self) -> &'static str {
        match self {
            // The core of the Graviton2, on which the paper has measured.
            Self::Fixed => "neoverse-n1,cntfrq=1000000000",
            // The architecture's own cipher would take most of the time of each kernel function.
            Self::Max | Self::Host => "max,pauth-impdef=on,cntfrq=1000000000",
        }
    }

    /// The value of QEMU's `-cpu`, with these changes to its features.
    pub fn model(self, arch: Arch, features: &CpuFeatures) -> String {
        if arch == Arch::Arm64 {
            return self.arm64_model().into();
        }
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
