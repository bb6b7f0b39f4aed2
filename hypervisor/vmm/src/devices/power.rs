// SPDX-License-Identifier: MIT OR Apache-2.0

//! The I/O ports by which a guest ends its life: ACPI sleep and reset, and pvpanic.

use crate::Stop;
use crate::layout::{PANIC_PORT, RESET_PORT, SLEEP_PORT};

/// The sleep type that the DSDT gives for soft off.
pub const S5_TYPE: u8 = 5;
const SLEEP_ENABLE: u8 = 1 << 5;
/// What the sleep control register gets for soft off.
pub const SLEEP_S5: u8 = S5_TYPE << 2 | SLEEP_ENABLE;
/// What the FADT tells the guest to write to the reset register.
pub const RESET_VALUE: u8 = 1;
const PVPANIC_PANICKED: u8 = 1;

// The two older ways to reset a PC, which `reboot=k` and `reboot=p` choose.
const KEYBOARD_PORT: u16 = 0x64;
const KEYBOARD_PULSE_RESET: u8 = 0xfe;
const CHIPSET_RESET_PORT: u16 = 0xcf9;
const CHIPSET_RESET_CPU: u8 = 1 << 2;

pub enum Request {
    Stop(Stop),
    ReportPanic,
}

pub fn read(port: u16) -> Option<u8> {
    match port {
        // The events that the device takes.
        PANIC_PORT => Some(PVPANIC_PANICKED),
        SLEEP_PORT | CHIPSET_RESET_PORT => Some(0),
        // Linux waits up to 65,536 reads for the input buffer to be empty before it resets.
        KEYBOARD_PORT => Some(0xfd),
        _ => None,
    }
}

pub fn write(port: u16, value: u8) -> Option<Request> {
    let reset = Some(Request::Stop(Stop::Reset));
    match (port, value) {
        (SLEEP_PORT, SLEEP_S5) => Some(Request::Stop(Stop::PowerOff)),
        (RESET_PORT, RESET_VALUE) | (KEYBOARD_PORT, KEYBOARD_PULSE_RESET) => reset,
        (CHIPSET_RESET_PORT, _) if value & CHIPSET_RESET_CPU != 0 => reset,
        (PANIC_PORT, _) if value & PVPANIC_PANICKED != 0 => Some(Request::ReportPanic),
        _ => None,
    }
}
