// SPDX-License-Identifier: MIT OR Apache-2.0

//! A client of a running VM.

mod cache;
mod direct;
mod logs;
mod process;
mod reload;
mod target;

use std::collections::BTreeMap;
use std::io::{self, BufReader};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use fclab_engine::{AgentLink, DescriptorReader};
use fclab_image::Cache;
use fclab_probe::TargetError;
use fclab_protocol::wire;
use fclab_vmm::{DebugReply, DebugRequest, Registers};
use parking_lot::Mutex;

pub use self::process::Process;
pub use self::reload::RebuiltModules;
use self::target::ClientState;
use super::protocol::{Answer, FromServer, ToServer, VERSION, VmInfo};
use super::registry::Registry;
use crate::command::Environment;
use crate::job::Job;
use crate::job::table::Jobs;
use crate::kernel_events::EventLog;
use crate::{
    Exit, Failure, GuestCommand, KernelEvent, KernelEvents, LabError, Result, SnapshotSummary,
    User, stdio,
};

/// A server answers at once, unless it is stopped.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);
/// Longer than a server waits for its engine.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(90);
/// A snapshot copies the guest's disks too.
const SNAPSHOT_TIMEOUT: Duration = Duration::from_secs(3600);

/// Each of this user's VMs by name, with a connection or the reason why there is none.
pub fn running_vms() -> Result<BTreeMap<String, Result<Connection>>> {
    let ask = |name: String| {
        let vm = Connection::open(&name);
        (!matches!(vm, Err(LabError::NoSuchVm { .. }))).then_some((name, vm))
    };
    Ok(Registry::open()?.names()?.into_iter().filter_map(ask).collect())
}

pub(super) type LocalPort = Box<dyn Fn(DebugRequest) -> Result<DebugReply, String> + Send + Sync>;

/// A way to a running VM. It is a [`Target`](fclab_probe::Target) and a
/// [`Control`](fclab_probe::Control).
///
/// On the `qemu` engine it can pause and read, but not write, step or set breakpoints.
pub struct Connection {
    info: VmInfo,
    output: Arc<Mutex<UnixStream>>,
    socket: UnixStream,
    answers: Receiver<Result<Answer, String>>,
    traps: Receiver<(usize, Box<Registers>)>,
    /// Each has come with an answer.
    descriptors: Receiver<OwnedFd>,
    /// Whether the RAM can no longer be read where it was located.
    is_relocated: Arc<AtomicBool>,
    jobs: Arc<Mutex<Jobs>>,
    event_log: Arc<Mutex<EventLog>>,
    own: Mutex<ClientState>,
    /// The VM of this process, which a debugger's requests reach without four thread switches.
    local: Option<LocalPort>,
}

impl Connection {
    /// Connects to this user's VM called `name`.
    pub fn open(name: &str) -> Result<Self> {
        Self::over(Registry::open()?.connect(name)?, name, None)
    }

    /// The same for a VM that was started with `FCLAB_RUNTIME_DIR` set to `runtime_dir`.
    pub fn open_in(runtime_dir: &Path, name: &str) -> Result<Self> {
        Self::over(Registry::within(runtime_dir)?.connect(name)?, name, None)
    }

    pub(super) fn over(stream: UnixStream, name: &str, local: Option<LocalPort>) -> Result<Self> {
        let unreachable = |cause| LabError::Unreachable { name: name.into(), cause };
        let info = handshake(&stream).map_err(unreachable)?;
        let (answered, answers) = mpsc::channel();
        let (trapped, traps) = mpsc::channel();
        let jobs = Arc::<Mutex<Jobs>>::default();
        let (received, descriptors) = mpsc::channel();
        let keep = move |descriptor| drop(received.send(descriptor));
        let input = DescriptorReader(stream.try_clone().map_err(unreachable)?, keep);
        let (mut input, listeners) = (BufReader::new(input), Arc::clone(&jobs));
        let event_log = Arc::<Mutex<EventLog>>::default();
        let events = Arc::clone(&event_log);
        let is_relocated = Arc::<AtomicBool>::default();
        let relocated = Arc::clone(&is_relocated);
        let read = move || {
            while let Ok(message) = wire::receive(&mut input) {
                match message {
                    FromServer::Answer(answer) => drop(answered.send(answer)),
                    FromServer::Trapped(cpu, state) => drop(trapped.send((cpu, state))),
                    FromServer::Job(event) => Jobs::deliver(&listeners, 0, event),
                    FromServer::Kernel(event) => events.lock().add(event),
                    FromServer::Lost(failure) => Jobs::fail(&listeners, &failure),
                    FromServer::Relocated => relocated.store(true, Ordering::Relaxed),
                    FromServer::Revived => listeners.lock().failure = None,
                }
            }
            Jobs::fail(&listeners, &Failure::ended());
        };
        thread::Builder::new().spawn(read).map_err(unreachable)?;
        let output = Arc::new(Mutex::new(stream.try_clone().map_err(unreachable)?));
        Ok(Self {
            info,
            output,
            socket: stream,
            answers,
            traps,
            descriptors,
            is_relocated,
            jobs,
            event_log,
            own: Mutex::default(),
            local,
        })
    }

    /// The facts as they were when this connected.
    pub fn info(&self) -> &VmInfo {
        &self.info
    }

    /// The facts as they are now.
    pub fn current_info(&self) -> Result<VmInfo, TargetError> {
        match self.ask(&ToServer::Info)? {
            Answer::Info(info) => Ok(*info),
            _ => Err(out_of_turn()),
        }
    }

    /// Why the guest takes no more commands, if it has come to that.
    pub fn failure(&self) -> Option<Failure> {
        self.jobs.lock().failure.clone()
    }

