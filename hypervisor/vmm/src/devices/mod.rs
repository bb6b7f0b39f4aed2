// SPDX-License-Identifier: MIT OR Apache-2.0

//! The devices, and the two buses that lead to them.
//!
//! A device does its work on the thread of the vCPU that touched it. That needs no event loop, and
//! under nested emulation a thread switch costs more than any of the work. Only the events of network
//! and block devices leave on another thread, so that their doorbells never block.

pub mod irq;
mod outbox;
pub mod power;
mod serial;
pub mod virtio;

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;

use self::irq::IrqLine;
use self::power::Request;
use self::serial::SerialPort;
use self::virtio::Device;
use self::virtio::block::Block;
use self::virtio::console::Console;
use self::virtio::mmio::{Registers, Transport};
use self::virtio::net::Net;
use crate::layout::{self, SERIAL_IRQ, SERIAL_PORT, SERIAL_PORTS, VIRTIO_BASE, VIRTIO_STRIDE};
use crate::memory::Vm;
use crate::{Event, EventSink, MachineConfig, Stop};

/// What a read gives where no device answers.
const OPEN_BUS: u8 = 0xff;
/// Linux asks this port of the chipset about each NMI, and would take an open bus for a PCI error.
const NMI_REASON_PORT: u16 = 0x61;
/// The one bit that is set is the output of the PIT, so that nothing waits for it.
const NO_NMI_REASON: u8 = 1 << 5;

type Plugged<D> = Arc<Mutex<Transport<D>>>;
type Slot = Arc<Mutex<dyn Registers>>;

/// Everything in the machine but its CPUs and RAM.
pub struct Board {
    serial: SerialPort,
    console: Option<Plugged<Console>>,
    nics: Vec<Plugged<Net>>,
    disks: Vec<Plugged<Block>>,
    /// Those virtio devices again, by slot.
    slots: Vec<Slot>,
    halted: AtomicBool,
    sink: EventSink,
}

impl Board {
    /// How many virtio slots `config` fills.
    pub fn virtio_devices(config: &MachineConfig) -> usize {
        let console = usize::from(!config.ports.is_empty());
        console + config.nics.len() + config.disks.len()
    }

    pub fn new(vm: &Arc<Vm>, config: &MachineConfig, sink: EventSink) -> io::Result<Self> {
        let (sink, post) = match config.nics.len() + config.disks.len() {
            0 => (Arc::clone(&sink), sink),
            _ => outbox::split(sink)?,
        };
        let mut slots = Vec::new();
        let console = (!config.ports.is_empty())
            .then(|| plug(vm, &mut slots, Console::new(&config.ports, Arc::clone(&sink))));
        let nics = (config.nics.iter().enumerate())
            .map(|(index, &mac)| plug(vm, &mut slots, Net::new(index, mac, Arc::clone(&post))))
            .collect();
        let disks = (config.disks.iter().enumerate())
            .map(|(index, disk)| plug(vm, &mut slots, Block::new(index, disk, Arc::clone(&post))))
            .collect();
        let serial = SerialPort::new(IrqLine::new(vm, SERIAL_IRQ), Arc::clone(&sink))?;
        Ok(Self { serial, console, nics, disks, slots, halted: false.into(), sink })
    }

    pub fn port_in(&self, port: u16, data: &mut [u8]) {
        match serial_register(port) {
            Some(register) => data.fill_with(|| self.serial.read(register)),
            None if port == NMI_REASON_PORT => data.fill(NO_NMI_REASON),
            None => data.fill(power::read(port).unwrap_or(OPEN_BUS)),
        }
    }

    pub fn port_out(&self, port: u16, data: &[u8]) -> Option<Stop> {
        if let Some(register) = serial_register(port) {
            data.iter().for_each(|&byte| self.serial.write(register, byte));
            return None;
        }
        match power::write(port, *data.first()?)? {
            Request::Stop(stop) => Some(stop),
            Request::ReportPanic => {
                self.report(Event::Panicked);
                None
            }
        }
    }

    /// Says whether a device answered.
    pub fn read(&self, address: u64, data: &mut [u8]) -> bool {
        data.fill(OPEN_BUS);
        self.slot_at(address).map(|(device, offset)| device.lock().read(offset, data)).is_some()
    }

    pub fn write(&self, address: u64, data: &[u8]) {
        if let Some((device, offset)) = self.slot_at(address) {
            device.lock().write(offset, data);
        }
    }

    fn slot_at(&self, address: u64) -> Option<(&Mutex<dyn Registers>, u32)> {
        let offset = u32::try_from(address).ok()?.checked_sub(VIRTIO_BASE)?;
        Some((self.slots.get((offset / VIRTIO_STRIDE) as usize)?, offset % VIRTIO_STRIDE))
    }

    pub fn write_port(&self, port: usize, bytes: &[u8]) {
        if let Some(console) = &self.console {
            console.lock().with(|console, queues| console.send(queues, port, bytes));
        }
    }

    pub fn receive_frame(&self, nic: usize, frame: Vec<u8>) {
        if let Some(nic) = self.nics.get(nic) {
            nic.lock().with(|nic, queues| nic.receive(queues, frame));
        }
    }

    pub fn acknowledge_frames(&self, nic: usize) {
        if let Some(nic) = self.nics.get(nic) {
            nic.lock().with(Net::acknowledge);
        }
    }

    pub fn answer_disk(&self, disk: usize, ticket: u64, data: Option<&[u8]>) {
        if let Some(disk) = self.disks.get(disk) {
            disk.lock().with(|disk, queues| disk.answer(queues, ticket, data));
        }
    }

    /// Whether the vCPUs must not run again.
    pub fn is_halted(&self) -> bool {
        self.halted.load(Ordering::Acquire)
    }

    /// Halts, and reports the reason if it is the first.
    pub fn stop(&self, reason: Stop) {
        if !self.halted.swap(true, Ordering::AcqRel) {
            self.report(Event::Stopped(reason));
        }
    }

    /// Sends an event, after all serial output that came before it.
    pub fn report(&self, event: Event) {
        self.serial.flush();
        (self.sink)(event);
    }
}

/// Puts `device` in the next slot.
fn plug<D: Device + 'static>(vm: &Arc<Vm>, slots: &mut Vec<Slot>, device: D) -> Plugged<D> {
    let slot = layout::virtio_slots().nth(slots.len()).expect("the devices were counted");
    let line = Box::new(IrqLine::new(vm, slot.irq));
    let device = Arc::new(Mutex::new(Transport::new(device, vm.ram.clone(), line)));
    slots.push(Arc::clone(&device) as Slot);
    device
}

fn serial_register(port: u16) -> Option<u8> {
    u8::try_from(port.checked_sub(SERIAL_PORT)?).ok().filter(|&offset| offset < SERIAL_PORTS)
}
