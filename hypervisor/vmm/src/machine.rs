// SPDX-License-Identifier: MIT OR Apache-2.0

//! Puts the board together and runs it.

use vm_memory::GuestAddress;

use crate::arch::{self, Breakpoints, CpuModel, Cpuid, layout};
use crate::cpu::run_control::RunControl;
use crate::cpu::thread::{Shared, VcpuThreads};
use crate::devices::Board;
use crate::devices::virtio::net::Net;
use crate::memory::Vm;
use crate::snapshot::{Checkpoint, MachineState};
use crate::{
    DebugError, DebugReply, DebugRequest, EventSink, Host, MAX_CPUS, MachineConfig, MachineError,
    Payload, SnapshotError,
};

/// A running machine. Dropping it stops the vCPUs and waits for them.
///
/// Each vCPU has a thread, which is interrupted with `SIGRTMIN`. The crate installs an empty
/// handler for that signal.
pub struct Machine {
    threads: VcpuThreads,
    checkpoint: Option<Checkpoint>,
}

impl Machine {
    /// Builds a machine, loads `payload` and lets it run.
    pub fn start(
        host: &Host,
        config: &MachineConfig,
        payload: Payload<'_>,
        sink: EventSink,
    ) -> Result<Self, MachineError> {
        let max = host.kvm.get_max_vcpus().min(MAX_CPUS.into());
        if !(1..=max).contains(&config.cpus.into()) {
            return Err(MachineError::CpuCount { asked: config.cpus, max });
        }
        let (devices, max) = (Board::virtio_devices(config), layout::virtio_slots().len());
        if devices > max {
            return Err(MachineError::DeviceCount { asked: devices, max });
        }

        let (saved, image) = match payload {
            Payload::Saved { state, memory } => {
                (Some(decode(state).map_err(DebugError::from)?), Some(memory))
            }
            _ => (None, None),
        };
        let vm = Vm::new(host.create_vm()?, config.memory_bytes, config.pmem.as_deref(), image)?;
        let mut cpuid = Cpuid::new(&host.kvm, &config.cpu_features)?;
        arch::configure_vm(&vm.fd, &config.cpu_features)?;
        let entry = load(&vm, config, payload)?;
        if let Some(saved) = &saved {
            cpuid.check_covers(&saved.cpuid).map_err(DebugError::from)?;
            cpuid = saved.cpuid.clone();
        }
        let vcpus = arch::create_vcpus(&vm.fd, config.cpus, &cpuid)?;
        entry.map(|entry| arch::set_entry_point(&vcpus[0], entry)).transpose()?;
        let threads = VcpuThreads::spawn(Shared {
            board: Board::new(&vm, config, sink)?,
            run_control: RunControl::paused(vcpus.len()),
            breakpoints: Breakpoints::new(&vm.fd, vm.all_memory()),
            loans: vcpus.iter().map(|_| Default::default()).collect(),
            recorders: vcpus.iter().map(|_| Default::default()).collect(),
            exits: 0.into(),
            trap_at_first_device: config.trap_at_first_device.into(),
            model: CpuModel::new(&host.kvm, cpuid, &vcpus[0])?,
            vcpus: vcpus.into_iter().map(Into::into).collect(),
            vm,
        })?;
        saved.iter().try_for_each(|state| threads.restore(state))?;
        threads.resume();
        Ok(Self { threads, checkpoint: None })
    }

    fn board(&self) -> &Board {
        &self.threads.shared.board
    }

    /// Looks into the machine or steers it. Its memory and registers can be read even after
    /// [`Event::Stopped`](crate::Event::Stopped).
    pub fn debug(&mut self, request: DebugRequest) -> Result<DebugReply, DebugError> {
        self.threads.debug(request, &mut self.checkpoint)
    }

    /// Queues `bytes` for the guest to read from a console port. If 16 MiB pile up, the device
    /// fails, so the protocol on the port needs flow control.
    pub fn write_port(&self, port: usize, bytes: &[u8]) {
        if let Some(console) = &self.board().console {
            console.lock().with(|console, queues| console.send(queues, port, bytes));
        }
    }

    /// Queues a frame for the guest. At most [`FRAME_WINDOW`](crate::FRAME_WINDOW) may be sent
    /// ahead of [`Event::FramesTaken`](crate::Event::FramesTaken). One that does not fit the
    /// guest's buffer is dropped.
    pub fn receive_frame(&self, nic: usize, frame: Vec<u8>) {
        if let Some(nic) = self.board().nics.get(nic) {
            nic.lock().with(|nic, queues| nic.receive(queues, frame));
        }
    }

    /// Lets the guest send another [`FRAME_BATCH`](crate::FRAME_BATCH) frames.
    pub fn acknowledge_frames(&self, nic: usize) {
        if let Some(nic) = self.board().nics.get(nic) {
            nic.lock().with(Net::acknowledge);
        }
    }

    /// Answers an [`Event::DiskRequest`](crate::Event::DiskRequest) with the bytes that were read,
    /// or with `None` if it failed.
    pub fn answer_disk(&self, disk: usize, ticket: u64, data: Option<&[u8]>) {
        if let Some(disk) = self.board().disks.get(disk) {
            disk.lock().with(|disk, queues| disk.answer(queues, ticket, data));
        }
    }
}

fn decode(state: &[u8]) -> Result<MachineState, SnapshotError> {
    Ok(postcard::from_bytes(state)?)
}

/// Does the work of the firmware and the boot loader, if any, and gives the entry point.
fn load(
    vm: &Vm,
    config: &MachineConfig,
    payload: Payload<'_>,
) -> Result<Option<GuestAddress>, MachineError> {
    let entry = match payload {
        Payload::Saved { .. } => return Ok(None),
        Payload::Code(code) => arch::load_code(&vm.ram, code)?,
        Payload::Linux { kernel, initramfs, cmdline } => {
            arch::load_linux(&vm.ram, config.memory_bytes, kernel, initramfs, cmdline)?
        }
    };
    let pmem_bytes = vm.pmem.as_ref().and_then(|pmem| pmem.size().try_into().ok());
    arch::write_firmware_tables(&vm.ram, config.cpus, Board::virtio_devices(config), pmem_bytes)?;
    Ok(Some(entry))
}
