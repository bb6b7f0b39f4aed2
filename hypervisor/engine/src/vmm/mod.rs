// SPDX-License-Identifier: MIT OR Apache-2.0

//! The front end's side of the stream to the VMM.

mod devices;
mod snapshots;

use std::fs::File;
use std::io::{self, BufReader};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::atomic::Ordering;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Weak};

use fclab_protocol::wire;
use fclab_share::Connection;
use fclab_util::embedded;
use fclab_util::program::Program;
use fclab_vmm::{DebugReply, DebugRequest, Event as VmmEvent, Extent, Locate, MemoryImage};
use fclab_vmm_program::{Boot, FromVmm, Source, ToVmm};
use parking_lot::Mutex;

use self::devices::Backends;
use self::snapshots::Checkpoint;
use crate::debug_port::{DEBUG_TIMEOUT, DebugPort};
use crate::devices::disk::Image;
use crate::process::Launcher;
use crate::snapshot::{MachineImage, SnapshotFile};
use crate::{AgentLink, Event, EventSink, Start, VmSpec};

pub static PROGRAM: Program = embedded!("fclab-vmm");

/// The machine's console ports.
const AGENT_PORT: usize = 0;
const FILES_PORT: usize = 1;

type Answer = (u64, Result<DebugReply, String>);

/// The way to the VMM.
pub struct Wire {
    stream: Mutex<UnixStream>,
    /// While somebody holds it, no device gets any input, and so none writes to the guest's memory.
    devices: Mutex<()>,
}

impl Wire {
    fn send(&self, message: &impl serde::Serialize) -> io::Result<()> {
        wire::send(&*self.stream.lock(), message)
    }

    fn to_device(&self, message: &ToVmm) -> io::Result<()> {
        let _open = self.devices.lock();
        self.send(message)
    }
}

/// What serves the guest, for as long as the stream lasts.
struct Services {
    files: Connection,
    backends: Backends,
    disks: Vec<Arc<Image>>,
    pmem: Option<File>,
}

/// Our VMM, wherever it runs.
pub struct Vmm {
    wire: Arc<Wire>,
    /// With the number of the last request, which tells a late answer from the right one.
    answers: Mutex<(u64, Receiver<Answer>)>,
    services: Weak<Services>,
    checkpoint: Mutex<Option<Checkpoint>>,
}

/// A machine for a VMM that finds `file` at `path`.
pub fn saved_source(path: PathBuf, file: &SnapshotFile, image: &MachineImage) -> Source {
    let memory = MemoryImage { path, data: file.data(&image.memory) };
    Source::Saved { state: image.state.to_vec(), memory }
}

impl Vmm {
    /// Serves the VMM that `launcher` will start. It needs no `boot` if it has its machine already.
    pub(crate) fn connect(
        launcher: &mut Launcher,
        stream: UnixStream,
        spec: &VmSpec,
        start: Start<'_>,
        boot: Option<Boot>,
    ) -> io::Result<Arc<Self>> {
        let wire = Arc::new(Wire { stream: stream.try_clone()?.into(), devices: Mutex::default() });
        let to_guest = Arc::clone(&wire);
        let files = spec.serve_files(&launcher.events, move |bytes| {
            to_guest.to_device(&ToVmm::Port { port: FILES_PORT, bytes })
        })?;
        if let Start::Saved(.., saved) = start {
            files.restore(saved.clone()).map_err(io::Error::other)?;
        }
        let disks = spec.devices.disks.clone();
        disks.iter().for_each(|disk| disk.is_blank.store(start.will_save(), Ordering::Release));
        let pmem = spec.devices.pmem.as_ref().map(File::try_clone).transpose()?;
        let backends = Backends::start(launcher, &spec.devices, &wire)?;
        let services = Arc::new(Services { files, backends, disks, pmem });

        let (answered, answers) = mpsc::channel();
        let vmm = Self {
            wire: Arc::clone(&wire),
            answers: Mutex::new((0, answers)),
            services: Arc::downgrade(&services),
            checkpoint: None.into(),
        };
        launcher.read_with(move |events| {
            let greet = || boot.as_ref().is_some_and(|boot| wire.send(boot).is_ok());
            services.follow(stream, greet, &answered, events);
        })?;
        Ok(Arc::new(vmm))
    }

    pub(crate) fn agent_link(&self) -> io::Result<AgentLink> {
        let wire = Arc::clone(&self.wire);
        AgentLink::new(move |bytes| wire.to_device(&ToVmm::Port { port: AGENT_PORT, bytes }))
    }

    pub(crate) fn extents(&self, how: Locate) -> Result<Vec<Extent>, String> {
        match self.request(DebugRequest::Locate(how))? {
            DebugReply::Locate(extents) => Ok(extents),
            _ => Err("the VMM answered out of turn".into()),
        }
    }

    /// Ends the pause in which its outer machine was saved.
    pub(crate) fn wake(&self) -> Event {
        // No request has this number, so nobody takes the answer. If the VMM is gone, its stream ends.
        let _ = self.wire.send(&ToVmm::Debug(0, DebugRequest::Resume));
        Event::Started
    }
}

impl Services {
    fn follow(
        &self,
        stream: UnixStream,
        greet: impl Fn() -> bool,
        answered: &Sender<Answer>,
        events: &EventSink,
    ) {
        let mut input = BufReader::new(stream);
        while let Ok(message) = wire::receive(&mut input) {
            let message = match message {
                FromVmm::Hello if greet() => Event::Started,
                FromVmm::Hello => return,
                FromVmm::Debug(number, reply) => {
                    let _ = answered.send((number, reply));
                    continue;
                }
                FromVmm::Event(VmmEvent::Trapped { cpu, state }) => Event::Trapped(cpu, state),
                FromVmm::Failed(reason) => Event::Failed(reason),
                FromVmm::Event(VmmEvent::Serial(bytes)) => Event::Console(bytes),
                FromVmm::Event(VmmEvent::Port { port: FILES_PORT, bytes }) => {
                    self.files.push(bytes);
                    continue;
                }
                FromVmm::Event(VmmEvent::Port { bytes, .. }) => Event::Agent(bytes),
                FromVmm::Event(VmmEvent::Panicked) => Event::Panicked,
                FromVmm::Event(VmmEvent::Stopped(stop)) => Event::Stopped(stop),
                FromVmm::Event(event) => {
                    self.backends.handle(event);
                    continue;
                }
            };
            if !events(message) {
                return;
            }
        }
    }
}

impl DebugPort for Vmm {
    fn locate(&self, _: u32) -> Result<Vec<Extent>, String> {
        self.extents(Locate::Virtual)
    }

    fn request(&self, request: DebugRequest) -> Result<DebugReply, String> {
        let (last, answers) = &mut *self.answers.lock();
        *last += 1;
        // A checkpoint copies all the memory that the guest has used.
        let patience =
            if let DebugRequest::Checkpoint | DebugRequest::Reset = request { 15 } else { 1 };
        let sent = self.wire.send(&ToVmm::Debug(*last, request));
        sent.map_err(|error| format!("cannot reach the VMM: {error}"))?;
        loop {
            match answers.recv_timeout(patience * DEBUG_TIMEOUT) {
                Ok((number, reply)) if number == *last => return reply,
                Ok(_) => {}
                Err(_) => return Err("the VMM does not answer".into()),
            }
        }
    }
}