    /// The failure behind an error of the probe: the guest's end, if it has ended.
    pub(crate) fn explain(&self, error: &fclab_probe::Error) -> Failure {
        self.failure().unwrap_or(Failure::engine(fclab_util::text::printable(error.to_string())))
    }

    /// What the kernel has reported since the boot.
    pub fn kernel_events(&self) -> Result<KernelEvents, TargetError> {
        match self.ask(&ToServer::KernelEvents)? {
            Answer::KernelEvents(events) => Ok(events),
            _ => Err(out_of_turn()),
        }
    }

    /// Tells `listener` of each event since this connected. It must not wait.
    pub fn on_kernel_event(&self, listener: impl FnMut(&KernelEvent) + Send + 'static) {
        self.event_log.lock().listen(listener);
    }

    /// A way to get those events, which outlasts this.
    pub fn new_kernel_events(&self) -> impl Fn() -> KernelEvents + use<> {
        let log = Arc::clone(&self.event_log);
        move || log.lock().events.clone()
    }

    /// Runs one more command in the guest, as [`Vm::run`](crate::Vm::run) does.
    pub fn run(self, command: &GuestCommand, user: Option<&User>) -> Result<Exit, Failure> {
        let (job, environment) = self.job(user)?;
        stdio::run(job, command, &environment)
    }

    /// Starts one more command in the guest, with pipes for its streams.
    pub fn spawn(self, command: &GuestCommand, user: Option<&User>) -> Result<Process, Failure> {
        let (job, environment) = self.job(user)?;
        Process::start(job, command.message(&environment, &[]), self)
    }

    /// After a [reset](crate::Vm::reset), takes over a command that was running at the checkpoint.
    /// The reset has ended `process` itself. What the command writes before this is lost, unless the
    /// guest is paused from before the reset.
    pub fn rejoin(self, process: &Process) -> Result<Process, Failure> {
        process.again(self.new_job()?, self)
    }

    /// Saves the guest in a file that only its owner can read, for [`VmOptions::from`]. The guest is
    /// paused for as long as that takes.
    ///
    /// [`VmOptions::from`]: crate::VmOptions::from
    pub fn snapshot(&self, path: &Path) -> Result<SnapshotSummary, TargetError> {
        let path = std::path::absolute(path).map_err(|it| TargetError::Failed(it.to_string()))?;
        match self.ask_within(&ToServer::Snapshot(path.into()), SNAPSHOT_TIMEOUT)? {
            Answer::Snapshot(summary) => Ok(summary),
            _ => Err(out_of_turn()),
        }
    }

    fn job(&self, user: Option<&User>) -> Result<(Job, Environment), Failure> {
        let environment = Environment::of_caller(
            user,
            Cache::locate().map_err(LabError::from)?.root(),
            self.info.root.as_deref(),
            &self.info.path,
        )?;
        Ok((self.new_job()?, environment))
    }

    fn new_job(&self) -> Result<Job, Failure> {
        let output = Arc::clone(&self.output);
        let link = AgentLink::new(move |frame| {
            wire::send(&*output.lock(), &ToServer::Guest(frame.into()))
        });
        Job::new(None, link.map_err(Failure::engine)?, None, Arc::clone(&self.jobs))
    }

    /// Ends the VM, and returns once its engine is gone and its name is free.
    pub fn stop(self) -> Result<(), TargetError> {
        match self.ask(&ToServer::Stop) {
            Err(TargetError::Gone(_)) => Ok(()),
            Err(error) => Err(error),
            Ok(_) => Err(out_of_turn()),
        }
    }

    fn ask(&self, message: &ToServer) -> Result<Answer, TargetError> {
        self.ask_within(message, ANSWER_TIMEOUT)
    }

    fn ask_within(&self, message: &ToServer, timeout: Duration) -> Result<Answer, TargetError> {
        // If that fails, the answers end too.
        let _ = wire::send(&*self.output.lock(), message);
        match self.answers.recv_timeout(timeout) {
            Ok(answer) => answer.map_err(TargetError::Failed),
            Err(RecvTimeoutError::Disconnected) => Err(self.gone()),
            Err(RecvTimeoutError::Timeout) => {
                // A late answer would be taken for the next one.
                let _ = self.socket.shutdown(Shutdown::Both);
                let reason =
                    format!("the VM does not answer; is process {} stopped?", self.info.pid);
                Err(TargetError::Failed(reason))
            }
        }
    }

    fn gone(&self) -> TargetError {
        TargetError::Gone(self.failure().unwrap_or_else(Failure::ended).reason)
    }
}

impl Drop for Connection {
    /// Waits until the server has undone this client's pause and breakpoints, and closed its end.
    fn drop(&mut self) {
        let _ = self.socket.shutdown(Shutdown::Write);
        while self.answers.recv_timeout(HANDSHAKE_TIMEOUT).is_ok() {}
    }
}

fn out_of_turn() -> TargetError {
    TargetError::Failed("the VM answered out of turn".into())
}

fn handshake(stream: &UnixStream) -> io::Result<VmInfo> {
    stream.set_read_timeout(Some(HANDSHAKE_TIMEOUT))?;
    let version: u32 = wire::receive(stream).map_err(|error| match error.kind() {
        io::ErrorKind::WouldBlock => {
            io::Error::other("its process does not answer, and may be stopped")
        }
        _ => error,
    })?;
    if version != VERSION {
        return Err(io::Error::other("another release of fclab started it"));
    }
    wire::send(stream, &ToServer::Info)?;
    loop {
        if let FromServer::Answer(Ok(Answer::Info(info))) = wire::receive(stream)? {
            return stream.set_read_timeout(None).map(|()| *info);
        }
    }
}
