// SPDX-License-Identifier: MIT OR Apache-2.0

//! VMs that wait for calls.

mod idle;
mod instance;

use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;
use std::{fmt, mem};

use self::idle::Vms;
pub use self::instance::Instance;
use crate::call::{Answer, Frame};
use crate::fork::Process;
use crate::machine::{self, Vm};
use crate::start_up::Snapshot;
use crate::{Arg, Backtrace, Error, Function, Grants, Image, Options, Reset, Result};
use crate::{backtrace, cancel};

/// A snapshot of a started [`Image`], and the VMs that run calls from it.
///
/// Any number of threads may call at once, and each call has a VM to itself.
///
/// ```no_run
/// use virtine::{Arg, Image, Options, Pool};
///
/// // size_t shout(char *text, size_t length), in a program built by `cc shout.c -o shout`
/// let image = Image::open("shout")?;
/// let shout = image.function("shout")?;
/// let pool = Pool::new(&image, Options::new().memory(1 << 20))?;
///
/// let mut text = *b"hello";
/// let changed = pool.call(shout, &mut [Arg::InOut(&mut text), Arg::Int(5)])?;
/// assert_eq!((changed, &text), (5, b"HELLO"));
/// # Ok::<(), virtine::Error>(())
/// ```
pub struct Pool {
    vms: Arc<Vms>,
    cleaner: Option<(Process, JoinHandle<()>)>,
}

impl Pool {
    /// Starts the program and takes the snapshot. VMs are made as calls need them.
    pub fn new(image: &Image, options: Options) -> Result<Self> {
        let vms = Arc::new(Vms::new(Snapshot::take(image, &options)?, options));
        let mut cleaner = None;
        if vms.options.reset == Reset::Background {
            let vms = vms.clone();
            let thread = machine::spawn("virtine-reset", move || vms.clean())?;
            cleaner = Some((Process::current(), thread));
        }
        Ok(Self { vms, cleaner })
    }

