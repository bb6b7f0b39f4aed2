// SPDX-License-Identifier: MIT OR Apache-2.0

//! The `emulated-kvm` engine: QEMU emulates a Linux host with SVM, whose init is our VMM.

use std::fs::File;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;
use std::{io, thread};

use fclab_arch::Arch;
use fclab_protocol::outer::{VMM, VMM_PORT, pmem_bar};
use fclab_util::embedded;
use fclab_util::program::Program;
use fclab_vmm::{
    CpuFeatures, DebugReply, DebugRequest, Extent, KernelImage, Locate, MIB, MachineConfig,
};
use fclab_vmm_program::{Boot, Source};
use xxhash_rust::xxh3::xxh3_128;

use super::Backend;
use crate::qemu::{self, Microvm, QemuCommand, QemuCpu, QemuRam, Qmp};
use crate::snapshot::{MachineImage, Writer};
use crate::{
    BootSaver, CONSOLE_ARGUMENTS, DebugPort, Event, EventSink, Initramfs, Instance, Linux,
    QUIET_ARGUMENT, Start, VmSpec, Vmm, vmm,
};

static INIT: Program = embedded!("fclab-outer-init");

const GUEST_KERNEL: &str = "/guest/kernel";
const GUEST_INITRAMFS: &str = "/guest/initramfs";
const SNAPSHOT_DISK: &str = "/dev/vda";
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
///
/// A warm start restores the whole outer machine, with the VMM and its paused guest inside. A guest
/// that the user has saved goes into a new outer machine, which has the snapshot as a disk.
pub struct EmulatedKvm {
    /// The outer vmlinux, which QEMU enters by PVH without unpacking anything.
    pub kernel: PathBuf,
    /// The number of the outer machine's CPUs.
    pub cpus: u8,
}

impl Backend for EmulatedKvm {
    fn launch(&self, spec: &VmSpec, start: Start<'_>, events: &EventSink) -> io::Result<Instance> {
        let (mut qemu, source) = match start {
            Start::Warm(file, image) => {
                let machine = self.machine(image.memory.length);
                (QemuCommand::restoring(&machine, file, image, events)?, None)
            }
            Start::Boot { linux, will_save } => {
                let files =
                    [(GUEST_KERNEL, linux.kernel.bytes()), (GUEST_INITRAMFS, &linux.initramfs)];
                let [kernel, initramfs] = files.map(|(path, _)| path.into());
                let source = Source::Linux { kernel, initramfs, cmdline: linux.cmdline.clone() };
                (self.boot(spec, &files, will_save, events)?, Some(source))
            }
            Start::Saved(file, image, _) => {
                let mut qemu = self.boot(spec, &[], false, events)?;
                qemu.add_snapshot_disk(&file.file)?;
                (qemu, Some(vmm::saved_source(SNAPSHOT_DISK.into(), file, image)))
            }
        };
        let port = qemu.port(VMM_PORT)?;
        spec.devices.pmem.iter().try_for_each(|file| qemu.add_pmem(file))?;
        let pmem = spec.devices.pmem.as_ref().map(|_| pmem_bar());
        let machine = MachineConfig { pmem, ..spec.machine.clone() };
        let boot = source.map(|source| Boot { machine, source });
        let vmm = Vmm::connect(&mut qemu.launcher, port, spec, start, boot)?;

        let sleeper = matches!(start, Start::Warm(..)).then(|| Arc::clone(&vmm));
        let qmp = Qmp::add_to(&mut qemu, move |name, _| {
            sleeper.as_ref().filter(|_| name == "RESUME").map(|vmm| vmm.wake())
        })?;
        let outer = Arc::new(Outer { vmm: Arc::clone(&vmm), qmp, ram: qemu.ram });
        let saver = |memory| Arc::new(OuterSaver { outer: Arc::clone(&outer), memory }) as _;
        let (boot_saver, process) = (qemu.memory.map(saver), qemu.launcher.spawn(Stdio::null())?);
        Ok(Instance { debug: outer, ..Instance::of_vmm(vmm, process, boot_saver)? })
    }

    fn identity(&self) -> String {
        let programs = [&INIT, &vmm::PROGRAM].map(|program| xxh3_128(program.bytes));
        let (qemu, kernel) = (self.machine(0).identity(), qemu::file_identity(&self.kernel));
        format!("emulated-kvm {qemu} {kernel} {programs:x?} {ARGUMENTS}")
    }
}

impl EmulatedKvm {
    fn machine(&self, memory_bytes: u64) -> Microvm {
        Microvm {
            arch: Arch::X86_64,
            cpus: self.cpus,
            is_parallel: true,
            memory_bytes,
            cpu: QemuCpu::Max,
            cpu_features: CpuFeatures::default(),
            console: Event::Log,
        }
    }

    /// `files` are for the VMM.
    fn boot(
        &self,
        spec: &VmSpec,
        files: &[(&str, &[u8])],
        will_save: bool,
        events: &EventSink,
    ) -> io::Result<QemuCommand> {
        // Starting QEMU to ask takes about as long as packing the files.
        let version = thread::Builder::new().spawn(|| qemu::version(Arch::X86_64))?;
        let kernel = KernelImage::open(&self.kernel).map_err(io::Error::other)?;
        let mut initramfs = Initramfs::default();
        let programs = [("/init", INIT.bytes), (VMM, vmm::PROGRAM.bytes)];
        programs
            .iter()
            .chain(files)
            .try_for_each(|(path, bytes)| initramfs.add_file(path, bytes))?;
        let initramfs = initramfs.finish()?;

        let guest = spec.machine.memory_bytes * (1 + u64::from(spec.takes_checkpoints));
        // Page structures and nested page tables grow with the guest. The files exist both
        // packed and unpacked, and the VMM reads them once more.
        let memory_bytes = guest + guest / 32 + OWN_MEMORY + 4 * initramfs.len() as u64;
        let clock = qemu::kernel_arguments(false);
        let is_affected = qemu::skips_nested_paging(version.join().ok().flatten().as_deref());
        let unpaged = if is_affected { UNPAGED_ARGUMENT } else { "" };
        let cmdline = format!("{QUIET_ARGUMENT} {CONSOLE_ARGUMENTS} {clock} {ARGUMENTS} {unpaged}");
        let machine = self.machine(memory_bytes / MIB * MIB);
        QemuCommand::booting(&machine, &Linux { kernel, initramfs, cmdline }, will_save, events)
    }
}

/// A running outer machine.
struct Outer {
    vmm: Arc<Vmm>,
    qmp: Qmp,
    ram: QemuRam,
}

impl DebugPort for Outer {
    fn request(&self, request: DebugRequest) -> Result<DebugReply, String> {
        self.vmm.request(request)
    }

    fn locate(&self, process: u32) -> Result<Vec<Extent>, String> {
        let mut extents = self.vmm.extents(Locate::Physical)?;
        self.ram.translate(self.qmp.ram_base(&self.ram, process), &mut extents);
        Ok(extents)
    }
}

struct OuterSaver {
    outer: Arc<Outer>,
    memory: Arc<File>,
}

impl BootSaver for OuterSaver {
    /// QEMU cannot load a state in which its CPU runs a nested guest.
    fn save(&self, writer: &mut Writer<'_>) -> io::Result<MachineImage> {
        self.outer.vmm.while_settled(|| self.outer.qmp.save(&self.memory, writer))
    }

    fn reveal_disks(&self) -> io::Result<()> {
        self.outer.vmm.reveal_disks()
    }
}
