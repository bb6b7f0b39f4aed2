// SPDX-License-Identifier: MIT OR Apache-2.0

//! COM1, the kernel's console. It works from the guest's first instruction.

use std::convert::Infallible;
use std::io::{self, Write};
use std::sync::mpsc::{self, SyncSender};
use std::sync::{Arc, Weak};
use std::time::Duration;
use std::{mem, thread};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use vm_superio::serial::{NoEvents, SerialState};
use vm_superio::{Serial, Trigger};

use super::irq::{IrqLine, Line};
use crate::persist::Persist;
use crate::{Event, EventSink, SnapshotError};

const LINE_MAX: usize = 1024;
/// How long an unfinished line is held back. A guest that hangs in mid-line loses nothing.
const FLUSH_DELAY: Duration = Duration::from_millis(50);

pub struct Uart(Serial<IrqLine, NoEvents, Lines>);

pub struct SerialPort {
    pub uart: Arc<Mutex<Uart>>,
}

impl SerialPort {
    pub fn new(irq: IrqLine, sink: EventSink) -> io::Result<Self> {
        let (unfinished, alarms) = mpsc::sync_channel(1);
        let lines = Lines { pending: Vec::new(), unfinished, sink };
        let uart = Arc::new(Mutex::new(Uart(Serial::new(irq, lines))));
        let weak: Weak<_> = Arc::downgrade(&uart);
        thread::Builder::new().name("serial".into()).spawn(move || {
            for () in alarms {
                thread::sleep(FLUSH_DELAY);
                if let Some(uart) = weak.upgrade() {
                    Self { uart }.flush();
                }
            }
        })?;
        Ok(Self { uart })
    }

    pub fn read(&self, register: u8) -> u8 {
        self.uart.lock().0.read(register)
    }

    pub fn write(&self, register: u8, value: u8) {
        // Neither the line nor the writer can fail.
        let _ = self.uart.lock().0.write(register, value);
    }

    pub fn flush(&self) {
        self.uart.lock().0.writer_mut().send();
    }
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "SerialState")]
struct Fields {
    baud_divisor_low: u8,
    baud_divisor_high: u8,
    interrupt_enable: u8,
    interrupt_identification: u8,
    line_control: u8,
    line_status: u8,
    modem_control: u8,
    modem_status: u8,
    scratch: u8,
    in_buffer: Vec<u8>,
}

#[derive(Serialize, Deserialize)]
pub struct UartState(#[serde(with = "Fields")] SerialState);

impl Persist for Uart {
    type State = UartState;

    fn save(&self) -> UartState {
        UartState(self.0.state())
    }

    fn restore(&mut self, UartState(state): &UartState) -> Result<(), SnapshotError> {
        self.0.writer_mut().send();
        let (irq, lines) = (self.0.interrupt_evt().clone(), self.0.writer().clone());
        let uart = Serial::from_state(state, irq, NoEvents, lines);
        self.0 = uart.map_err(|_| SnapshotError::Mismatch("registers of the serial port"))?;
        Ok(())
    }
}

impl Trigger for IrqLine {
    type E = Infallible;

    fn trigger(&self) -> Result<(), Infallible> {
        self.set(true);
        self.set(false);
        Ok(())
    }
}

/// Gathers single bytes into lines, since an event may cross a slow link.
#[derive(Clone)]
struct Lines {
    pending: Vec<u8>,
    unfinished: SyncSender<()>,
    sink: EventSink,
}

impl Lines {
    fn send(&mut self) {
        if !self.pending.is_empty() {
            (self.sink)(Event::Serial(mem::take(&mut self.pending)));
        }
    }
}

impl Write for Lines {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.pending.is_empty() {
            // If the channel is full, an alarm is already set.
            let _ = self.unfinished.try_send(());
        }
        self.pending.extend(bytes);
        if bytes.contains(&b'\n') || self.pending.len() >= LINE_MAX {
            self.send();
        }
        Ok(bytes.len())
    }

    /// The UART calls this after every byte.
    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
