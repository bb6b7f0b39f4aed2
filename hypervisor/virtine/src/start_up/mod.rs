// SPDX-License-Identifier: MIT OR Apache-2.0

//! Runs a program once, up to `main`, and keeps the result as a snapshot.
//!
//! Page tables never change under a running VM. So start-up has a VM of its own, in which the
//! program and the space for libraries are writable and executable. The rights that the loader
//! asks for are only noted, and hold in the VMs that are made from the snapshot.

mod files;
mod kernel;
mod launch;
mod modules;
mod stack;
mod statics;

use std::fs::File;
use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use memmap2::MmapMut;

use self::kernel::Kernel;
use self::launch::Launch;
pub use self::modules::Module;
use self::statics::Statics;
use crate::address::{EXECUTE, PAGE, READ, WRITE, index};
use crate::heap::Heap;
use crate::image::{Plugin, keep_loaded, memory_file};
use crate::machine::{self, Cpu, Layout, SnapshotMemory, Template, Vm, stubs};
use crate::stdout::Canary;
use crate::{Error, Function, Image, ImageError, Options, Result};

/// What every call starts from.
pub struct Snapshot {
    pub memory: SnapshotMemory,
    template: Template,
    pub stack_pointer: u64,
    pub biases: Biases,
    pub statics: Statics,
    pub modules: Arc<[Module]>,
    pub plugin: Option<Plugin>,
    pub stdout_canary: Option<Canary>,
}

/// Where the program and each of the image's other objects were loaded, if they were.
#[derive(Clone)]
pub struct Biases(Vec<Option<u64>>);

impl Biases {
    #[inline]
    pub fn locate(&self, function: Function) -> Result<u64> {
        match self.0.get(function.object) {
            Some(Some(bias)) => Ok(bias.wrapping_add(function.address)),
            _ => Err(ImageError::NotLinked.into()),
        }
    }

    fn has(&self, object: usize) -> bool {
        self.0[object].is_some()
    }
}

impl Snapshot {
    pub fn take(image: &Image, options: &Options) -> Result<Self> {
        // The crate's threads would be left without their code.
        static IS_KEPT: AtomicBool = AtomicBool::new(false);
        if !IS_KEPT.swap(true, Relaxed) {
            keep_loaded(Self::take as *const ());
        }
        // The reserve makes each VM slower to create, so only a program that asks for one gets it.
        let mut wants_reserve = false;
        let first = Self::take_with(image, options, &mut wants_reserve);
        if wants_reserve { Self::take_with(image, options, &mut true) } else { first }
    }

    /// Gives the program a reserve if `reserve` is set, and sets that if the program missed one.
    fn take_with(image: &Image, options: &Options, reserve: &mut bool) -> Result<Self> {
        let program = (image.elf.bias + image.elf.segments[0].memory.start) & !(PAGE - 1);
        let program = program..image.elf.bias + image.elf.end();
        let layout = Layout::new(program.end, options, *reserve)?;
        let mut open = layout.clone();
        open.grant(&program, READ | WRITE | EXECUTE);
        open.grant(&layout.libraries, READ | WRITE | EXECUTE);

        let (file, mut map) = create_memory(open.size()).map_err(Error::host("map a snapshot"))?;
        stubs::install(&mut map);
        let template = Template {
            system: machine::system_pages(&open),
            heap: Heap::new(layout.heap.clone(), layout.reserve.clone()).into(),
            holes: [&layout.heap, &layout.reserve].map(|it| index(it.start)..index(it.end)).into(),
            layout: open.into(),
            cpu: Cpu::default(),
            has_clock: false,
        };
        let mut vm = Vm::new(map, &template)?;
        let stack_pointer = layout.stack.end;
        let mut kernel = Kernel::new(image, layout, program);
        let limit = options.time_limit.max(Options::new().time_limit);
        vm.alarm.arm(limit);
        let started = vm.probe().and_then(|()| {
            let mut launch =
                Launch { image, vm: &mut vm, kernel: &mut kernel, stack_pointer, plugin: None };
            Ok((launch.run(options.init)?, launch.stack_pointer, launch.plugin))
        });
        let started = vm.disarm(limit, started);
        *reserve = vm.heap.unreserved().is_some();
        let (stdout_canary, stack_pointer, plugin) = started.map_err(|error| match error {
            Error::Image(_) | Error::Host { .. } => error,
            cause => Error::StartUp { cause: cause.into(), output: kernel.output() },
        })?;
        let (heap, cpu, has_clock) = (vm.heap.snapshot().into(), vm.cpu, vm.has_clock);
        drop(vm);

        let (layout, biases, modules) = kernel.finish();
        // SAFETY: nothing else has the file, and all later mappings of it are private.
        let memory = unsafe { SnapshotMemory::new(file, &layout, stack_pointer) };
        let memory = memory.map_err(Error::host("map a snapshot"))?;
        let (system, holes) = (machine::system_pages(&layout), memory.holes.clone().into());
        Ok(Self {
            memory,
            template: Template { layout: layout.into(), system, heap, holes, cpu, has_clock },
            stack_pointer,
            statics: Statics::new(image, &biases, cpu.thread_pointer),
            plugin,
            biases,
            modules: modules.into(),
            stdout_canary,
        })
    }

    /// A new VM, which shares each page with the snapshot until it writes to it.
    pub fn spawn(&self) -> Result<Vm> {
        let map = self.memory.copy().map_err(Error::host("map a virtine's memory"))?;
        Vm::new(map, &self.template)
    }
}

fn create_memory(size: u64) -> io::Result<(File, MmapMut)> {
    let file = memory_file()?;
    file.set_len(size)?;
    // SAFETY: nothing else has the file.
    unsafe { MmapMut::map_mut(&file) }.map(|map| (file, map))
}
