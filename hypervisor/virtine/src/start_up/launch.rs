// SPDX-License-Identifier: MIT OR Apache-2.0

//! The steps that take a program from its file to the state that calls start from.

use kvm_bindings::kvm_regs;

use super::files::alias;
use super::kernel::Kernel;
use super::stack;
use crate::address::PAGE;
use crate::call::{self, Frame};
use crate::hypercall::files::path;
use crate::image::{Main, Plugin, loader_function};
use crate::machine::{Vm, stubs};
use crate::stdout::{self, Canary};
use crate::{Arg, Error, Function, Grants, Image, ImageError, Request, Result, guest};

pub struct Launch<'a, 'b> {
    pub image: &'a Image,
    pub vm: &'b mut Vm,
    pub kernel: &'b mut Kernel<'a>,
    /// Below all that start-up keeps on the stack.
    pub stack_pointer: u64,
    pub plugin: Option<Plugin>,
}

impl Launch<'_, '_> {
    pub fn run(&mut self, init: Option<Function>) -> Result<Option<Canary>> {
        let image = self.image;
        self.kernel.load(self.vm, &image.elf, (*image.bytes).as_ref(), image.elf.bias)?;
        if let Some(main) = image.main {
            self.run_to_main(main)?;
        }
        if let Some([this_crate, other]) = image.wanted {
            self.load_library(this_crate)?;
            self.load_plugin(other)?;
        }
        let own = |function: extern "C" fn()| image.function_at(function as *const ()).ok();
        if let Some(prepare) = own(guest::prepare) {
            self.call(prepare, &[])?;
        }
        let frame = Frame::new(self.stack_pointer);
        if let Some(init) = init {
            let init = self.kernel.biases.locate(init)?;
            frame.call(self.vm, init, &mut |request| Grants::new().answer(request))?;
        }
        let print = own(stdout::print_canary).filter(|_| cfg!(feature = "macros"));
        print.map(|it| Canary::place(self.vm, &frame, self.kernel.biases.locate(it)?)).transpose()
    }

    fn run_to_main(&mut self, main: Main) -> Result<()> {
        let elf = &self.image.elf;
        let entry = elf.bias.wrapping_add(elf.entry);
        let (loader, rip) = match &elf.loader {
            Some(path) => self.kernel.load_loader(self.vm, path)?,
            None => (0, entry),
        };
        let stack = stack::build(&mut self.vm.memory, self.image, loader)?;
        let mut regs = kvm_regs { rip, rsp: stack.pointer, ..Default::default() };
        let main = match main {
            Main::At(address) => elf.bias + address,
            Main::ArgumentOf(start) => {
                // Only then have the libraries their addresses.
                regs = self.run_to(regs, entry)?;
                regs = self.run_to(regs, self.kernel.biases.locate(start)?)?;
                regs.rdi
            }
        };
        self.stack_pointer = self.run_to(regs, main)?.rsp & !(PAGE - 1);
        self.vm.keep_floating_point_modes()?;
        self.vm.memory.write(stack.environment, &[0; 8])
    }

    /// Goes on from the start of one function to that of another, at `breakpoint`.
    fn run_to(&mut self, from: kvm_regs, breakpoint: u64) -> Result<kvm_regs> {
        let vm = &mut *self.vm;
        let displaced = vm.memory.bytes(breakpoint, stubs::OUT.len() as u64)?.to_vec();
        vm.memory.write(breakpoint, &stubs::OUT)?;
        // KVM would step over the last breakpoint's instruction if the guest started there.
        vm.start(kvm_regs { rip: stubs::JUMP, r11: from.rip, ..from });
        call::run(vm, &mut |request| self.kernel.answer(request))?;
        let regs = *vm.regs();
        let stack = &vm.memory.layout.stack;
        if !(stack.start + PAGE..stack.end).contains(&regs.rsp) || !vm.stopped_at(breakpoint) {
            return Err(Error::PrivilegedInstruction { at: regs.rip });
        }
        vm.memory.write(breakpoint, &displaced)?;
        Ok(kvm_regs { rip: breakpoint, ..regs })
    }

    fn load_plugin(&mut self, object: usize) -> Result<()> {
        let before = self.kernel.biases.clone();
        if !before.has(object) {
            self.load_library(object)?;
            let Image { objects, unloads, .. } = self.image;
            let new =
                (0..objects.len()).filter(|&it| self.kernel.biases.has(it) && !before.has(it));
            let opened = new.map(|it| objects[it].clone()).collect();
            self.plugin = Some(Plugin::new(objects[object].clone(), opened, *unloads));
        }
        Ok(())
    }

    /// Loads what the host has loaded with `dlopen`.
    fn load_library(&mut self, object: usize) -> Result<()> {
        if self.kernel.biases.has(object) || self.dlopen(object, libc::RTLD_LOCAL)? {
            return Ok(());
        }
        // It may use the symbols of an earlier library that the host has opened as global.
        for earlier in 1..object {
            if !self.kernel.biases.has(earlier) {
                self.dlopen(earlier, libc::RTLD_GLOBAL)?;
            }
        }
        if self.dlopen(object, libc::RTLD_LOCAL)? {
            return Ok(());
        }
        let text = self.call(self.image.function_at(loader_function(c"dlerror"))?, &[])?;
        let (name, why) = (self.image.objects[object].path.clone(), path(&self.vm.memory, text)?);
        let why = why.to_string_lossy().replace(&format!("{}: ", alias(object)), "");
        Err(ImageError::NotLoaded(name, why).into())
    }

    fn dlopen(&mut self, object: usize, scope: i32) -> Result<bool> {
        let dlopen = self.image.function_at(loader_function(c"dlopen"))?;
        let (name, flags) = (format!("{}\0", alias(object)), libc::RTLD_NOW | scope);
        let known = self.kernel.biases.clone();
        let args = [Arg::In(name.as_bytes()), Arg::Int(flags.cast_unsigned().into())];
        let is_loaded = self.call(dlopen, &args)? != 0;
        if !is_loaded {
            self.kernel.biases = known;
        }
        Ok(is_loaded)
    }

    fn call(&mut self, function: Function, args: &[Arg<'_>]) -> Result<u64> {
        let (function, mut frame) =
            (self.kernel.biases.locate(function)?, Frame::new(self.stack_pointer));
        frame.copy_in(self.vm, args)?;
        let answer = &mut |request: &mut Request<'_>| self.kernel.answer(request);
        frame.call(self.vm, function, answer).map(|[result, _]| result)
    }
}
