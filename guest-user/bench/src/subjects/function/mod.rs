// SPDX-License-Identifier: MIT OR Apache-2.0

//! `bench function`: a user's function, called in one way.
//!
//! A way that keeps the function's state gets the inputs once, before it is measured. The others
//! start afresh at each call, so passing the variables is part of their cost.

mod library;

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hasher};
use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::{mem, ptr, slice};

use fastcall::verified::Verified;
use fclab_protocol::bench::{Answer, Function, Way};
use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use virtine::{Arg, Image, Options, Pool};

use self::library::Library;
use crate::container::Bundle;
use crate::spawn::{in_process, in_thread};
use crate::system::set_realtime_priority;
use crate::{Call, Doing, Meter, Result};

/// How many calls are compared between the ways that keep state.
const CHECKED_CALLS: usize = 3;
/// Only the verified code is sure to return. This ends gcc's build if it does not.
const CPU_SECONDS: u64 = 10;

const DEVICE: &str = "/dev/fclab-function";
/// `_IO('f', 0xff)`. The device has no other request.
const CALL: u64 = 0x66ff;

struct Subject<'a> {
    meter: &'a mut Meter,
    function: &'a Function,
    /// That of the result.
    name: String,
    input: Vec<u8>,
    output: Vec<u8>,
}

/// # Safety
///
/// `function` must describe fclab's builds of a function that touches only its own variables.
pub unsafe fn measure(meter: &mut Meter, function: &Function, way: Way) -> Result {
    for (resource, most) in [(Resource::Cpu, CPU_SECONDS), (Resource::Core, 0)] {
        let Rlimit { current, maximum } = getrlimit(resource);
        let current = Some(current.map_or(most, |it| it.min(most)));
        setrlimit(resource, Rlimit { current, maximum }).doing("set a limit")?;
    }
    let is_container = matches!(way, Way::ContainerReused | Way::ContainerCold);
    if meter.is_counting && !is_container {
        set_realtime_priority()?;
    }
    meter.is_awaited = true;
    let input = fs::read(&function.contents).map_err(|cause| {
        let path = function.contents.display();
        format!("cannot read {path}: {cause}; set TMPDIR to a folder that a guest can read")
    })?;
    if input.len() != function.inputs.iter().map(|it| it.size).sum::<usize>() {
        return Err("the file of the function's inputs has changed".into());
    }
    let output = vec![0; function.outputs.iter().map(|it| it.size).sum()];
    let name = format!("{}/{}", function.label, way.name());
    let mut subject = Subject { meter, function, name, input, output };
    match way {
        Way::Native | Way::Thread | Way::Process => {
            // SAFETY: the caller's promise is the same.
            let library = unsafe { Library::open(&function.library) }?;
            // SAFETY: `input` has the size of the inputs.
            unsafe { (library.store)(subject.input.as_ptr()) };
            match way {
                Way::Process => subject.process(library),
                _ => subject.in_this_process(library, way == Way::Thread),
            }
        }
        Way::Fastcall => subject.fastcall(),
        Way::Ioctl => subject.ioctl(),
        Way::VirtinePooled | Way::VirtineCold => subject.virtine(way == Way::VirtineCold),
        Way::ContainerReused | Way::ContainerCold => subject.container(way == Way::ContainerCold),
    }
}

