// SPDX-License-Identifier: MIT OR Apache-2.0

//! The host's side of `--net`, `--disk` and `--pmem`. Every engine gets the same open files.

pub mod disk;
mod file;
pub mod link;
pub mod options;
mod pcap;
mod pmem;
mod switch;
pub mod syntax;
pub mod undo;
mod user_net;

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use fclab_protocol::agent::AGENT_PORT;
use fclab_protocol::files::FILES_PORT;
use fclab_vmm::{CpuFeatures, MachineConfig};

use self::disk::Image;
use self::link::{Feed, Link, Port};
use self::options::{Disk, Net, Pmem, VirtualFunction};
use self::switch::Switch;

/// Of network devices, and of disks.
const COUNT_MAX: usize = 4;

/// Why a device cannot be added. Each message gives the cause and the fix.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages say it")]
pub enum DeviceError {
    #[error("a guest can have {COUNT_MAX} devices of a kind; give {0} at most {COUNT_MAX} times")]
    TooMany(&'static str),
    #[error("cannot open {path:?}: {cause}; {fix}")]
    Open { path: PathBuf, cause: io::Error, fix: &'static str },
    #[error("{0:?} is in use by another VM or device; stop that VM, or use a copy of the file")]
    InUse(PathBuf),
    #[error("{path:?} has {size} bytes; a disk needs a multiple of 512, as from `truncate -s 64M`")]
    DiskSize { path: PathBuf, size: u64 },
    #[error("{path:?} cannot be persistent memory of {size} bytes; use a power of two, 4K to 256M")]
    PmemSize { path: PathBuf, size: u64 },
    #[error("{path:?} has {size} bytes, not {asked}; leave size= out, or remove the file")]
    PmemResize { path: PathBuf, size: u64, asked: u64 },
    #[error("{0:?} holds something other than a capture; remove it, or name another file")]
    NotACapture(PathBuf),
    #[error("cannot start --net user: {0}")]
    UserNet(io::Error),
    #[error("a guest can have one --net user; give it all the ports, as in user,host=80,host=81")]
    SecondUserNet,
    #[error("cannot start the switch in front of the network grants: {0}")]
    Switch(io::Error),
}

impl DeviceError {
    /// For `map_err`.
    fn open(path: &Path, fix: &'static str) -> impl Fn(io::Error) -> Self + Copy {
        move |cause| Self::Open { path: path.into(), cause, fix }
    }
}

/// The files stay locked for as long as this lives.
#[derive(Default)]
pub struct Devices {
    ports: Vec<Port>,
    functions: Vec<VirtualFunction>,
    /// One for each port and then for each function, from the start on.
    pub(crate) links: Vec<Arc<Link>>,
    switches: Vec<Switch>,
    pub(crate) disks: Vec<Arc<Image>>,
    pub(crate) pmem: Option<File>,
}

impl Devices {
    /// Opens and locks the files, and changes none.
    pub fn open(
        nets: &[Net],
        functions: &[VirtualFunction],
        disks: &[Disk],
        pmem: Option<&Pmem>,
    ) -> Result<Self, DeviceError> {
        for (option, count) in [("--net", nets.len()), ("--disk", disks.len())] {
            if count > COUNT_MAX {
                return Err(DeviceError::TooMany(option));
            }
        }
        if nets.iter().filter(|net| net.is_user()).count() > 1 {
            return Err(DeviceError::SecondUserNet);
        }
        let disks = (1..).zip(disks).map(|(n, disk)| Image::open(n, disk).map(Arc::new));
        let disks = disks.collect::<Result<_, _>>()?;
        let pmem = pmem.map(pmem::open).transpose()?;
        let ports = (1..).zip(nets).map(|(n, net)| Port::claim(n, net));
        let ports = ports.collect::<Result<_, _>>()?;
        Ok(Self { ports, functions: functions.into(), disks, pmem, ..Self::default() })
    }

    /// The port behind each of the guest's network devices.
    fn nics(&self) -> impl Iterator<Item = usize> {
        (0..self.ports.len()).chain(self.functions.iter().map(|function| function.net))
    }

    /// A machine with these devices, the agent's ports, and nothing else out of the ordinary.
    pub fn machine(&self, cpus: u8, memory_bytes: u64) -> MachineConfig {
        MachineConfig {
            cpus,
            memory_bytes,
            cpu_features: CpuFeatures::default(),
            ports: vec![AGENT_PORT.into(), FILES_PORT.into()],
            nics: self.nics().map(|port| self.ports[port].mac).collect(),
            disks: self.disks.iter().map(|image| image.config.clone()).collect(),
            // Each engine has its own path to it.
            pmem: None,
            trap_at_first_device: false,
        }
    }

    /// The images of the disks, in order.
    pub fn disk_files(&self) -> impl Iterator<Item = &File> {
        self.disks.iter().map(|image| &image.file)
    }

    /// The file behind the persistent memory.
    pub fn pmem_file(&self) -> Option<&File> {
        self.pmem.as_ref()
    }

    /// The guest has booted, so connections to forwarded ports need wait no longer.
    pub fn open_ports(&self) {
        self.ports.iter().for_each(Port::open_ports);
    }

    /// Sets old captures aside, and starts new ones.
    pub fn start(&mut self) -> Result<(), DeviceError> {
        let mut links: Vec<_> = self.ports.iter().map(Port::start).collect::<Result<_, _>>()?;
        let (ports, mut switches) = (links.len(), Vec::new());
        for function in &self.functions {
            links.push(links[function.net].beside());
        }
        for port in 0..ports {
            let receivers: Vec<_> = ((ports..).zip(&self.functions))
                .filter(|(_, function)| function.net == port)
                .filter_map(|(nic, function)| Some((nic, function.policy?)))
                .collect();
            if !receivers.is_empty() && matches!(links[port].feed, Feed::Wire) {
                let switch = Switch::start(&mut links, port, &receivers);
                switches.push(switch.map_err(DeviceError::Switch)?);
            }
        }
        (self.links, self.switches) = (links.into_iter().map(Arc::new).collect(), switches);
        Ok(())
    }
}
