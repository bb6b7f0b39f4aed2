// SPDX-License-Identifier: MIT OR Apache-2.0

//! Process 1: sets the guest up, serves the host's messages and reaps children.

use std::convert::Infallible;
use std::fs::File;
use std::io::BufReader;
use std::sync::Arc;
use std::thread;

use fclab_protocol::agent::{AGENT_PORT, FromGuest, Preload, Setup, ToGuest, ToJob};
use fclab_protocol::wire;
use rustix::process::{WaitOptions, wait};
use signal_hook::consts::SIGCHLD;
use signal_hook::iterator::Signals;

use crate::error::{KMSG, give_up};
use crate::host::Host;
use crate::job::{Job, Jobs};
use crate::{
    AgentError, Context, grants, modules, mount_kernel_file_systems, network, open_port, provider,
    root, system,
};

/// Runs the agent. If it has to give up, the kernel panics and the host shows the reason.
pub fn main() -> ! {
    let Err(error) = serve();
    give_up(error)
}

fn serve() -> Result<Infallible, AgentError> {
    mount_kernel_file_systems()?;
    let _ = File::create("/dev/kmsg").map(|log| KMSG.set(log));
    modules::load_drivers()?;
    let port = open_port(AGENT_PORT)?;
    let host = Arc::new(Host::new(port.try_clone().doing("share the port")?));
    let jobs = Jobs::default();
    start_reaper(Arc::clone(&jobs))?;

    host.send(&FromGuest::Hello);
    let mut port = BufReader::new(port);
    loop {
        match wire::receive(&mut port).doing("hear from the host")? {
            ToGuest::Preload(preload) => match prepare(&preload, &host) {
                Ok(()) => host.send(&FromGuest::Preloaded),
                Err(error) => host.conclude(Err(error)),
            },
            ToGuest::Setup(setup) => host.conclude(set_up(&setup, &host)),
            ToGuest::Resume { now, kept } => {
                let done = system::enter_present(&now);
                for (&id, job) in jobs.lock().iter() {
                    job.handle(if Some(id) == kept { ToJob::EndOfInput } else { ToJob::Disown });
                }
                host.files.wait().catch_up(true);
                host.conclude(done);
            }
            ToGuest::Ping => host.send(&FromGuest::Pong),
            ToGuest::Start(id, command) => Job::start(id, &command, &host, &jobs),
            ToGuest::Job(id, message) => match (jobs.lock().get(&id), message) {
                (Some(job), message) => job.handle(message),
                (None, ToJob::Adopt) => Job::report_unknown(id, &host),
                (None, _) => {}
            },
        }
    }
}

/// A warm start has all this done already, and under emulation need not even translate it.
fn prepare(preload: &Preload, host: &Arc<Host>) -> Result<(), AgentError> {
    system::preload(preload)?;
    let _ = host.files.set(root::prepare()?);
    host.read_log_ahead();
    let follower = Arc::clone(host);
    let follow = move || follower.follow_log();
    thread::Builder::new().spawn(follow).map(drop).doing("follow the kernel's log")
}

fn set_up(setup: &Setup, host: &Host) -> Result<(), AgentError> {
    system::enter_present(&setup.now)?;
    system::read_partitions(setup.revealed_disks);
    let files = setup.modules.iter().map(modules::open).collect::<Result<Vec<_>, _>>()?;
    let offers = setup.offers.as_ref().map(File::open).transpose().doing("open the offers")?;
    root::enter(host.files.wait(), setup)?;
    files.iter().try_for_each(modules::load)?;
    setup.user_net.as_deref().map_or(Ok(()), network::join_user_network)?;
    grants::make(&setup.grants)?;
    offers.map_or(Ok(()), provider::start)
}

fn start_reaper(jobs: Jobs) -> Result<(), AgentError> {
    let mut signals = Signals::new([SIGCHLD]).doing("catch SIGCHLD")?;
    let reap = move || {
        for _ in signals.forever() {
            // A job starts under this lock, so its process is known before it can be reaped.
            let jobs = jobs.lock();
            while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG) {
                jobs.values().for_each(|job| job.child_ended(pid, status));
            }
        }
    };
    thread::Builder::new().spawn(reap).map(drop).doing("start the reaper")
}
