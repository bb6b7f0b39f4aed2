// SPDX-License-Identifier: MIT OR Apache-2.0

//! The `kvm` engine: our VMM on the host's KVM.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use fclab_vmm::MachineConfig;
use fclab_vmm_program::{Boot, Source};
use xxhash_rust::xxh3::xxh3_128;

use super::Backend;
use crate::process::Launcher;
use crate::{EventSink, Instance, Start, VmSpec, Vmm, vmm};

/// Our VMM on the host's KVM.
pub struct Kvm;

impl Backend for Kvm {
    fn launch(&self, spec: &VmSpec, start: Start<'_>, events: &EventSink) -> io::Result<Instance> {
        let mut launcher = Launcher::new("the VMM", vmm::PROGRAM.command()?, events);
        let source = match start {
            Start::Boot { linux, .. } => Source::Linux {
                kernel: launcher.file(linux.kernel.bytes())?.1.into(),
                initramfs: launcher.file(&linux.initramfs)?.1.into(),
                cmdline: linux.cmdline.clone(),
            },
            Start::Warm(file, _) if !file.is_whole() => {
                return Err(io::ErrorKind::InvalidData.into());
            }
            Start::Warm(file, image) | Start::Saved(file, image, _) => {
                vmm::saved_source(launcher.share_file(&file.file)?.into(), file, image)
            }
        };
        let pmem = spec.devices.pmem.as_ref().map(|file| launcher.share_file(file)).transpose()?;
        let machine = MachineConfig { pmem: pmem.map(Into::into), ..spec.machine.clone() };
        let (ours, theirs) = UnixStream::pair()?;
        let vmm = Vmm::connect(&mut launcher, ours, spec, start, Some(Boot { machine, source }))?;
        let boot_saver = start.will_save().then(|| Arc::clone(&vmm) as _);
        Instance::of_vmm(vmm, launcher.spawn(OwnedFd::from(theirs).into())?, boot_saver)
    }

    fn identity(&self) -> String {
        format!("kvm {:x}", xxh3_128(vmm::PROGRAM.bytes))
    }
}
