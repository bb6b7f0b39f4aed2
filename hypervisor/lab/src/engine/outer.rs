// SPDX-License-Identifier: MIT OR Apache-2.0

//! The `emulated-kvm` engine: QEMU emulates a Linux host with SVM, whose init is our VMM.

use std::convert::Infallible;
use std::io;
use std::process::Stdio;
use std::sync::mpsc::SyncSender;

use fclab_agent::{AgentError, Context, mount_kernel_file_systems, open_port};
use fclab_vmm::{CpuFeatures, KernelImage, MIB};

use super::qemu::{self, Microvm, Qemu};
use super::{Blueprint, Running, vmm_client, vmm_process};
use crate::initramfs::Initramfs;
use crate::supervisor::News;
use crate::{cmdline, role};

const VMM_PORT: &str = "fclab.vmm";
const GUEST_KERNEL: &str = "/guest/kernel";
const GUEST_INITRAMFS: &str = "/guest/initramfs";
/// What the outer kernel and the VMM need for themselves.
const OWN_MEMORY: u64 = 128 * MIB;
/// The outer kernel guards nothing, and each mitigation costs emulated time on every exit.
const ARGUMENTS: &str = "loglevel=5 mitigations=off";

/// The emulated host.
pub struct Outer {
    /// A vmlinux, which QEMU enters by PVH without unpacking anything.
    pub kernel: KernelImage,
    /// Holds this program.
    pub initramfs: Initramfs,
    pub cpus: u8,
}

impl Outer {
    pub fn launch(&self, blueprint: &Blueprint, news: &SyncSender<News>) -> io::Result<Running> {
        let mut initramfs = self.initramfs.clone();
        initramfs.add_file(GUEST_KERNEL, blueprint.kernel.bytes())?;
        initramfs.add_file(GUEST_INITRAMFS, &blueprint.initramfs)?;
        let initramfs = initramfs.finish()?;

        let guest = blueprint.machine.memory_bytes;
        // Page structures and nested page tables grow with the guest. The root file system may
        // fill only half of the memory.
        let memory_bytes = guest + guest / 32 + OWN_MEMORY + 4 * initramfs.len() as u64;
        let clock = qemu::kernel_arguments(false);
        let machine = Microvm {
            cpus: self.cpus,
            is_parallel: true,
            memory_bytes,
            cpu_features: &CpuFeatures::default(),
            kernel: self.kernel.bytes(),
            initramfs: &initramfs,
            cmdline: &format!("{} rdinit={} {clock} {ARGUMENTS}", cmdline::COMMON, role::OUTER),
            console: News::EngineLog,
        };
        let mut qemu = Qemu::new(&machine, news)?;
        let port = qemu.port(VMM_PORT)?;
        let files = [GUEST_KERNEL, GUEST_INITRAMFS].map(Into::into);
        let (agent, debuggee) = vmm_client::connect(&mut qemu.launcher, port, blueprint, files)?;
        Ok(Running { process: qemu.launcher.spawn(Stdio::null())?, agent, debuggee })
    }
}

/// The emulated host's init. If it ends, the kernel panics and QEMU ends too.
pub fn main() -> ! {
    let serve = || -> Result<Infallible, AgentError> {
        mount_kernel_file_systems()?;
        vmm_process::serve(open_port(VMM_PORT)?).doing("serve the front end")
    };
    let Err(error) = serve();
    crate::text::notice(error);
    std::process::exit(1)
}
