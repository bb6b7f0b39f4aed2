// SPDX-License-Identifier: MIT OR Apache-2.0

//! A PC with hardware-reduced ACPI, no PCI and no firmware.

mod acpi;
mod boot;
mod breakpoints;
mod cpuid;
mod emulate;
mod features;
mod host;
mod image;
mod inject;
pub mod layout;
mod loan;
mod long_mode;
mod mwait;
pub mod ports;
mod registers;
mod state;
mod step;
mod vcpu;
mod vm;
mod xstate;

pub use self::boot::{load_code, load_linux, write_firmware_tables};
pub use self::breakpoints::Breakpoints;
pub use self::cpuid::Cpuid;
pub use self::emulate::emulate;
pub use self::features::{CpuFeatures, FeatureError};
pub use self::host::{
    FCLAB_RING0_PROBE, REQUIRED_CAPS, RING0_TEST_OUTPUT, is_cpu_emulated, is_pvm,
};
pub use self::image::{ImageError, KernelFormat, KernelImage};
pub use self::inject::{flush_tlb, inject_exception, inject_nmi};
pub use self::loan::Loan;
pub use self::long_mode::set_entry_point;
pub use self::mwait::can_offer_mwait;
pub use self::registers::{
    program_counter, read_general, read_state, set_regs, translate, write_state,
};
pub use self::state::{CpuModel, Platform, VcpuState, is_in_nested_guest};
pub use self::step::{debug_control, fetch, finish_step, may_be_interrupted, set_debug};
pub use self::vcpu::create_vcpus;
pub use self::vm::configure_vm;
