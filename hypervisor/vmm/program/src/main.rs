// SPDX-License-Identifier: MIT OR Apache-2.0

//! The VMM as a process, which owns the machine and nothing else.
//!
//! Its stdin joins it to the front end: a socket pair on the `kvm` engine, and a virtio port
//! through QEMU on `emulated-kvm`. It cannot tell which.

use std::convert::Infallible;
use std::error::Error;
use std::fs::{self, File};
use std::io::{self, BufReader};
use std::os::fd::AsFd;
use std::process::ExitCode;
use std::sync::Arc;

use fclab_protocol::wire;
use fclab_vmm::{EventSink, Host, KernelImage, Machine, Payload};
use fclab_vmm_program::{Boot, FromVmm, Source, ToVmm};
use parking_lot::Mutex;

fn main() -> ExitCode {
    // A program that runs from memory starts with a number for a name.
    let _ = rustix::thread::set_name(c"fclab-vmm");
    let Err(error) = io::stdin().as_fd().try_clone_to_owned().and_then(|fd| serve(fd.into()));
    eprintln!("the VMM lost its front end: {error}");
    ExitCode::FAILURE
}

/// Runs a machine for the front end at the other end of `stream`, until that goes away.
fn serve(stream: File) -> io::Result<Infallible> {
    let output = Mutex::new(stream.try_clone()?);
    // A failed write shows up as a failed read.
    let send = Arc::new(move |message| drop(wire::send(&*output.lock(), &message)));
    let mut input = BufReader::new(stream);

    send(FromVmm::Hello);
    let report = Arc::clone(&send);
    let sink = Arc::new(move |event| report(FromVmm::Event(event)));
    let mut machine = start(&wire::receive(&mut input)?, sink)
        .map_err(|error| send(FromVmm::Failed(error.to_string())));
    loop {
        match (wire::receive(&mut input)?, &mut machine) {
            (ToVmm::Port { port, bytes }, Ok(machine)) => machine.write_port(port, &bytes),
            (ToVmm::Frame { nic, bytes }, Ok(machine)) => machine.receive_frame(nic, bytes),
            (ToVmm::FramesSent { nic }, Ok(machine)) => machine.acknowledge_frames(nic),
            (ToVmm::DiskAnswer { disk, ticket, data }, Ok(machine)) => {
                machine.answer_disk(disk, ticket, data.as_deref());
            }
            (ToVmm::Debug(number, request), Ok(machine)) => {
                send(FromVmm::Debug(number, machine.debug(request).map_err(|it| it.to_string())));
            }
            (_, Err(())) => {}
        }
    }
}

fn start(boot: &Boot, sink: EventSink) -> Result<Machine, Box<dyn Error>> {
    let start =
        |payload: Payload<'_>| Ok(Machine::start(&Host::open()?, &boot.machine, payload, sink)?);
    match &boot.source {
        Source::Linux { kernel, initramfs, cmdline } => {
            let (kernel, initramfs) = (&KernelImage::open(kernel)?, &fs::read(initramfs)?);
            start(Payload::Linux { kernel, initramfs, cmdline })
        }
        Source::Saved { state, memory } => start(Payload::Saved { state, memory }),
    }
}
