// SPDX-License-Identifier: MIT OR Apache-2.0

//! Checks that a user's snapshot can go on with the options and the files of this run.
//!
//! A snapshot may come from anyone, so it opens nothing of the host by itself.

use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use fastcall::devices::Terms;
use fclab_engine::snapshot::{FileError, Kind, SnapshotFile};
use fclab_engine::{Devices, VirtualFunction};
use fclab_image::{Cache, Image};
use fclab_util::output::Output;
use fclab_util::text::printable;
use fclab_vmm::MachineConfig;

use super::manifest::{Manifest, Medium, Surroundings};
use crate::{LabError, RestoreError, Result, VmInfo, VmOptions};

pub struct Restore {
    pub path: PathBuf,
    pub file: SnapshotFile,
    pub manifest: Manifest,
}

impl Restore {
    pub fn open(path: &Path, options: &VmOptions) -> Result<Self> {
        let open = || {
            if let Some(option) = shaping_option(options) {
                return Err(RestoreError::Booted(option));
            }
            // Opening a FIFO would otherwise wait for a writer.
            let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path);
            let (file, manifest): (_, Manifest) =
                SnapshotFile::open(file.map_err(FileError::from)?, Kind::Running)?;
            match options.engine {
                Some(engine) if engine != manifest.engine => {
                    Err(RestoreError::Engine(manifest.engine))
                }
                _ => Ok(Self { path: path.into(), file, manifest }),
            }
        };
        open().map_err(|cause| LabError::Restore { path: path.into(), cause })
    }

    fn refuse(&self, cause: RestoreError) -> LabError {
        LabError::Restore { path: self.path.clone(), cause }
    }

    fn mismatch(&self) -> LabError {
        self.refuse(match self.manifest.surroundings.to_repeat() {
            "" => RestoreError::Extra,
            options => RestoreError::Lacking(printable(options)),
        })
    }

    /// Adds what the snapshot decides.
    pub fn complete(&self, options: &VmOptions) -> Result<VmOptions> {
        let MachineConfig { cpus, memory_bytes, .. } = self.manifest.machine;
        let engine = Some(self.manifest.engine);
        let grants = self.manifest.surroundings.net_grants();
        let has_link = |terms: &Terms| options.net_of(terms).is_some();
        match grants.iter().all(has_link) {
            true => {
                Ok(VmOptions { engine, cpus: Some(cpus), memory_bytes, grants, ..options.clone() })
            }
            false => Err(self.mismatch()),
        }
    }

    pub fn owner(&self) -> (u32, u32) {
        self.manifest.surroundings.owner
    }

    /// Its kernel, if this host's cache has that. The snapshot's word for a path is not enough to
    /// show the guest the files there, or to have gdb run them.
    pub fn image(&self, cache: &Cache) -> Option<Image> {
        let vmlinux = Path::new(self.manifest.vmlinux.as_ref()?);
        let is_it = |image: &Image| image.vmlinux().canonicalize().is_ok_and(|it| it == vmlinux);
        cache.kernels().into_iter().find(is_it)
    }

    /// Fills in `info`, and gives the machine.
    pub fn describe(&self, info: &mut VmInfo) -> MachineConfig {
        info.vmlinux = self.manifest.vmlinux.as_ref().map(Into::into);
        info.modules = self.manifest.modules.iter().map(Into::into).collect();
        MachineConfig { trap_at_first_device: false, ..self.manifest.machine.clone() }
    }

    /// Opens the devices, if they and the folders in `now` are as the guest has left them. A file
    /// that is missing is made with the contents that were saved.
    pub fn open_devices(
        &self,
        options: &VmOptions,
        functions: &[VirtualFunction],
        now: &mut Surroundings,
    ) -> Result<Devices> {
        let Manifest { machine, media, surroundings: then, .. } = &self.manifest;
        let modes = options.disks.iter().map(|disk| disk.read_only);
        let is_alike = now.writable == then.writable
            && now.root() == then.root()
            && options.nets.len() + functions.len() == machine.nics.len()
            && options.disks.len() == media.disks.len()
            && modes.eq(machine.disks.iter().map(|disk| disk.is_read_only))
            && options.pmem.is_some() == media.pmem.is_some();
        if !is_alike {
            return Err(self.mismatch());
        }
        now.cmdline = printable(&then.cmdline);

        let paths =
            options.disks.iter().map(|it| &it.path).chain(options.pmem.iter().map(|it| &it.path));
        let wanted: Vec<_> = paths.zip(media.disks.iter().chain(&media.pmem)).collect();
        for &(path, medium) in wanted.iter().filter(|(path, _)| path.symlink_metadata().is_err()) {
            if let Medium::Stored(blob) = medium {
                Output::claim_private(path)?.write_with(|file| self.file.extract(blob, file))?;
            }
        }
        let devices =
            Devices::open(&options.nets, functions, &options.disks, options.pmem.as_ref())?;
        for (file, (path, medium)) in devices.disk_files().chain(devices.pmem_file()).zip(wanted) {
            match (medium.is_in(file).unwrap_or(false), medium) {
                (true, _) => {}
                (_, Medium::Stored(_)) => {
                    return Err(self.refuse(RestoreError::Changed(path.into())));
                }
                _ => return Err(self.refuse(RestoreError::ReadOnlyChanged(path.into()))),
            }
        }
        Ok(devices)
    }
}

/// The first option that only a boot can obey.
fn shaping_option(options: &VmOptions) -> Option<String> {
    let mut shape = options.clone();
    shape.outer_cpus = VmOptions::default().outer_cpus;
    (shape.writable, shape.readable, shape.nets, shape.disks, shape.pmem, shape.user) =
        Default::default();
    shape.root = None;
    let others = [
        (options.icount, "--icount"),
        (options.wait_for_debugger, "--wait-gdb"),
        (!options.break_at.is_empty(), "--break"),
        (options.verified.is_some(), "--verified"),
        (!options.programs.is_empty(), "`programs`"),
    ];
    let other = others.into_iter().find_map(|(is_given, name)| is_given.then(|| name.into()));
    shape.arguments().first().map(|option| option.display().to_string()).or(other)
}