    /// Calls `function` with up to six arguments and no hypercalls. Returns `rax`, of which only
    /// as many bits count as the function's result has.
    pub fn call(&self, function: Function, args: &mut [Arg<'_>]) -> Result<u64> {
        self.call_with(&mut Grants::new(), function, args)
    }

    /// The same, with the hypercalls in `grants`.
    pub fn call_with(
        &self,
        grants: &mut Grants<'_>,
        function: Function,
        args: &mut [Arg<'_>],
    ) -> Result<u64> {
        self.with_vm(|vm, _| {
            let mut frame = self.frame();
            frame.copy_in(vm, args)?;
            let result = self.enter(vm, &frame, grants, function)?;
            frame.copy_out(vm, args).map(|()| result)
        })
    }

    /// For the C runtime: a call whose arguments are buffers of these `sizes`. `write` gets each with
    /// its number, as zeros in the VM's memory, and `read` gets all of them after the call.
    #[doc(hidden)]
    pub fn call_in_place<T, const COUNT: usize>(
        &self,
        grants: &mut Grants<'_>,
        function: Function,
        sizes: [usize; COUNT],
        mut write: impl FnMut(usize, &mut [u8]),
        read: impl FnOnce([&[u8]; COUNT]) -> T,
    ) -> Result<T> {
        self.with_vm(|vm, _| {
            let (mut frame, mut buffers) = (self.frame(), [&[][..]; COUNT]);
            for (place, size) in sizes.into_iter().enumerate() {
                frame.args[place] = frame.allocate_zeros(vm, size as u64)?;
                write(place, vm.memory.bytes_mut(frame.args[place], size as u64)?);
            }
            self.enter(vm, &frame, grants, function)?;
            for (place, buffer) in buffers.iter_mut().enumerate() {
                *buffer = vm.memory.bytes(frame.args[place], sizes[place] as u64)?;
            }
            Ok(read(buffers))
        })
    }

    fn enter(
        &self,
        vm: &mut Vm,
        frame: &Frame,
        grants: &mut Grants<'_>,
        function: Function,
    ) -> Result<u64> {
        let (function, limit) =
            (self.snapshot().biases.locate(function)?, self.options().time_limit);
        enter(vm, frame, function, limit, &mut |it| grants.answer(it)).map(|[rax, _]| rax)
    }

    /// For a pool of [`Image::own`], the address at which its virtines have the `length` bytes that
    /// the host has at `pointer`. They must be code, a static, or a thread-local of this thread.
    pub fn address_of(&self, pointer: *const u8, length: usize) -> Option<u64> {
        self.snapshot().statics.locate(pointer.addr() as u64, length as u64)
    }

    /// Whether [`Image::own_with`] would now give this pool's image for `pointer`. That ends when
    /// `dlclose` and `dlopen` put another library in the place of one that the image has.
    pub fn is_for(&self, pointer: *const ()) -> bool {
        match &self.snapshot().plugin {
            Some(plugin) => plugin.has(pointer),
            None => self.address_of(pointer.cast(), 1).is_some(),
        }
    }

    /// Lends `work` the VM of this thread's [`Instance`], or else a clean one, and tells it whether
    /// the VM's state will be kept.
    #[inline]
    pub(crate) fn with_vm<T>(&self, work: impl FnOnce(&mut Vm, bool) -> Result<T>) -> Result<T> {
        let Some(mut loan) = instance::borrow() else {
            let mut vm = self.vms.take().map_err(backtrace::none)?;
            let result = work(&mut vm, false).map_err(|error| self.note(error, &mut vm));
            self.give_back(vm);
            return result;
        };
        loan.with_vm(&self.vms, |vm| work(vm, true).map_err(|error| self.note(error, vm)))
    }

    /// Keeps the backtrace of a failure.
    #[cold]
    fn note(&self, error: Error, vm: &mut Vm) -> Error {
        backtrace::replace(Backtrace::capture(vm, self.snapshot()));
        error
    }

    pub(crate) fn with_clean_vm<T>(&self, work: impl FnOnce(&mut Vm) -> Result<T>) -> Result<T> {
        let mut vm = self.vms.take()?;
        let result = work(&mut vm);
        self.give_back(vm);
        result
    }

    #[inline]
    fn give_back(&self, vm: Box<Vm>) {
        self.vms.give_back(vm, self.cleaner.as_ref().is_some_and(|it| it.0.is_current()));
    }

    #[inline]
    pub(crate) fn frame(&self) -> Frame {
        Frame::new(self.snapshot().stack_pointer)
    }

    #[inline]
    pub(crate) fn options(&self) -> &Options {
        &self.vms.options
    }

    #[inline]
    pub(crate) fn snapshot(&self) -> &Snapshot {
        &self.vms.snapshot
    }
}

/// Calls `function` until it returns, is cancelled or has used up `limit`. Gives `rax` and `rdx`.
#[inline(always)]
pub(crate) fn enter(
    vm: &mut Vm,
    frame: &Frame,
    function: u64,
    limit: Duration,
    answer: Answer<'_>,
) -> Result<[u64; 2]> {
    vm.alarm.arm(limit);
    let result = match cancel::is_possible() {
        true => cancel::watch(vm, &mut |vm| frame.call(vm, function, answer)),
        false => frame.call(vm, function, answer),
    };
    vm.disarm(limit, result).map_err(|error| explain(error, vm))
}

#[cold]
fn explain(error: Error, vm: &Vm) -> Error {
    match (error, vm.heap.unreserved()) {
        // Rust says on stderr that its allocator has failed.
        (Error::Refused { descriptor: Some(libc::STDERR_FILENO), .. }, Some(wanted))
            if !vm.memory.layout.reserve.is_empty() =>
        {
            vm.heap.no_room(wanted)
        }
        (error, _) => error,
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.vms.close();
        match self.cleaner.take() {
            Some((process, thread)) if process.is_current() => drop(thread.join()),
            of_an_ancestor => mem::forget(of_an_ancestor),
        }
    }
}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pool").field("options", self.options()).finish_non_exhaustive()
    }
}
