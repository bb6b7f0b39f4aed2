// SPDX-License-Identifier: MIT OR Apache-2.0

//! `calls`: the same three operations by every mechanism.

use std::ffi::CStr;
use std::os::fd::AsRawFd;

use fastcall::abi::{self, fastcall_twin_copy};

use crate::providers::{self, Examples, Registered};
use crate::twins::{self, Ring, Slot, Slots};
use crate::{Call, Meter, Result};

const SLOT: u32 = 1;
const SIZE: u32 = 64;

/// One operation, as each mechanism names it.
struct Operation {
    name: &'static str,
    function: *const (),
    vdso: &'static CStr,
    example: u32,
    syscall: u64,
    command: u32,
    /// Whether a size follows the slot.
    has_size: bool,
}

const OPERATIONS: [Operation; 3] = [
    Operation {
        name: "noop",
        function: twins::noop as _,
        vdso: c"__vdso_fastcall_twin_noop",
        example: abi::FASTCALL_EXAMPLES_NOOP,
        syscall: abi::FASTCALL_TWIN_NR_NOOP,
        command: abi::FASTCALL_TWIN_NOOP,
        has_size: false,
    },
    Operation {
        name: "copy64",
        function: twins::array as _,
        vdso: c"__vdso_fastcall_twin_array",
        example: abi::FASTCALL_EXAMPLES_ARRAY,
        syscall: abi::FASTCALL_TWIN_NR_ARRAY,
        command: abi::FASTCALL_TWIN_ARRAY,
        has_size: true,
    },
    Operation {
        name: "copy64-nt",
        function: twins::array_nt as _,
        vdso: c"__vdso_fastcall_twin_array_nt",
        example: abi::FASTCALL_EXAMPLES_ARRAY_NT,
        syscall: abi::FASTCALL_TWIN_NR_ARRAY_NT,
        command: abi::FASTCALL_TWIN_ARRAY_NT,
        has_size: false,
    },
];

pub fn measure(meter: &mut Meter, with_fastcalls: bool) -> Result {
    let examples = with_fastcalls.then(Examples::open).transpose()?;
    let device = providers::open(abi::FASTCALL_TWINS_PATH)?;
    let (source, mut slots): (_, Slots) = (Slot([1; 8]), [Slot([0; 8]); 64]);
    let (from, slots) = (&raw const source as u64, &raw mut slots as u64);
    let copy = fastcall_twin_copy { from, slot: SLOT, size: SIZE };
    let descriptor = device.as_raw_fd().cast_unsigned().into();
    let (slot, size) = (SLOT.into(), SIZE.into());

    for operation in OPERATIONS {
        let name = |mechanism| format!("{}/{mechanism}", operation.name);
        let arguments =
            if operation.has_size { [slot, size, from, slots] } else { [slot, from, slots, 0] };
        let request = [descriptor, operation.command.into(), &raw const copy as u64];
        let mut ring = Ring::new(&device, operation.command, copy)?;
        // SAFETY: each takes these arguments, and writes only to the slots and the ring. All that
        // they point to outlives them, and is not used in any other way meanwhile.
        let [function, vdso, syscall, ioctl, io_uring] = unsafe {
            [
                Call::function(operation.function, arguments),
                Call::function(twins::vdso(operation.vdso)?, arguments),
                Call::syscall(operation.syscall, arguments),
                Call::syscall(libc::SYS_ioctl.cast_unsigned(), request),
                Call::function(Ring::call as _, [&raw mut ring as u64]),
            ]
        };
        meter.call(&name("function"), function, 0)?;
        meter.call(&name("vdso"), vdso, 0)?;
        if let Some(examples) = &examples {
            let fastcall = examples.register(operation.example)?.call([slot, size])?;
            meter.call(&name("fastcall"), fastcall, 0)?;
        }
        meter.call(&name("syscall"), syscall, 0)?;
        meter.call(&name("ioctl"), ioctl, 0)?;
        // It allocates.
        meter.call(&name("io_uring"), io_uring, 0)?.is_exact = false;
    }
    match with_fastcalls.then(Registered::light) {
        Some(Ok(light)) => _ = meter.call("light-noop/fastcall", light.call([0, 0])?, 0)?,
        Some(Err(error)) => meter.omit(format!("a light function: {error}")),
        None => {}
    }
    Ok(())
}
