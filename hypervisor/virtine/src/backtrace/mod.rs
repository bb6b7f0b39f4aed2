// SPDX-License-Identifier: MIT OR Apache-2.0

//! Where a call failed.
//!
//! A failure only copies the registers and the top of the stack. The ELF files are read when
//! somebody asks for the frames.

mod symbols;
mod unwind;

use std::cell::RefCell;
use std::fmt;
use std::sync::Arc;

use self::symbols::Files;
use self::unwind::Thread;
use crate::error::{Error, printable};
use crate::machine::Vm;
use crate::start_up::{Module, Snapshot};

const MAX_STACK: u64 = 256 << 10;
/// Those of the generated code that calls a virtine's body. No frame of the user's lies beyond.
const ENTRIES: [&str; 2] = ["__virtine_entry_", "__virtine_serve"];

thread_local!(static LAST: RefCell<Option<Backtrace>> = const { RefCell::new(None) });

/// Where this thread's last failed call stopped, or `None` if that call failed outside its VM.
///
/// The result of a [`Task`](crate::Task) brings its backtrace along.
pub fn backtrace() -> Option<Backtrace> {
    LAST.try_with(|last| last.borrow().clone()).ok().flatten()
}

pub(crate) fn replace(backtrace: Option<Backtrace>) -> Option<Backtrace> {
    LAST.try_with(|last| last.replace(backtrace)).ok().flatten()
}

/// Notes that a call has failed outside its VM.
#[cold]
pub(crate) fn none(error: Error) -> Error {
    replace(None);
    error
}

/// The call stack of a virtine that failed. `Display` gives a line for each frame.
///
/// The virtine was free to overwrite its stack, so this is a hint and no evidence.
#[derive(Clone)]
pub struct Backtrace {
    thread: Arc<Thread>,
    modules: Arc<[Module]>,
}

/// One function of a [`Backtrace`]. An inlined function has a frame of its own.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Frame {
    /// The address of the instruction in the VM.
    pub address: u64,
    /// The function's name, if its program or library has symbols.
    pub function: Option<String>,
    /// The source file and line, if there is debug information.
    pub line: Option<(String, u32)>,
    /// The program or library, and the address as it was linked there.
    pub object: Option<(String, u64)>,
}

impl Backtrace {
    #[cold]
    pub(crate) fn capture(vm: &mut Vm, snapshot: &Snapshot) -> Option<Self> {
        let (registers, is_after_instruction) = vm.user_registers()?;
        let stack_start = registers.rsp.max(vm.memory.layout.stack.start);
        let length = snapshot.stack_pointer.saturating_sub(stack_start).min(MAX_STACK);
        let stack = vm.memory.bytes(stack_start, length).unwrap_or_default().to_vec();
        let thread = Thread { registers, is_after_instruction, stack_start, stack };
        Some(Self { thread: thread.into(), modules: snapshot.modules.clone() })
    }

    /// Up to 64 calls, from the innermost. It reads debug information, which takes milliseconds.
    pub fn frames(&self) -> Vec<Frame> {
        let contents: Vec<_> = self.modules.iter().map(|_| Default::default()).collect();
        let files = Files::new(&self.modules, &contents);
        let addresses = self.thread.unwind(&files);
        let mut frames: Vec<_> = addresses.into_iter().flat_map(|it| files.frames(it)).collect();
        let has =
            |frame: &Frame, part: &str| frame.function.as_ref().is_some_and(|it| it.contains(part));
        if let Some(entry) = frames.iter().position(|it| ENTRIES.iter().any(|name| has(it, name))) {
            frames.truncate(entry.max(1));
            // Without debug information, a C function that is inlined into its entry has that name.
            let name = frames[0].function.as_deref().and_then(|it| it.strip_prefix(ENTRIES[0]));
            frames[0].function = name.map(str::to_owned).or(frames[0].function.clone());
        }
        if let Some(panic) = frames.iter().rposition(|frame| has(frame, "::panicking::")) {
            frames.drain(..(panic + 1).min(frames.len() - 1));
        }
        frames
    }
}

impl fmt::Display for Backtrace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut frames = self.frames().into_iter().enumerate();
        frames.try_for_each(|(number, frame)| writeln!(f, "{number:>4}: {frame}"))
    }
}

impl fmt::Debug for Backtrace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.frames()).finish()
    }
}

impl fmt::Display for Frame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&printable(self.function.as_deref().unwrap_or("??")))?;
        match (&self.line, &self.object) {
            (Some((file, line)), _) => write!(f, " at {}:{line}", printable(file)),
            (None, Some((name, address))) => write!(f, " in {}+{address:#x}", printable(name)),
            (None, None) => write!(f, " at {:#x}", self.address),
        }
    }
}
