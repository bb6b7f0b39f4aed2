// SPDX-License-Identifier: MIT OR Apache-2.0

//! The `emulated-kvm` engine: QEMU emulates a Linux host with SVM, whose init is our VMM.

use std::process::Stdio;
use std::{io, thread};

use fclab_protocol::outer::{VMM, VMM_PORT, pmem_bar};
use fclab_util::embedded;
use fclab_util::program::Program;
use fclab_vmm::{CpuFeatures, KernelImage, MIB};

use super::Backend;
use crate::qemu::{self, Microvm, QemuCommand, QemuCpu};
use crate::{
    CONSOLE_ARGUMENTS, Event, EventSink, Initramfs, Instance, QUIET_ARGUMENT, VmSpec, vmm,
};

static INIT: Program = embedded!("fclab-outer-init");

const GUEST_KERNEL: &str = "/guest/kernel";
const GUEST_INITRAMFS: &str = "/guest/initramfs";
/// What the outer kernel and the VMM need for themselves.
const OWN_MEMORY: u64 = 128 * MIB;
/// The outer kernel guards nothing, and each mitigation costs emulated time on every exit. Nor does
/// it share memory out, and accounting for each page takes a tenth of a boot. So do the page faults
/// with which the VMM reads the guest's files, unless its heap has huge pages. The last argument is our
/// patch by which a vCPU that spins gives way to the one that it waits for.
const ARGUMENTS: &str = "mitigations=off mce=off audit=0 cgroup_disable=memory rootfstype=ramfs \
    transparent_hugepage=always kvm_amd.pause_exits=16";

/// Our patch by which KVM emulates the guest while its paging is off.
const UNPAGED_ARGUMENT: &str = "kvm_amd.emulate_unpaged=1";

/// Our VMM in an outer machine that QEMU emulates.
pub struct EmulatedKvm {
    /// The outer vmlinux, which QEMU enters by PVH without unpacking anything.
    pub kernel: KernelImage,
    /// The number of the outer machine's CPUs.
    pub cpus: u8,
}

impl Backend for EmulatedKvm {
    fn launch(&self, spec: &VmSpec, events: &EventSink) -> io::Result<Instance> {
        // Starting QEMU to ask takes about as long as packing the files.
        let version = thread::Builder::new().spawn(qemu::version)?;
        let mut initramfs = Initramfs::default();
        initramfs.add_file("/init", INIT.bytes)?;
        initramfs.add_file(VMM, vmm::PROGRAM.bytes)?;
        initramfs.add_file(GUEST_KERNEL, spec.kernel.bytes())?;
        initramfs.add_file(GUEST_INITRAMFS, &spec.initramfs)?;
        let initramfs = initramfs.finish()?;

        let guest = spec.machine.memory_bytes;
        // Page structures and nested page tables grow with the guest. The files exist both
        // packed and unpacked, and the VMM reads them once more.
        let memory_bytes = guest + guest / 32 + OWN_MEMORY + 4 * initramfs.len() as u64;
        let clock = qemu::kernel_arguments(false);
        let is_affected = qemu::skips_nested_paging(version.join().ok().flatten().as_deref());
        let unpaged = if is_affected { UNPAGED_ARGUMENT } else { "" };
        let machine = Microvm {
            cpus: self.cpus,
            is_parallel: true,
            memory_bytes,
            cpu: QemuCpu::Max,
            cpu_features: &CpuFeatures::default(),
            kernel: self.kernel.bytes(),
            initramfs: &initramfs,
            cmdline: &format!("{QUIET_ARGUMENT} {CONSOLE_ARGUMENTS} {clock} {ARGUMENTS} {unpaged}"),
            console: Event::Log,
        };
        let mut qemu = QemuCommand::new(&machine, events)?;
        let port = qemu.port(VMM_PORT)?;
        spec.devices.pmem.iter().try_for_each(|file| qemu.add_pmem(file))?;
        let pmem = spec.devices.pmem.as_ref().map(|_| pmem_bar());
        let files = [GUEST_KERNEL, GUEST_INITRAMFS].map(Into::into);
        let (agent, debug) = vmm::connect(&mut qemu.launcher, port, spec, files, pmem)?;
        Ok(Instance { process: qemu.launcher.spawn(Stdio::null())?, agent, debug })
    }
}
