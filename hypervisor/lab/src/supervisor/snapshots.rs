// SPDX-License-Identifier: MIT OR Apache-2.0

//! Snapshots, checkpoints and resets of a running guest.

use std::io;
use std::ops::ControlFlow::{self, Break, Continue};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use fclab_engine::Vmm;
use fclab_engine::snapshot::{Kind, Writer};
use fclab_protocol::wire::Decoder;
use fclab_util::output::Output;
use fclab_util::text::printable;

use super::{Attempt, End, Supervisor};
use crate::control::server::PausedBy;
use crate::event::Reply;
use crate::snapshot::{Conversation, Manifest, Media};
use crate::watchdog::Phase;
use crate::{Failure, LabError, SnapshotSummary};

fn answer<T>(reply: &Reply<T>, result: Result<T, impl ToString>) {
    // Whoever asked may have left.
    let _ = reply.send(result.map_err(|error| printable(error.to_string())));
}

impl Attempt {
    fn vmm(&self, what: &'static str) -> io::Result<Arc<Vmm>> {
        let vmm = self.instance.vmm.clone().ok_or(LabError::NeedsVmm(what));
        match self.watchdog.phase() {
            Phase::Running => vmm.map_err(io::Error::other),
            _ => Err(io::Error::other("the VM has not finished booting; try again when it has")),
        }
    }
}

impl Supervisor {
    /// Acts on what the guest said before the cut, and notes where that leaves the talk.
    fn catch_up(&mut self, attempt: &mut Attempt) -> ControlFlow<End, Conversation> {
        self.inbox.take_until_cut().into_iter().try_for_each(|it| self.on_event(attempt, it))?;
        let (next_job, main_job) = self.server.jobs.lock().save();
        let unfinished = attempt.decoder.unfinished().to_vec().into();
        Continue(Conversation { unfinished, next_job, main_job })
    }

    pub(super) fn snapshot(
        &mut self,
        attempt: &mut Attempt,
        path: &Path,
        reply: &Reply<SnapshotSummary>,
    ) -> ControlFlow<End> {
        let mut flow = Continue(());
        let mut write = || {
            let vmm = attempt.vmm("snapshot")?;
            let output = Output::claim_private(path).map_err(io::Error::other)?;
            if !output.is_regular() {
                return Err(io::Error::other(format!("{path:?} is not a regular file; name one")));
            }
            // Only what the file itself causes is the file's error.
            let mut refusal = None;
            let written = output.write_with(|file| {
                let mut writer = Writer::new(file);
                match self.save(attempt, &vmm, &mut writer) {
                    Ok(Continue(manifest)) => writer.finish(Kind::Running, &manifest)?,
                    Ok(Break(end)) => {
                        flow = Break(end);
                        refusal = Some(io::Error::other("the guest has ended"));
                    }
                    Err(error) if error.kind() == io::ErrorKind::Other => refusal = Some(error),
                    Err(error) => return Err(error),
                }
                if refusal.is_some() { Err(io::ErrorKind::Other.into()) } else { file.metadata() }
            });
            let status = written.map_err(|error| refusal.unwrap_or(io::Error::other(error)))?;
            Ok(SnapshotSummary { size_bytes: status.len(), stored_bytes: status.blocks() * 512 })
        };
        answer(reply, write());
        flow
    }

    fn save(
        &mut self,
        attempt: &mut Attempt,
        vmm: &Vmm,
        writer: &mut Writer<'_>,
    ) -> io::Result<ControlFlow<End, Manifest>> {
        let (server, spec) = (&*self.server, &self.plan.spec);
        let (image, files, media) = self.inbox.beside(|cut| {
            let add_media = |writer: &mut Writer<'_>| Media::save(spec, writer).inspect(|_| cut());
            server.exclusively(|| vmm.save(writer, add_media))
        })?;
        let info = server.info();
        Ok(self.catch_up(attempt).map_continue(|conversation| Manifest {
            engine: info.engine,
            machine: self.plan.spec.machine.clone(),
            surroundings: self.plan.surroundings.clone(),
            command: info.command,
            vmlinux: info.vmlinux.map(Into::into),
            modules: info.modules.into_iter().map(Into::into).collect(),
            image,
            files,
            media,
            conversation,
        }))
    }

    pub(super) fn checkpoint(
        &mut self,
        attempt: &mut Attempt,
        reply: &Reply<()>,
    ) -> ControlFlow<End> {
        let server = &*self.server;
        let taken = attempt.vmm("it").and_then(|vmm| match self.plan.spec.takes_checkpoints {
            true => self.inbox.beside(|cut| server.exclusively(|| vmm.checkpoint(cut))),
            false => Err(io::Error::other("set `VmOptions::checkpoints`")),
        });
        if taken.is_ok() {
            attempt.checkpoint = Some(self.catch_up(attempt)?);
        }
        answer(reply, taken);
        Continue(())
    }

    /// The guest may be dead. If the reset fails, the VM ends.
    pub(super) fn reset(&mut self, attempt: &mut Attempt, reply: &Reply<u64>) -> ControlFlow<End> {
        let (Some(checkpoint), Some(vmm)) = (&attempt.checkpoint, &attempt.instance.vmm) else {
            answer(reply, Err("it has no checkpoint; take one first"));
            return Continue(());
        };
        attempt.stall_detector = None;
        let (server, agent) = (&*self.server, &attempt.instance.agent);
        server.jobs.lock().resets += 1;
        server.announce(&Failure::engine("the guest was reset"));
        let pages = self.inbox.beside(|cut| {
            agent.flush();
            let pages = server.exclusively(|| vmm.reset(cut))?;
            server.revive();
            server.set_paused(PausedBy::Crash, false).map(|_| pages).map_err(io::Error::other)
        });
        attempt.decoder = Decoder::starting_with(&checkpoint.unfinished);
        (attempt.has_panicked, attempt.signal) = (false, None);
        self.inbox.take_until_cut().into_iter().for_each(|event| self.log(event));
        self.plan.artifacts.console.forget();
        self.watch_running_guest(attempt);
        let failure = pages.as_ref().err().map(Failure::engine);
        answer(reply, pages);
        failure.map_or(Continue(()), |failure| Break(End::Plain(failure)))
    }
}
