// SPDX-License-Identifier: MIT OR Apache-2.0

//! The server's side of one client.

use std::io::BufReader;
use std::os::unix::net::UnixStream;

use fclab_protocol::agent::{JobId, Stream, ToGuest, ToJob};
use fclab_protocol::wire;

use super::outbox::Outbox;
use super::{ClientId, PausedBy, Server};
use crate::Failure;
use crate::control::protocol::{Answer, FromServer, ToServer};
use crate::event::Event;
use crate::job::table::Listener;
use crate::signals::SIGTERM;

/// Serves a client until its socket closes.
pub fn serve(server: &Server, id: ClientId, stream: UnixStream, outbox: &Outbox) {
    let mut input = BufReader::new(stream);
    let mut job = None::<OwnJob>;
    while let Ok(message) = wire::receive(&mut input) {
        let mut descriptor = None;
        let answer = match message {
            ToServer::Info => Ok(Answer::Info(Box::new(server.info()))),
            ToServer::KeepPaused(paused) => {
                server.set_paused(PausedBy::User, paused).map(Answer::Debug)
            }
            ToServer::Debug(request) => server.debug(id, request).map(Answer::Debug),
            ToServer::Guest(frame) => {
                if let Err(failure) = relay(server, &mut job, &frame, outbox) {
                    outbox.send(&FromServer::Lost(failure));
                }
                continue;
            }
            ToServer::JobId => job.map(|it| Answer::JobId(it.id)).ok_or("it has no command".into()),
            ToServer::Snapshot(path) => {
                server.order(|reply| Event::Snapshot(path.into(), reply)).map(Answer::Snapshot)
            }
            ToServer::Log { log, position, follows } => {
                server.read_log(log, position, follows.then_some(id)).map(Answer::Log)
            }
            ToServer::Modules(loaded) => {
                server.order(|reply| Event::Modules(loaded, reply)).map(|()| Answer::Done)
            }
            ToServer::Locate => server.locate(id).map(|(extents, memory)| {
                descriptor = memory.map(Into::into);
                Answer::Locate(extents)
            }),
            ToServer::ServeGdb(socket) => server.serve_gdb(id, &socket).map(|()| Answer::Done),
            ToServer::KernelEvents => {
                Ok(Answer::KernelEvents(server.event_log.lock().events.clone()))
            }
            ToServer::Stop => {
                let _ = server.events.send(Event::Stop(Failure::stopped(SIGTERM)));
                continue;
            }
        };
        outbox.send_with(&FromServer::Answer(answer), descriptor);
    }

    // As for a terminal that hangs up. The agent ignores this for a command that has ended.
    let mut jobs = server.jobs.lock();
    if let (Some(job), Some(agent)) =
        (job.filter(|it| it.resets == jobs.resets), server.agent.get())
    {
        jobs.remove(job.id);
        let close = [Stream::Stdout, Stream::Stderr].map(ToJob::Close);
        for message in [ToJob::Signal(libc::SIGHUP), ToJob::EndOfInput].into_iter().chain(close) {
            agent.try_send(&ToGuest::Job(job.id, message));
        }
    }
}

/// The client's one command.
#[derive(Clone, Copy)]
struct OwnJob {
    id: JobId,
    /// The guest's count when it began.
    resets: u64,
}

/// Passes a message on to the agent, under the id that the client's command has in this VM.
fn relay(
    server: &Server,
    job: &mut Option<OwnJob>,
    frame: &[u8],
    outbox: &Outbox,
) -> Result<(), Failure> {
    let (message, mut jobs) = (wire::receive(frame).map_err(Failure::engine)?, server.jobs.lock());
    if job.is_none() {
        let outbox = outbox.clone();
        let listener =
            Listener::Client(Box::new(move |event| outbox.send(&FromServer::Job(event))));
        let id = match message {
            ToGuest::Job(id, ToJob::Adopt) => jobs.listen(id, listener).map(|()| id)?,
            _ => jobs.add(listener)?,
        };
        *job = Some(OwnJob { id, resets: jobs.resets });
    }
    let (Some(OwnJob { id, resets }), Some(agent)) = (*job, server.agent.get()) else {
        return Err(Failure::engine("the VM has not finished booting; try again when it has"));
    };
    let message = match message {
        _ if resets != jobs.resets => return Ok(()),
        ToGuest::Start(_, command) => ToGuest::Start(id, command),
        ToGuest::Job(_, message) => ToGuest::Job(id, message),
        _ => return Ok(()),
    };
    drop(jobs);
    agent.send(&message).map_err(Failure::engine)
}
