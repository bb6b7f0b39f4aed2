// SPDX-License-Identifier: MIT OR Apache-2.0

//! The state that a VM's threads and clients share: who is connected, who pauses it, and who debugs it.

mod outbox;
mod session;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::File;
use std::io;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::sync::mpsc::{self, SyncSender};
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use fclab_engine::{AgentLink, DebugPort, Instance};
use fclab_vmm::{DebugReply, DebugRequest, Extent, Registers};
use parking_lot::{Mutex, RwLock};
use rustix::net::sockopt::socket_peercred;
use rustix::process::geteuid;

use self::outbox::Outbox;
use super::Connection;
use super::protocol::{FromServer, Log, VmInfo, VmState};
use crate::event::{Event, Reply};
use crate::job::table::Jobs;
use crate::kernel::LoadedModule;
use crate::kernel_events::EventLog;
use crate::sinks::{Piece, Tail};
use crate::{Failure, KernelEvent, LabError, Result};

/// How long clients get to hear why the VM ended.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

pub type ClientId = u64;

/// Who wants the VM paused.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum PausedBy {
    User,
    Crash,
    Client(ClientId),
}

#[derive(Default)]
struct State {
    /// The first command that the VM was given.
    command: Vec<String>,
    /// The vCPU that last reached a breakpoint, or ran by itself.
    trapped_cpu: Option<usize>,
    /// With the engine's process.
    debug_port: Option<(Arc<dyn DebugPort>, u32)>,
    /// Whether anybody has used it.
    was_asked: bool,
    clients: HashMap<ClientId, Outbox>,
    next_client: ClientId,
    paused_by: BTreeSet<PausedBy>,
    /// The one client that may have breakpoints.
    debugger: Option<ClientId>,
    /// The debugger's pause, once QEMU's stub overrules it. It still explains the guest's silence.
    overruled: Option<PausedBy>,
    trapped: BTreeSet<usize>,
    /// When a pause last began or ended.
    last_paused: Option<Instant>,
    /// When the debugger last stepped or released each vCPU.
    last_stepped: BTreeMap<usize, Instant>,
    /// The clients that know where the RAM is.
    direct_readers: BTreeSet<ClientId>,
    /// The clients that follow a log, and how much of it they have.
    followers: HashMap<ClientId, (Log, u64)>,
}

impl State {
    fn make_debugger(&mut self, id: ClientId) -> Result<(), String> {
        let is_taken = "a tracer, a debugger or --break has this VM; end that first, or wait \
                        until `fclab ls` shows that --break has paused it";
        if *self.debugger.get_or_insert(id) == id { Ok(()) } else { Err(is_taken.into()) }
    }
}

pub struct Server {
    /// The facts, but for those that `state` has.
    info: RwLock<VmInfo>,
    /// Never held across a request to the engine, so the supervisor can always take it.
    state: Mutex<State>,
    /// Held across those that change who pauses or debugs.
    changing: Mutex<()>,
    /// Shared by the requests to the engine. A save or a reset has it alone.
    machine: RwLock<()>,
    pub agent: OnceLock<AgentLink>,
    pub jobs: Arc<Mutex<Jobs>>,
    pub events: SyncSender<Event>,
    pub event_log: Mutex<EventLog>,
    /// That of the detached command.
    pub output: OnceLock<Tail>,
    pub console: Tail,
}

impl Server {
    pub fn new(info: VmInfo, events: SyncSender<Event>) -> Arc<Self> {
        let (state, changing, machine, agent, jobs, event_log, output) = Default::default();
        let (info, console) = (info.into(), Tail::default());
        Arc::new(Self {
            info,
            console,
            state,
            changing,
            machine,
            agent,
            jobs,
            events,
            event_log,
            output,
        })
    }

