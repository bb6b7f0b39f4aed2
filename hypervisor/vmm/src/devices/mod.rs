// SPDX-License-Identifier: MIT OR Apache-2.0

//! The devices, and the two buses that lead to them.
//!
//! A device does its work on the thread of the vCPU that touched it. That needs no event loop, and
//! under nested emulation a thread switch costs more than any of the work. Only the events of network
//! and block devices leave on another thread, so that their doorbells never block.

mod event_queue;
pub mod irq;
mod serial;
pub mod virtio;

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use self::event_queue::EventQueue;
use self::irq::IrqLine;
use self::serial::{SerialPort, Uart};
use self::virtio::Device;
use self::virtio::block::Block;
use self::virtio::console::Console;
use self::virtio::mmio::{Registers, Transport};
use self::virtio::net::Net;
use crate::arch::layout::{self, SERIAL_IRQ, VIRTIO_BASE, VIRTIO_STRIDE};
use crate::arch::ports::{self, Request};
use crate::memory::Vm;
use crate::persist::{Persist, restore_all, save_all};
use crate::{Event, EventSink, MachineConfig, SnapshotError, Stop};

/// What a read gives where no device answers.
const OPEN_BUS: u8 = 0xff;

type Plugged<D> = Arc<Mutex<Transport<D>>>;
type Slot = Arc<Mutex<dyn Registers>>;

/// Everything in the machine but its CPUs and RAM.
pub struct Board {
    serial: SerialPort,
    pub console: Option<Plugged<Console>>,
    pub nics: Vec<Plugged<Net>>,
    pub disks: Vec<Plugged<Block>>,
    /// Those virtio devices again, by slot.
    slots: Vec<Slot>,
    halted: AtomicBool,
    sink: EventSink,
    queue: Option<Arc<EventQueue>>,
}

type States<D> = Vec<<Transport<D> as Persist>::State>;

#[derive(Serialize, Deserialize)]
pub struct BoardState {
    serial: <Uart as Persist>::State,
    console: States<Console>,
    nics: States<Net>,
    disks: States<Block>,
}

impl Board {
    /// How many virtio slots `config` fills.
    pub fn virtio_devices(config: &MachineConfig) -> usize {
        let console = usize::from(!config.ports.is_empty());
        console + config.nics.len() + config.disks.len()
    }

    pub fn new(vm: &Arc<Vm>, config: &MachineConfig, sink: EventSink) -> io::Result<Self> {
        let has_queue = config.nics.len() + config.disks.len() > 0;
        let queue = has_queue.then(|| EventQueue::new(Arc::clone(&sink))).transpose()?;
        let (sink, post) = queue.as_ref().map_or((Arc::clone(&sink), sink), EventQueue::sinks);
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
        Ok(Self { serial, console, nics, disks, slots, halted: false.into(), sink, queue })
    }

    pub fn port_in(&self, port: u16, data: &mut [u8]) {
        match ports::serial_register(port) {
            Some(register) => data.fill_with(|| self.serial.read(register)),
            None => data.fill(ports::read(port).unwrap_or(OPEN_BUS)),
        }
    }

    pub fn port_out(&self, port: u16, data: &[u8]) -> Option<Stop> {
        if let Some(register) = ports::serial_register(port) {
            data.iter().for_each(|&byte| self.serial.write(register, byte));
            return None;
        }
        match ports::write(port, *data.first()?)? {
            Request::PowerOff => Some(Stop::PowerOff),
            Request::Reset => Some(Stop::Reset),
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

    /// Sends all that was held back.
    pub fn flush(&self) {
        self.serial.flush();
        self.queue.iter().for_each(|queue| queue.flush());
    }

    pub fn save(&self) -> Result<BoardState, SnapshotError> {
        if self.is_halted() {
            return Err(SnapshotError::Stopped);
        }
        self.check_answered()?;
        Ok(BoardState {
            serial: self.serial.uart.lock().save(),
            console: save_all(&self.console),
            nics: save_all(&self.nics),
            disks: save_all(&self.disks),
        })
    }

    pub fn restore(&self, state: &BoardState) -> Result<(), SnapshotError> {
        self.check_answered()?;
        self.serial.uart.lock().restore(&state.serial)?;
        restore_all(self.console.as_slice(), &state.console)?;
        restore_all(&self.nics, &state.nics)?;
        restore_all(&self.disks, &state.disks)?;
        self.halted.store(false, Ordering::Release);
        Ok(())
    }

    /// Once a restore is complete, sends the frames that had waited for the owner.
    pub fn go_on(&self) {
        self.nics.iter().for_each(|nic| nic.lock().with(Net::transmit));
    }

    /// Whether a request has reached the image is known only from its answer.
    fn check_answered(&self) -> Result<(), SnapshotError> {
        let is_answered = self.disks.iter().all(|disk| disk.lock().device().is_answered());
        if is_answered { Ok(()) } else { Err(SnapshotError::Unanswered) }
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
