// SPDX-License-Identifier: MIT OR Apache-2.0

//! The TARGET of a command: a running VM, or a core file.

use std::cell::Cell;
use std::ops::Range;
use std::path::{Path, PathBuf};

use fclab_image::Cache;
use fclab_lab::{Connection, LabError};
use fclab_probe::{
    Control, Core, Cpus, Damage, DebugFiles, DebugInfo, Error, Kernel, PhysAddr, PhysicalMemory,
    Target, TargetError,
};
use fclab_util::text::printable;
use serde::Serialize;

use crate::log::notice;
use crate::output::status;
use crate::{error, interrupt};

#[derive(clap::Args)]
pub struct TargetArgs {
    /// A running VM's name, or else a core file
    target: PathBuf,
    /// The kernel's ELF file [default: the file that the VM was booted from, or the debug information stored in the core]
    #[arg(long, value_name = "PATH")]
    vmlinux: Option<PathBuf>,
}

/// What a report took of the guest's memory.
#[derive(Clone, Copy, Default, Serialize)]
pub struct Cost {
    reads: u64,
    read_bytes: u64,
}

struct Metered {
    target: Box<dyn Target>,
    cost: Cell<Cost>,
}

impl PhysicalMemory for Metered {
    fn ram(&self) -> Vec<Range<u64>> {
        self.target.ram()
    }

    fn read(&self, address: PhysAddr, buffer: &mut [u8]) -> Result<(), TargetError> {
        let Cost { reads, read_bytes } = self.cost.get();
        self.cost.set(Cost { reads: reads + 1, read_bytes: read_bytes + buffer.len() as u64 });
        self.target.read(address, buffer)
    }
}

impl Target for Metered {
    fn cpus(&self) -> Result<Cpus, TargetError> {
        self.target.cpus()
    }
}

/// Where the debug information is.
enum Source {
    Files(DebugFiles),
    Core(Box<DebugInfo>),
}

/// A target, of either kind.
pub enum Opened {
    /// It is paused for as long as this lives.
    Vm(Box<Connection>),
    Core(Box<Core>),
}

impl TargetArgs {
    /// Calls `look` with the kernel, and with what is wrong with the target. A VM stands still for
    /// just that long.
    pub fn examine<T>(
        &self,
        look: impl FnOnce(&Kernel, Damage) -> Result<T, Error>,
    ) -> error::Result<(T, Cost)> {
        interrupt::watch_stdout();
        let (target, source, damage) = self.open()?.with_source();
        let target = Metered { target, cost: Cell::default() };
        let kernel = match (&self.vmlinux, source) {
            (Some(path), Source::Files(files)) => {
                Kernel::attach(&target, DebugInfo::open(path, &files.modules)?)?
            }
            (Some(path), Source::Core(own)) => {
                Kernel::attach(&target, DebugInfo::open(path, &[])?.with_modules_of(*own))?
            }
            (None, Source::Core(own)) => Kernel::attach(&target, *own)?,
            (None, Source::Files(files)) => {
                Kernel::open(&target, &files).map_err(|error| match error {
                    Error::Unreadable { .. } => error::Error::new(
                        format!("{error}; give the kernel's file with --vmlinux"),
                        status::USAGE,
                    ),
                    other => other.into(),
                })?
            }
        };
        Ok((look(&kernel, damage)?, target.cost.get()))
    }

    pub fn path(&self) -> &Path {
        &self.target
    }

    /// For a tool that cannot read the debug information inside a core.
    pub fn debug_files(&self, target: &Opened) -> DebugFiles {
        let files = match target {
            Opened::Vm(vm) => vm.info().debug_files(),
            Opened::Core(core) => debug_files(core),
        };
        DebugFiles { vmlinux: self.vmlinux.clone().or(files.vmlinux), ..files }
    }

    pub fn open(&self) -> error::Result<Opened> {
        let path = &self.target;
        let name = path.to_str().filter(|name| !name.contains('/'));
        match name.map(Connection::open) {
            Some(Ok(vm)) => Ok(vm.pause().map(|()| Opened::Vm(vm.into()))?),
            Some(Err(error @ LabError::NoSuchVm { .. })) if !path.exists() => Err(
                error::Error::new(format!("there is no file {path:?}, and {error}"), status::USAGE),
            ),
            Some(Err(error)) if !path.exists() => Err(error.into()),
            _ => Ok(Opened::Core(Core::open(path)?.into())),
        }
    }
}

impl Opened {
    fn with_source(self) -> (Box<dyn Target>, Source, Damage) {
        match self {
            Self::Vm(vm) => {
                let files = vm.info().debug_files();
                (vm, Source::Files(files), Damage::default())
            }
            Self::Core(core) => {
                let own = core.debug_info().map_err(|error| notice(printable(error.to_string())));
                let source = match own.ok().flatten() {
                    Some(own) => Source::Core(Box::new(own)),
                    None => Source::Files(debug_files(&core)),
                };
                let damage = core.damage().clone();
                (core, source, damage)
            }
        }
    }
}

/// The files that a core names may have been moved or rebuilt, and the cache may have their like.
fn debug_files(core: &Core) -> DebugFiles {
    let mut files = core.files().clone();
    let fits = |vmlinux: &Path| {
        DebugInfo::open(vmlinux, &[]).is_ok_and(|debug| Some(&*debug.build_id()) == core.build_id())
    };
    if core.build_id().is_some() && !files.vmlinux.as_deref().is_some_and(fits) {
        let images = Cache::locate().map(|cache| cache.kernels()).unwrap_or_default();
        if let Some(image) = images.iter().find(|image| fits(&image.vmlinux())) {
            files.vmlinux = Some(image.vmlinux());
            files.modules.extend(image.unstripped_providers());
        }
    }
    files
}