impl Subject<'_> {
    /// Reports what the first calls give. `call` gets the input, and fills the output.
    fn check(
        &mut self,
        calls: usize,
        mut call: impl FnMut(&[u8], &mut [u8]) -> Result<u64>,
    ) -> Result {
        for _ in 0..calls {
            let result = call(&self.input, &mut self.output)?.cast_signed();
            let mut hasher = DefaultHasher::new();
            hasher.write(&self.output);
            self.meter.report.answers.push(Answer { result, outputs: hasher.finish() });
        }
        Ok(())
    }

    /// State or the clock can lead each call down another path, and then its count is not exact.
    fn measure_call(&mut self, call: Call) -> Result {
        let result = self.meter.any_call(&self.name, call)?;
        result.is_exact &= result.samples.iter().all(|&count| count == result.samples[0]);
        Ok(())
    }

    fn leave_out(&mut self, reason: impl ToString) -> Result {
        self.meter.omit(reason.to_string());
        Ok(())
    }

    fn in_this_process(&mut self, library: Library, has_thread: bool) -> Result {
        let arguments = self.function.arguments;
        let work = || library.call(arguments);
        self.check(CHECKED_CALLS, |_, output| {
            let result = if has_thread { in_thread(&work)? } else { work() };
            // SAFETY: `output` has the size of the outputs.
            unsafe { (library.load)(output.as_mut_ptr()) };
            Ok(result)
        })?;
        if has_thread {
            self.meter.iter(&self.name, || in_thread(&work).map(drop))?;
        } else {
            // SAFETY: it takes four integers, and touches only its own variables.
            self.measure_call(unsafe { Call::function(library.function as _, arguments) })?;
        }
        self.meter.report.last_result = Some(work().cast_signed());
        Ok(())
    }

    fn fastcall(&mut self) -> Result {
        let Some(number) = fastcall::number() else {
            return self.leave_out("the guest's kernel has no fastcalls, or has them off");
        };
        let Function { name, arguments: [a, b, c, d], inputs, outputs, .. } = self.function;
        let instance = Verified::get(name).doing("get the verified fastcall")?;
        let mut rest = &self.input[..];
        for variable in inputs {
            let contents = rest.split_off(..variable.size).unwrap_or_default();
            instance.write(&variable.name, 0, contents).doing("set an input")?;
        }
        // SAFETY: it was verified to write only its own regions, and lives as long as `call`.
        let call = unsafe { Call::syscall(number, [instance.index().into(), *a, *b, *c, *d]) };
        self.check(CHECKED_CALLS, |_, mut output| {
            let result = call.repeat(1);
            for variable in outputs {
                let contents = output.split_off_mut(..variable.size).unwrap_or_default();
                instance.read(&variable.name, 0, contents).doing("get an output")?;
            }
            Ok(result)
        })?;
        self.measure_call(call)?;
        self.meter.report.last_result = Some(call.repeat(1).cast_signed());
        Ok(())
    }

    fn ioctl(&mut self) -> Result {
        let device = File::options().read(true).write(true).open(DEVICE);
        let mut device = device.doing(&format!("open {DEVICE}"))?;
        // Even a write of nothing sets the constants.
        device.write(&self.input).doing("set the inputs")?;
        let [a, b, c, d] = self.function.arguments;
        let mut words = [a, b, c, d, 0];
        let (descriptor, words) = (device.as_raw_fd().cast_unsigned(), &raw mut words);
        let number = libc::SYS_ioctl.cast_unsigned();
        // SAFETY: the request writes only the last of `words`, which lives as long as `call`.
        let call = unsafe { Call::syscall(number, [descriptor.into(), CALL, words as u64]) };
        let once = || match call.repeat(1).cast_signed() {
            // SAFETY: as above.
            0 => Result::Ok(unsafe { words.read_volatile() }[4]),
            error => Err(format!("the ioctl failed with {error}").into()),
        };
        self.check(CHECKED_CALLS, |_, output| {
            let result = once()?;
            device.read(output).doing("get the outputs").map(|_| result)
        })?;
        self.measure_call(call)?;
        self.meter.report.last_result = Some(once()?.cast_signed());
        Ok(())
    }

    fn virtine(&mut self, is_cold: bool) -> Result {
        if let Err(error) = virtine::check_host() {
            // The rest is advice for those who run a program of their own.
            return self.leave_out(error.to_string().split(';').next().unwrap_or_default());
        }
        let image = Image::open(&self.function.container.program)?;
        let (function, options) = (image.function("fclab_exchange")?, Options::new());
        let pool = Pool::new(&image, if is_cold { options.keep(0) } else { options })?;
        let [a, b, c, d] = self.function.arguments;
        let call = |input: &[u8], output: &mut [u8]| {
            let [a, b, c, d] = [a, b, c, d].map(Arg::Int);
            Result::Ok(pool.call(function, &mut [a, b, c, d, Arg::In(input), Arg::Out(output)])?)
        };
        self.check(1, call)?;
        let work = || call(&self.input, &mut self.output).map(drop);
        if is_cold {
            self.meter.iter_sleeping(&self.name, work)
        } else {
            self.meter.iter(&self.name, work)
        }
        .map(drop)
    }

    /// A child inherits the inputs, and leaves its result and its outputs in shared memory.
    fn process(&mut self, library: Library) -> Result {
        let (size, access) = (self.output.len(), ProtFlags::READ | ProtFlags::WRITE);
        // SAFETY: the mapping is new. It is never removed.
        let shared = unsafe { mmap_anonymous(ptr::null_mut(), 8 + size, access, MapFlags::SHARED) };
        let result = shared.doing("map memory")?.cast::<u64>();
        let (arguments, outputs) = (self.function.arguments, result.wrapping_add(1).cast::<u8>());
        // SAFETY: the child only computes, and writes within the mapping.
        let call = || unsafe {
            let status = in_process(|| {
                result.write_volatile(library.call(arguments));
                (library.load)(outputs);
                0
            })?;
            if status == Some(0) {
                Result::Ok(result.read_volatile())
            } else {
                Err("the child crashed".into())
            }
        };
        self.check(1, |_, output| {
            let result = call()?;
            // SAFETY: they are within the mapping, and the child has ended.
            output.copy_from_slice(unsafe { slice::from_raw_parts(outputs, size) });
            Ok(result)
        })?;
        self.meter.iter(&self.name, || call().map(drop)).map(drop)
    }

    fn container(&mut self, is_cold: bool) -> Result {
        let mut bundle = match Bundle::new(&self.function.container, &mut self.meter.report)? {
            Ok(bundle) => bundle,
            Err(reason) => return self.leave_out(reason),
        };
        let arguments = self.function.arguments;
        if is_cold {
            self.check(1, |input, output| bundle.call_once(arguments, input, output))?;
            let work = || bundle.call_once(arguments, &self.input, &mut self.output).map(drop);
            return self.meter.iter_program(&self.name, work).map(drop);
        }
        let (mut container, mut is_first) = (bundle.start()?, true);
        self.check(CHECKED_CALLS, |input, output| {
            container.exchange(arguments, mem::take(&mut is_first).then_some(input), output)
        })?;
        self.meter.iter(&self.name, || container.call(arguments).map(drop))?;
        self.meter.report.last_result = Some(container.call(arguments)?.cast_signed());
        container.stop()
    }
}
