// SPDX-License-Identifier: MIT OR Apache-2.0

//! Builds a running VM's modules again, and replaces the loaded ones.

use fclab_image::{Cache, Image};
use fclab_protocol::agent::{Command, ToJob};
use fclab_protocol::reload::{NewModule, PROGRAM, Reload, UNCHANGED};
use fclab_protocol::window::CHUNK;
use fclab_protocol::wire;
use fclab_util::text::printable;

use super::Connection;
use crate::cmdline::Arguments;
use crate::control::protocol::ToServer;
use crate::kernel::{ModuleFile, ModuleSources};
use crate::sinks::Capture;
use crate::{Exit, Failure, GuestCommand, LabError, Result};

/// A running VM's modules, as their sources are now.
pub struct RebuiltModules(Vec<ModuleFile>);

impl Connection {
    /// Builds the modules that the VM was started with. That changes nothing in the VM.
    pub fn rebuild_modules(&self) -> Result<RebuiltModules> {
        let sources = &self.info.module_sources;
        if sources.paths.is_empty() {
            return Err(LabError::NoModules(self.info.name.clone()));
        }
        let image = self.info.vmlinux.as_deref().and_then(Image::holding);
        let files = sources.build(&Cache::locate()?, image.as_ref())?;
        files.iter().map(|path| ModuleFile::read(path)).collect::<Result<_>>().map(RebuiltModules)
    }

    /// Removes the old modules, loads these, and gives their names. If an old one is in use, nothing
    /// changes.
    pub fn reload(self, RebuiltModules(modules): RebuiltModules) -> Result<Vec<String>, Failure> {
        let sources = self.current_info().map_err(Failure::engine)?.module_sources;
        let request = wire::encode(&request(&sources, &modules)).map_err(Failure::engine)?;

        let (mut job, environment) = self.job(None)?;
        let command = GuestCommand::new([PROGRAM]).message(&environment, &[]);
        let output = Capture::default();
        job.start(Command { cwd: "/".into(), ..command }, Box::new(output.clone()), None)?;
        let parts = [&request].into_iter().chain(modules.iter().map(|module| &module.bytes));
        let (handle, chunks) = (job.handle(), parts.flat_map(|part| part.chunks(CHUNK)));
        let end = std::thread::scope(|scope| {
            scope.spawn(|| chunks.for_each(|chunk| handle.send(ToJob::Input(chunk.into()))));
            job.wait(|| {})
        })?;

        let loaded: Vec<_> = modules.iter().map(ModuleFile::as_loaded).collect();
        let names = loaded.iter().map(|module| printable(&module.name)).collect();
        if end.exit != Exit::Code(UNCHANGED) {
            self.ask(&ToServer::Modules(loaded)).map_err(Failure::engine)?;
        }
        match (end.exit, printable(output.take().trim_ascii())) {
            (Exit::Code(0), _) => Ok(names),
            (exit, reason) if reason.is_empty() => Err(Failure::engine(printable(format!(
                "loading the modules ended with {exit:?}; `fclab logs --console {}` shows why",
                self.info.name
            )))),
            (_, reason) => Err(Failure::engine(reason)),
        }
    }
}

fn request(sources: &ModuleSources, modules: &[ModuleFile]) -> Reload {
    let arguments = Arguments::split(&sources.append);
    let describe = |module: &ModuleFile| NewModule {
        label: module.name.clone(),
        parameters: arguments.of_module(&module.info("name")),
        size: module.bytes.len() as u64,
    };
    Reload {
        old: sources.loaded.iter().rev().map(|module| module.name.clone()).collect(),
        new: modules.iter().map(describe).collect(),
    }
}
