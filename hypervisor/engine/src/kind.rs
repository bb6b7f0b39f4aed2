// SPDX-License-Identifier: MIT OR Apache-2.0

//! The engines by name, and which of them a host can use.

use std::env;

use fclab_arch::Arch;
use fclab_vmm::{Host, HostError};
use serde::{Deserialize, Serialize};
use tracing::warn;

use crate::error::Error;
use crate::qemu::{self, QemuCpu};

/// What runs the guest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[derive(strum::Display, strum::EnumString, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum Engine {
    /// Our VMM on the host's KVM.
    Kvm,
    /// Our VMM on the KVM of a Linux that QEMU emulates.
    EmulatedKvm,
    /// QEMU's emulator alone.
    Qemu,
}

impl Engine {
    /// Every engine, the best first.
    pub const ALL: [Self; 3] = [Self::Kvm, Self::EmulatedKvm, Self::Qemu];

    /// Its name on the command line.
    pub fn name(self) -> &'static str {
        self.into()
    }

    /// Whether times in its guests say nothing about hardware.
    pub fn is_emulated(self) -> bool {
        self != Self::Kvm || fclab_vmm::is_cpu_emulated()
    }

    /// Checks, in milliseconds, that the host has what the engine needs.
    pub fn check(self) -> Result<(), Error> {
        match self {
            Self::Kvm => Ok(check_kvm()?),
            Self::EmulatedKvm | Self::Qemu => qemu::find(Arch::X86_64).map(drop),
        }
    }

    /// The only engine for arm64 guests, if the host has what it needs for them.
    pub fn for_arm64() -> Result<Self, Error> {
        qemu::find(Arch::Arm64).map(|_| Self::Qemu)
    }

    /// What the guest's Linux needs to run well on it.
    pub fn kernel_arguments(self, cpu: QemuCpu, icount: bool) -> String {
        // KVM saves and restores the TSC and kvmclock in separate calls. On a busy host they then
        // differ by a millisecond, for which the watchdog would declare the TSC unstable.
        const RESTORABLE: &str = "tsc=nowatchdog";
        match self {
            // CPUs that start together spin until their turn, all on the one emulated CPU.
            Self::EmulatedKvm => format!("{RESTORABLE} cpuhp.parallel=0"),
            Self::Qemu if cpu != QemuCpu::Host => qemu::kernel_arguments(icount),
            Self::Kvm | Self::Qemu => RESTORABLE.into(),
        }
    }

    /// The engine that `FCLAB_ENGINE` names, unless that is `auto` or unset.
    pub fn from_env() -> Result<Option<Self>, Error> {
        let name = env::var_os("FCLAB_ENGINE").filter(|name| !name.is_empty() && name != "auto");
        let parse = |name: String| name.parse().map_err(|_| Error::Variable(name));
        name.map(|name| parse(name.to_string_lossy().into())).transpose()
    }

    /// `kvm` if it can run Linux, and else `emulated-kvm`, with a warning.
    pub fn best() -> Result<Self, Error> {
        let Err(kvm) = check_kvm() else { return Ok(Self::Kvm) };
        if let Err(qemu) = Self::EmulatedKvm.check() {
            return Err(Error::NoEngine { kvm, qemu: Box::new(qemu) });
        }
        warn!("falling back to emulated-kvm, so times are emulated: {kvm}");
        Ok(Self::EmulatedKvm)
    }
}

fn check_kvm() -> Result<(), HostError> {
    Host::open()?.check_ring0()
}