    /// Takes clients of this user, until the listener is shut down.
    pub fn listen(self: &Arc<Self>, listener: UnixListener) -> io::Result<()> {
        let server = Arc::clone(self);
        let accept = move || {
            for stream in listener.incoming().map_while(Result::ok) {
                if socket_peercred(&stream).is_ok_and(|peer| peer.uid == geteuid()) {
                    // The client sees its socket close.
                    let _ = server.add_client(stream);
                }
            }
        };
        thread::Builder::new().spawn(accept).map(drop)
    }

    /// A client within this process.
    pub fn connect(self: &Arc<Self>) -> Result<Connection> {
        let name = &self.info.read().name.clone();
        let unreachable = |cause| LabError::Unreachable { name: name.clone(), cause };
        let (ours, theirs) = UnixStream::pair().map_err(unreachable)?;
        let id = self.add_client(ours).map_err(unreachable)?;
        let server = Arc::clone(self);
        Connection::over(theirs, name, Some(Box::new(move |request| server.debug(id, request))))
    }

    fn add_client(self: &Arc<Self>, stream: UnixStream) -> io::Result<ClientId> {
        fclab_protocol::wire::send(&stream, &super::protocol::VERSION)?;
        let outbox = Outbox::new(stream.try_clone()?)?;
        let id = {
            let mut state = self.state.lock();
            state.next_client += 1;
            let id = state.next_client;
            state.clients.insert(id, outbox.clone());
            id
        };
        let server = Arc::clone(self);
        let serve = move || {
            session::serve(&server, id, stream, &outbox);
            server.remove_client(id);
        };
        thread::Builder::new().spawn(serve).map(|_| id)
    }

    /// Undoes all that a client did. That fails only if the machine is gone.
    fn remove_client(&self, id: ClientId) {
        let _ = self.debug(id, DebugRequest::Detach);
        let _ = self.set_paused(PausedBy::Client(id), false);
        let mut state = self.state.lock();
        state.followers.remove(&id);
        state.clients.remove(&id).inspect(Outbox::close);
    }

    pub fn info(&self) -> VmInfo {
        let failure = self.jobs.lock().failure.clone();
        let state = self.state.lock();
        let now = match () {
            () if state.paused_by.contains(&PausedBy::Crash) => VmState::Crashed,
            () if state.paused_by.iter().any(|&by| Some(by) != state.overruled) => VmState::Paused,
            () if self.agent.get().is_none() => VmState::Booting,
            () => VmState::Running,
        };
        let is_paused_by_user = state.paused_by.contains(&PausedBy::User);
        let (command, trapped_cpu) = (state.command.clone(), state.trapped_cpu);
        VmInfo {
            state: now,
            is_paused_by_user,
            command,
            trapped_cpu,
            failure,
            ..self.info.read().clone()
        }
    }

    /// Gives the files of all modules.
    pub fn replace_users_modules(&self, loaded: Vec<LoadedModule>) -> Vec<PathBuf> {
        let VmInfo { modules, module_sources: sources, .. } = &mut *self.info.write();
        let old = sources.files();
        sources.loaded = loaded;
        modules.retain(|module| !old.contains(module));
        modules.extend(sources.files());
        modules.clone()
    }

    fn tail(&self, log: Log) -> Option<&Tail> {
        match log {
            Log::Output => self.output.get(),
            Log::Console => Some(&self.console),
        }
    }

    /// `follower` is the client, if it wants all that is still to come.
    fn read_log(
        &self,
        log: Log,
        position: u64,
        follower: Option<ClientId>,
    ) -> Result<Piece, String> {
        let tail = self.tail(log).ok_or_else(|| {
            format!(
                "{} has no detached command; --console shows its kernel's console",
                self.info.read().name
            )
        })?;
        self.state.lock().followers.extend(follower.map(|id| (id, (log, position))));
        Ok(tail.piece(position))
    }

    pub fn note_command(&self, command: impl FnOnce() -> Vec<String>) {
        let mut state = self.state.lock();
        if state.command.is_empty() {
            state.command = command();
        }
    }

