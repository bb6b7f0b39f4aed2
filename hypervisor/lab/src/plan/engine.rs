// SPDX-License-Identifier: MIT OR Apache-2.0

//! Chooses a guest's engine, and sets it up.

use fclab_engine::{Backend, EmulatedKvm, Kvm, Qemu};

use super::arm64;
use crate::kernel::Bundled;
use crate::{Engine, LabError, Result, VmOptions};

impl VmOptions {
    /// The engine that a guest with these options gets. A fallback to emulation gives a warning.
    pub fn choose_engine(&self) -> Result<Engine> {
        if !self.arch.is_native() {
            arm64::check(self)?;
            return Ok(Engine::for_arm64()?);
        }
        let engine = match (self.engine, self.icount) {
            (None | Some(Engine::Qemu), true) => Engine::Qemu,
            (Some(_), true) => return Err(LabError::Icount("--engine")),
            (Some(engine), false) => engine,
            (None, false) => return Ok(Engine::best()?),
        };
        Ok(engine.check().map(|()| engine)?)
    }
}

/// The outer machine of `emulated-kvm` runs the bundled kernel, so this may build that.
pub fn backend(
    engine: Engine,
    options: &VmOptions,
    cpus: u8,
    bundled: &Bundled,
) -> Result<Box<dyn Backend>> {
    let VmOptions { arch, outer_cpus, qemu_cpu: cpu, icount, .. } = *options;
    Ok(match engine {
        Engine::Kvm => Box::new(Kvm),
        Engine::Qemu => {
            Box::new(Qemu { arch, cpu, icount, is_parallel: outer_cpus > 1 && cpus > 1 })
        }
        Engine::EmulatedKvm => {
            Box::new(EmulatedKvm { kernel: bundled.image()?.boot_elf(), cpus: outer_cpus })
        }
    })
}
