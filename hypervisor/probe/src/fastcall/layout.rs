// SPDX-License-Identifier: MIT OR Apache-2.0

//! All that the probe assumes of the kernel's fastcall code: its symbols, its structs, its sizes
//! and its registers. After a change to any of these in the kernel, this is the file to edit.
//!
//! Offsets and the number of table entries come from debug information, and need no edit.

use crate::Register::{self, *};
use crate::linux::layout;

/// The system call entries of a kernel with fastcalls on, one for each CPU.
pub const STUBS: &str = "fastcall_stubs";
pub const STUB_SIZE: u64 = 32;
/// What a stub overwrites on its way to the dispatcher. It means nothing to a fastcall.
pub const STUB_REGISTER: iced_x86::Register = iced_x86::Register::R9;
/// The dispatcher's first instruction.
pub const DISPATCHER: &str = "fastcall_dispatch";
/// The dispatcher's full path and its light one, which a kernel may lack.
pub const DISPATCHER_PATHS: [&str; 2] = [DISPATCHER, "fastcall_dispatch_light"];
/// On each path, the instruction after the call of the function.
pub const DISPATCHER_RETURNS: [&str; 2] =
    ["fastcall_dispatch_return", "fastcall_dispatch_light_return"];
/// On each path, the instruction that returns to user mode.
pub const DISPATCHER_EXITS: [&str; 2] =
    ["fastcall_dispatch_sysret", "fastcall_dispatch_light_sysret"];
pub const DISPATCHER_END: &str = "fastcall_dispatch_end";
/// Handles an exception in a fastcall. Its first argument is the vector.
pub const EXCEPTION_HANDLER: &str = "fastcall_exception";
/// Registers a fastcall. Its first two arguments are the provider and the function.
pub const REGISTER_FUNCTION: &str = "fastcall_register";
/// What `munmap` takes as the length of a handle.
pub const HANDLE_LENGTH: u64 = 4096;
/// The page tables of the space that all processes without fastcalls share.
pub const EMPTY_TREE: &str = "fastcall_empty_tree";
/// The list of its regions. A kernel without the list has only the header, at the start.
pub const EMPTY_REGIONS: &str = "fastcall_empty_regions";
/// The page that this space has for a table.
pub const EMPTY_TABLE: &str = "empty_zero_page";

/// arm64 has no empty space. This has the bytes that fastcall space takes from the user's half.
pub const ARM64_RESERVED: &str = "fastcall_reserved";
/// The one mutex under which all of its spaces are created. A mutex starts with its owner.
pub const ARM64_CREATION_LOCK: &str = "fastcall_creation_mutex";
/// [`DISPATCHER`] and the first of [`DISPATCHER_RETURNS`] in its second dispatcher, for KPTI.
pub const TRAMPOLINE_DISPATCHER: &str = "fastcall_tramp_dispatch";
pub const TRAMPOLINE_RETURN: &str = "fastcall_tramp_dispatch_return";

/// Where a caller puts the index.
pub const INDEX_REGISTER: Register = Rdi;
/// Where it puts the arguments.
pub const ARGUMENT_REGISTERS: [Register; 4] = [Rsi, Rdx, R10, R8];
/// The other registers that a caller chooses freely, and that the dispatcher leaves alone.
pub const PRESERVED_REGISTERS: [Register; 6] = [Rbx, Rbp, R12, R13, R14, R15];
/// Holds the return address in the dispatcher, and the third argument in a function that is not
/// light.
pub const REUSED_REGISTER: Register = Rcx;

/// The bytes of a table entry. A fault's text is checked against this before a kernel is known.
pub const ENTRY_SIZE: u64 = 128;
/// All that one fastcall can map.
pub const SLOT_SIZE: u64 = 16 << 20;
/// A call leaves something in this many bytes at the start of a `caller` region or the top of a stack.
pub const CALLER_SIZE: u64 = 64;
/// Three for each of the most CPUs that Linux supports, and then some.
pub const REGION_LIMIT: usize = 1 << 15;
/// All that is mapped lies in 4 GiB.
pub const REGION_SIZE_LIMIT: u64 = 1 << 32;

pub const ROLE_ENUM: &str = "fastcall_role";
pub const ROLE_PREFIX: &str = "FASTCALL_ROLE_";
pub const REGION_LENGTH: &str = "fastcall_region.length";
pub const IS_LIGHT: &str = "fastcall.light";
pub const TREE_ROOT: &str = "fastcall_tree.root";
/// The owners of the mutexes for creating a space and for changing one. PREEMPT_RT has none.
pub const LOCK_OWNERS: [&str; 2] = ["mm_struct.context.lock.owner", "fastcall_space.lock.owner"];
/// In the arguments of [`REGISTER_FUNCTION`].
pub const REGISTRATION_NAMES: [&str; 2] = ["fastcall_provider.name", "fastcall_function.name"];

layout!(CallLayout {
    space: "mm_struct.context.fastcall",
    slots: "fastcall_space.slots",
    cpus: "fastcall_space.cpus",
    caller: "fastcall_cpu.caller",
    caller_ip: "fastcall_caller.ip",
    caller_index: "fastcall_caller.index",
    handle: "fastcall.handle",
    name: "fastcall.name",
    provider: "fastcall.provider_name",
    text: "fastcall.text",
    text_size: "fastcall.text_size",
    function: "fastcall.function",
});

layout!(RegionLayout {
    common_regions: "fastcall_space.regions",
    own_regions: "fastcall.regions",
    node: "fastcall_region.node",
    start: "fastcall_region.addr",
    size: "fastcall_region.size",
    role: "fastcall_region.role",
    user_address: "fastcall_region.user_addr",
    view: "fastcall_region.view",
});

layout!(TableLayout {
    limit: "fastcall_table.limit",
    entries: "fastcall_table.entries",
    function: "fastcall_entry.function",
    constants: "fastcall_entry.constants",
});

// What a kernel with a light path has in the table's header, by index.
layout!(HeaderLayout {
    constants: "fastcall_table.constants",
    full_limits: "fastcall_table.full_limits",
});

/// The types above that a core carries.
pub const CORE_TYPES: [&str; 9] = [
    "fastcall",
    "fastcall_caller",
    "fastcall_cpu",
    "fastcall_entry",
    "fastcall_region",
    "fastcall_role",
    "fastcall_space",
    "fastcall_table",
    "fastcall_tree",
];