    pub fn attach(&self, instance: Option<&Instance>) {
        self.state.lock().debug_port = instance.map(|it| (Arc::clone(&it.debug), it.process.id()));
    }

    pub fn is_paused_by(&self, by: PausedBy) -> bool {
        self.state.lock().paused_by.contains(&by)
    }

    /// Whether a pause or a breakpoint explains the guest's silence.
    pub fn is_held(&self) -> bool {
        let state = self.state.lock();
        !state.paused_by.is_empty() || !state.trapped.is_empty()
    }

    /// Whether anybody has kept `cpu` from running since `then`.
    pub fn has_held(&self, cpu: usize, then: Instant) -> bool {
        let state = self.state.lock();
        let last = state.last_paused.max(state.last_stepped.get(&cpu).copied());
        !state.paused_by.is_empty() || state.trapped.contains(&cpu) || last >= Some(then)
    }

    pub fn ask(&self, request: DebugRequest) -> Result<DebugReply, String> {
        use DebugRequest::{Exits, Pause, Read, Sample, States};
        if !matches!(request, Read(_) | States | Exits | Sample | Pause) {
            self.warn_direct_readers();
        }
        self.with_machine(|port, _| port.request(request))
    }

    /// A pause does not keep another client from setting a breakpoint, or from stepping.
    fn warn_direct_readers(&self) {
        let State { direct_readers, clients, .. } = &mut *self.state.lock();
        let outboxes = std::mem::take(direct_readers).into_iter().filter_map(|id| clients.get(&id));
        outboxes.for_each(|outbox| outbox.send(&FromServer::Relocated));
    }

    /// Where the paused guest's RAM is. Only the engine's parent may open its memory, so this does.
    fn locate(&self, id: ClientId) -> Result<(Vec<Extent>, Option<File>), String> {
        self.state.lock().direct_readers.insert(id);
        self.with_machine(|port, process| {
            Ok((port.locate(process)?, File::open(format!("/proc/{process}/mem")).ok()))
        })
    }

    fn with_machine<T>(
        &self,
        work: impl FnOnce(&dyn DebugPort, u32) -> Result<T, String>,
    ) -> Result<T, String> {
        let (_shared, mut state) = (self.machine.read(), self.state.lock());
        let debug_port = state.debug_port.clone();
        state.was_asked |= debug_port.is_some();
        drop(state);
        let (port, process) =
            debug_port.ok_or("the VM has no machine yet; wait until it has booted")?;
        work(&*port, process)
    }

    pub fn was_asked(&self) -> bool {
        self.state.lock().was_asked
    }

    /// Does `work`, which pauses the machine, while no client can ask anything of it.
    pub fn exclusively<T>(&self, work: impl FnOnce() -> T) -> T {
        let _alone = self.machine.write();
        self.warn_direct_readers();
        let result = work();
        self.state.lock().last_paused = Some(Instant::now());
        result
    }

    /// Has the supervisor do something, and waits for that.
    pub fn order<T>(&self, request: impl FnOnce(Reply<T>) -> Event) -> Result<T, String> {
        let (reply, result) = mpsc::channel();
        drop(self.events.send(request(reply)));
        result.recv().unwrap_or_else(|_| {
            Err(self.jobs.lock().failure.clone().unwrap_or_else(Failure::ended).reason)
        })
    }

    pub fn set_paused(&self, by: PausedBy, wanted: bool) -> Result<DebugReply, String> {
        let _changing = self.changing.lock();
        let paused_by = self.state.lock().paused_by.clone();
        if paused_by.contains(&PausedBy::Crash) && by == PausedBy::User && !wanted {
            return Err("the guest has crashed and cannot go on; `fclab stop` ends it".into());
        }
        if paused_by.contains(&by) != wanted {
            self.ask(if wanted { DebugRequest::Pause } else { DebugRequest::Resume })?;
            let State { paused_by, last_paused, .. } = &mut *self.state.lock();
            *last_paused = Some(Instant::now());
            let _ = if wanted { paused_by.insert(by) } else { paused_by.remove(&by) };
        }
        Ok(DebugReply::Done)
    }

