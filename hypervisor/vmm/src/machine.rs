// SPDX-License-Identifier: MIT OR Apache-2.0

//! Puts the board together and runs it.

use std::io;
use std::path::PathBuf;

use crate::cpu::Vcpu;
use crate::cpu::gate::Gate;
use crate::cpu::thread::{Shared, VcpuThreads};
use crate::debug::breakpoints::Breakpoints;
use crate::devices::{Board, irq};
use crate::layout::{self, KVM_TSS};
use crate::memory::Vm;
use crate::{
    BootError, CpuError, DebugError, DebugReply, DebugRequest, EventSink, Host, KvmError, MAX_CPUS,
    MachineConfig, Payload, boot,
};

/// Why a machine could not be started.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum MachineError {
    #[error("a machine here has from 1 to {max} vCPUs, not {asked}")]
    CpuCount { asked: u8, max: usize },
    #[error("a machine has room for {max} virtio devices, not {asked}")]
    DeviceCount { asked: usize, max: usize },
    #[error("cannot allocate {mib} MiB of guest memory: {cause}; ask for less")]
    Ram { mib: u64, cause: String },
    #[error("cannot map {path:?} as persistent memory: {cause}")]
    Pmem { path: PathBuf, cause: io::Error },
    #[error("cannot start a thread: {0}")]
    Thread(#[from] io::Error),
    #[error(transparent)]
    Kvm(#[from] KvmError),
    #[error(transparent)]
    Boot(#[from] BootError),
    #[error(transparent)]
    Cpu(#[from] CpuError),
}

/// A running machine. Dropping it stops the vCPUs and waits for them.
///
/// Each vCPU has a thread, which is interrupted with `SIGRTMIN`. The crate installs an empty
/// handler for that signal.
pub struct Machine {
    threads: VcpuThreads,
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

        let fd = host.create_vm()?;
        fd.set_tss_address(KVM_TSS).map_err(KvmError::of("KVM_SET_TSS_ADDR"))?;
        let vm = Vm::new(fd, config)?;
        irq::create_controllers(&vm)?;
        let entry = boot::load(&vm, config, payload, devices)?;

        let vcpus = Vcpu::create_all(host, &vm, config)?;
        vcpus[0].enter_long_mode(entry)?;
        let threads = VcpuThreads::spawn(Shared {
            board: Board::new(&vm, config, sink)?,
            gate: Gate::new(vcpus.len()),
            breakpoints: Breakpoints::new(&vm),
            exits: 0.into(),
            trap_at_first_device: config.trap_at_first_device.into(),
            vcpus,
        })?;
        Ok(Self { threads })
    }

    /// Looks into the machine or steers it. Its memory and registers can be read even after
    /// [`Event::Stopped`](crate::Event::Stopped).
    pub fn debug(&mut self, request: DebugRequest) -> Result<DebugReply, DebugError> {
        self.threads.debug(request)
    }

    /// Queues `bytes` for the guest to read from a console port. If 16 MiB pile up, the device
    /// fails, so the protocol on the port needs flow control.
    pub fn write_port(&self, port: usize, bytes: &[u8]) {
        self.threads.shared.board.write_port(port, bytes);
    }

    /// Queues a frame for the guest. At most [`FRAME_WINDOW`](crate::FRAME_WINDOW) may be sent
    /// ahead of [`Event::FramesTaken`](crate::Event::FramesTaken). One that does not fit the
    /// guest's buffer is dropped.
    pub fn receive_frame(&self, nic: usize, frame: Vec<u8>) {
        self.threads.shared.board.receive_frame(nic, frame);
    }

    /// Lets the guest send another [`FRAME_BATCH`](crate::FRAME_BATCH) frames.
    pub fn acknowledge_frames(&self, nic: usize) {
        self.threads.shared.board.acknowledge_frames(nic);
    }

    /// Answers an [`Event::DiskRequest`](crate::Event::DiskRequest) with the bytes that were read,
    /// or with `None` if it failed.
    pub fn answer_disk(&self, disk: usize, ticket: u64, data: Option<&[u8]>) {
        self.threads.shared.board.answer_disk(disk, ticket, data);
    }
}
