// SPDX-License-Identifier: MIT OR Apache-2.0

//! The harness's memory, and how the host starts it.

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::{Input, List};

/// Where the harness's program is mapped. No index that a function adds to a pointer is likely to
/// lead here.
pub const IMAGE: u64 = 0xffff_d3a7_0000_0000;
/// The top of its stack.
pub const STACK_TOP: u64 = IMAGE + (1 << 20);
/// Where the instrumented copies of functions go.
pub const CODE: u64 = STACK_TOP;
/// Where the [`Workspace`] is.
pub const WORKSPACE: u64 = IMAGE + (6 << 20);
/// Of all the above.
pub const SIZE: u64 = 30 << 20;
/// A second copy of the writable regions, which keeps the state that each input starts from, is this
/// far above the offsets that they have in fastcall space.
pub const BASELINE: u64 = IMAGE + (1 << 32);

/// The return address of a function that the host starts. Nothing is mapped near it, so a function
/// that overwrites a part of it faults.
pub const RETURN_ADDRESS: u64 = IMAGE + (3 << 32) + 0x5a5b_5c5d;
/// The bytes of the NOP that follows each call of instrumented code, which returns nowhere else.
pub const LANDING: u32 = 0x5a40_1f0f;

/// In RDI at the port write that ends a run. Any other value is the vector of an exception, and RSI
/// then has its address.
pub const NO_EXCEPTION: u64 = u64::MAX;

/// The most probes, for all functions together.
pub const PROBES_MAX: usize = 4096;
/// The probes of a function start with one for its entry.
pub const ENTRY_PROBE: usize = 0;
/// This one sees each result that lies in fastcall space.
pub const ADDRESS_RESULT_PROBE: usize = 1;
/// This one's higher slot has the last input whose call used up all fuel.
pub const HANG_PROBE: usize = 2;
/// These see the addresses of exceptions.
pub const FAULT_PROBES: core::ops::Range<usize> = 3..16;
/// The first probe that is in the function's code.
pub const FIRST_CODE_PROBE: usize = FAULT_PROBES.end;

/// The calls and backward jumps that one input may make.
pub const FUEL_MAX: u64 = 1 << 18;

/// What RDI holds at the entry point.
#[derive(Clone, Copy)]
#[repr(u64)]
pub enum Command {
    /// Load descriptor tables that catch exceptions, and fill in [`Workspace::out_of_fuel`].
    Enter,
    /// Run candidates, and then mutants until the plan's work is done.
    Fuzz,
    /// Run the first candidate, and leave its effects until the next command. RAX is then 1 if all
    /// its calls have returned.
    Prepare,
}

/// An instrumented function.
#[repr(C)]
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
pub struct Function {
    /// 0 if this state has no such fastcall.
    pub entry: u64,
    /// Its first argument.
    pub constants: u64,
    /// A multiple of 8.
    pub first_probe: usize,
    /// A multiple of 8.
    pub probe_count: usize,
}

/// Bytes of fastcall space.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, FromBytes, IntoBytes, Immutable)]
pub struct Span {
    /// From the start of the space.
    pub offset: u32,
    /// How many.
    pub size: u32,
}

impl Span {
    /// Whether `inner` lies wholly in it.
    pub fn covers(self, inner: Self) -> bool {
        u64::from(inner.offset.wrapping_sub(self.offset)) + u64::from(inner.size)
            <= self.size.into()
    }
}

/// The numbers of a [`Plan`].
#[repr(C)]
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
pub struct Settings {
    /// Where fastcall space starts.
    pub space: u64,
    /// The stack pointer with which the dispatcher would call a function.
    pub stack_top: u64,
    /// The host's number for the state, which goes into each new [`Entry`].
    pub state: u64,
    /// Decides the mutations.
    pub seed: u64,
    /// How much fuel to use.
    pub work: u64,
}

/// What the host asks for.
#[repr(C)]
pub struct Plan {
    /// Its numbers.
    pub settings: Settings,
    /// What can be called.
    pub functions: List<Function, 256>,
    /// Every region that functions can write.
    pub writable: List<Span, 1024>,
    /// The parts of them that the process can write too.
    pub shared: List<Span, 256>,
    /// The places there that functions are known to read.
    pub fields: List<Span, 256>,
    /// Numbers that functions compare with.
    pub dictionary: List<u64, 256>,
    /// Inputs to mutate besides the corpus. There is at least one.
    pub seeds: List<Entry, 32>,
    /// Inputs to run as they are.
    pub candidates: List<Entry, 256>,
}

/// An input of the corpus.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Entry {
    /// The fuel that it needs.
    pub cost: u64,
    /// From [`Settings::state`].
    pub state: u64,
    /// It ends with the call that has put it here.
    pub input: Input,
}

/// What a batch has done.
#[repr(C)]
pub struct Report {
    /// Calls that were made.
    pub calls: u64,
    /// Inputs that were run.
    pub inputs: u64,
    /// The candidates among them. The rest must wait for another batch.
    pub candidates: u64,
    /// The slots of the corpus that have changed.
    pub changed: List<u16, { 2 * PROBES_MAX }>,
}

/// All that the harness keeps. It starts as zeros.
///
/// A *probe* is a place in instrumented code that yields a number: how often a branch went one way,
/// the address of an access, or the difference of two compared values. The corpus has two slots for
/// each probe, with the inputs that gave its lowest and its highest number. So it has a fixed size.
///
/// Instrumented code has the fuel in XMM2, and the address of the next entry of `log` in XMM3.
#[repr(C, align(0x10000))]
pub struct Workspace {
    /// The stores since the baseline. It fills 64 KiB, so that 16-bit arithmetic wraps in it.
    pub log: [Span; 8192],
    /// Not zero for each probe that the call has passed.
    pub hits: [[u8; 8]; PROBES_MAX / 8],
    /// The number of each of them. The others have 0.
    pub values: [u64; PROBES_MAX],
    /// For the host: where instrumented code jumps when its fuel is gone.
    pub out_of_fuel: u64,
    /// For the host.
    pub report: Report,
    /// From the host.
    pub plan: Plan,
    /// The last mutant of the batch that ran to its end.
    pub sample: Entry,
    /// The lowest and the highest number of each probe, or `[0, 0]` and not `is_seen`.
    pub extremes: [[u64; 2]; PROBES_MAX],
    /// Whether any call has passed the probe.
    pub is_seen: [u8; PROBES_MAX],
    /// Whether a slot is among those of the report.
    pub is_reported: [u8; 2 * PROBES_MAX],
    /// The slots that are worth mutating.
    pub parents: List<u16, { 2 * PROBES_MAX }>,
    /// Fuel that may be spent on long inputs.
    pub credit: i64,
    /// The entries of `log` that are in use, unless it has wrapped.
    pub logged: usize,
    /// By slot.
    pub corpus: [Entry; 2 * PROBES_MAX],
}

const _: () = assert!(WORKSPACE + size_of::<Workspace>() as u64 <= IMAGE + SIZE);