    pub fn debug(&self, id: ClientId, request: DebugRequest) -> Result<DebugReply, String> {
        use DebugRequest::*;
        match request {
            Pause | Resume => self.set_paused(PausedBy::Client(id), matches!(request, Pause)),
            Detach => {
                let _changing = self.changing.lock();
                if self.state.lock().debugger != Some(id) {
                    return Ok(DebugReply::Done);
                }
                let reply = self.ask(request);
                let mut state = self.state.lock();
                (state.debugger, state.trapped) = (None, BTreeSet::new());
                state.last_paused = Some(Instant::now());
                reply
            }
            SetBreakpoint(_) | ClearBreakpoint(_) | Step(_) | Release(_) | Solo(_) | Lend(..)
            | GiveBack(_) => {
                let _changing = self.changing.lock();
                let mut state = self.state.lock();
                state.make_debugger(id)?;
                let moved = match &request {
                    Step(cpu) | Release(cpu) => Some(*cpu),
                    Solo(solo) => Some(solo.cpu),
                    _ => None,
                };
                if let Some(cpu) = moved.filter(|&cpu| cpu < self.info.read().cpus.into()) {
                    state.last_stepped.insert(cpu, Instant::now());
                    match request {
                        Release(_) => _ = state.trapped.remove(&cpu),
                        Solo(_) => state.trapped_cpu = Some(cpu),
                        _ => {}
                    }
                }
                drop(state);
                self.ask(request)
            }
            request => self.ask(request),
        }
    }

    fn serve_gdb(&self, id: ClientId, socket: &str) -> Result<(), String> {
        let _changing = self.changing.lock();
        self.state.lock().make_debugger(id)?;
        self.with_machine(|port, _| port.serve_gdb(socket))?;
        self.state.lock().overruled = Some(PausedBy::Client(id));
        Ok(())
    }

    /// Passes a trap on. Without a debugger, it was under way when the last one left.
    pub fn on_trap(&self, cpu: usize, registers: Box<Registers>) {
        let mut state = self.state.lock();
        if let Some(outbox) = state.debugger.and_then(|id| state.clients.get(&id)) {
            outbox.send(&FromServer::Trapped(cpu, registers));
            state.trapped.insert(cpu);
            state.trapped_cpu = Some(cpu);
        }
    }

    /// Records an event, and tells every client.
    pub fn on_kernel_event(&self, event: KernelEvent) {
        let message = FromServer::Kernel(event.clone());
        self.event_log.lock().add(event);
        self.state.lock().clients.values().for_each(|outbox| outbox.send(&message));
    }

    /// Tells every job and every client that the guest is gone.
    pub fn announce(&self, failure: &Failure) {
        Jobs::fail(&self.jobs, failure);
        let state = self.state.lock();
        state.clients.values().for_each(|outbox| outbox.send(&FromServer::Lost(failure.clone())));
    }

    /// The machine has been reset, and with that has lost its breakpoints.
    pub fn revive(&self) {
        self.jobs.lock().failure = None;
        let mut state = self.state.lock();
        (state.debugger, state.trapped) = Default::default();
        state.clients.values().for_each(|outbox| outbox.send(&FromServer::Revived));
    }

    /// Closes every client's socket, once it has had a moment to read.
    pub fn close(&self) {
        let clients: Vec<_> = self.state.lock().clients.values().cloned().collect();
        let deadline = Instant::now() + CLOSE_TIMEOUT;
        let is_behind =
            |&(log, position): &_| self.tail(log).is_some_and(|it| position < it.total());
        let is_done = || {
            !self.state.lock().followers.values().any(is_behind)
                && clients.iter().all(Outbox::is_flushed)
        };
        while !is_done() && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(1));
        }
        clients.iter().for_each(Outbox::close);
    }
}
