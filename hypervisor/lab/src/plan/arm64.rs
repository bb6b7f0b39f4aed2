// SPDX-License-Identifier: MIT OR Apache-2.0

//! What an arm64 guest cannot have.

use crate::error::require_vmm;
use crate::{Engine, LabError, QemuCpu, Result, VmOptions};

impl VmOptions {
    /// Refuses `what`, which steers the guest through our own VMM, unless these options allow that.
    pub fn require_vmm(&self, what: &'static str) -> Result {
        require_vmm(what, self.arch, self.icount || self.engine == Some(Engine::Qemu))
    }
}

pub fn check(options: &VmOptions) -> Result {
    let unported = [
        (options.engine == Some(Engine::Kvm), "--engine kvm"),
        (options.engine == Some(Engine::EmulatedKvm), "--engine emulated-kvm"),
        (options.qemu_cpu == QemuCpu::Host, "the host's CPU"),
        (options.cpu_features.iter().count() > 0, "--cpu-features"),
        (options.full_kernel, "--full-kernel"),
        (options.verified.is_some(), "--verified"),
        (options.pmem.is_some(), "--pmem"),
        (!options.grants.is_empty(), "--grant"),
        (!options.break_at.is_empty(), "--break"),
        (options.wait_for_debugger, "--wait-gdb"),
        (options.from.is_some(), "--from"),
        (options.checkpoints, "a checkpoint"),
    ];
    let given = unported.into_iter().find(|(is_given, _)| *is_given && !options.arch.is_native());
    given.map_or(Ok(()), |(_, what)| Err(LabError::NeedsX86(what)))
}
