// SPDX-License-Identifier: MIT OR Apache-2.0

//! What a user's snapshot says of its guest. The encoding of all this is part of the format.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::path::{self, Path, PathBuf};

use fastcall::devices::Terms;
use fclab_engine::VmSpec;
use fclab_engine::snapshot::{Blob, MachineImage, Writer, digest_of};
use fclab_protocol::agent::JobId;
use fclab_share::{Export, SavedFiles};
use fclab_util::text::shell_quote;
use fclab_vmm::MachineConfig;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::{Engine, NetPeer, VmOptions};

#[derive(Serialize, Deserialize)]
pub struct Manifest {
    pub engine: Engine,
    pub machine: MachineConfig,
    pub image: MachineImage,
    pub files: SavedFiles,
    pub media: Media,
    pub surroundings: Surroundings,
    pub conversation: Conversation,
    /// The first command that the VM was given, safe to print.
    pub command: Vec<String>,
    pub vmlinux: Option<OsString>,
    pub modules: Vec<OsString>,
}

/// What a guest was given when it started.
#[derive(Clone, Serialize, Deserialize)]
pub struct Surroundings {
    pub writable: Vec<OsString>,
    pub owner: (u32, u32),
    pub cmdline: String,
    /// The options for its root, its writable folders and its devices, as a shell takes them. Its
    /// network grants come last, since the host steers frames by them.
    pub options: String,
}

impl Surroundings {
    pub fn new(options: &VmOptions, export: &Export, owner: (u32, u32), cmdline: &str) -> Self {
        let mut given = VmOptions { writable: export.writable().into(), ..VmOptions::default() };
        (given.nets, given.disks, given.pmem) =
            (options.nets.clone(), options.disks.clone(), options.pmem.clone());
        given.grants =
            options.grants.iter().filter(|it| options.net_of(it).is_some()).cloned().collect();
        given.root = options.root.as_ref().and_then(|root| root.canonicalize().ok());
        let peers = given.nets.iter_mut().filter_map(|net| match &mut net.peer {
            NetPeer::Pcap(path) | NetPeer::Socket(path) => Some(path),
            _ => None,
        });
        let images = given.disks.iter_mut().map(|disk| &mut disk.path);
        let pmem = given.pmem.iter_mut().map(|pmem| &mut pmem.path);
        peers.chain(images).chain(pmem).for_each(|path| *path = absolute(path));
        Self {
            writable: given.writable.iter().map(Into::into).collect(),
            options: given.arguments().iter().map(shell_quote).join(" "),
            cmdline: cmdline.into(),
            owner,
        }
    }

    /// The options that a restore needs again.
    pub fn to_repeat(&self) -> &str {
        self.net_grants().iter().fold(&self.options, |options, _| {
            options.rsplit_once(" --grant ").map_or(options, |(rest, _)| rest)
        })
    }

    pub fn net_grants(&self) -> Vec<Terms> {
        let pairs = shlex::Shlex::new(&self.options).tuples();
        pairs
            .filter(|(option, _)| option == "--grant")
            .filter_map(|(_, it)| it.parse().ok())
            .collect()
    }

    /// `--root` and its value, which come first.
    pub fn root(&self) -> Option<String> {
        let mut words = shlex::Shlex::new(&self.options);
        words.next().filter(|word| word == "--root").and(words.next())
    }
}

fn absolute(path: &Path) -> PathBuf {
    path::absolute(path).unwrap_or_else(|_| path.into())
}

/// Where the host and the agent were in their talk.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Conversation {
    /// The start of a message that the agent was sending.
    pub unfinished: ByteBuf,
    pub next_job: JobId,
    /// The VM's own command, if it was running and had no terminal.
    pub main_job: Option<JobId>,
}

#[derive(Serialize, Deserialize)]
pub struct Media {
    pub disks: Vec<Medium>,
    pub pmem: Option<Medium>,
}

/// The contents of a disk or of persistent memory.
#[derive(Serialize, Deserialize)]
pub enum Medium {
    /// The guest could not change them.
    Described {
        length: u64,
        digest: u128,
    },
    Stored(Blob),
}

impl Media {
    pub fn save(spec: &VmSpec, writer: &mut Writer<'_>) -> io::Result<Self> {
        let mut save = |file: &File, is_read_only: bool| match is_read_only {
            true => {
                Ok(Medium::Described { length: file.metadata()?.len(), digest: digest_of(file)? })
            }
            false => writer.add_file(file).map(Medium::Stored),
        };
        let disks = spec.devices.disk_files().zip(&spec.machine.disks);
        let disks = disks.map(|(file, disk)| save(file, disk.is_read_only)).try_collect()?;
        Ok(Self { disks, pmem: spec.devices.pmem_file().map(|it| save(it, false)).transpose()? })
    }
}

impl Medium {
    pub fn is_in(&self, file: &File) -> io::Result<bool> {
        let (Self::Described { length, digest } | Self::Stored(Blob { length, digest, .. })) =
            *self;
        Ok(file.metadata()?.len() == length && digest_of(file)? == digest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Of a guest with a running command, a writable folder with an open file, and each device.
    const VERSION_1: &[u8] = include_bytes!("../../tests/data/manifest-1");

    #[test]
    fn version_1_opens_whole() {
        let (manifest, rest) = postcard::take_from_bytes::<Manifest>(VERSION_1).unwrap();
        assert_eq!(
            (rest, postcard::to_stdvec(&manifest).unwrap().len()),
            (&[][..], VERSION_1.len())
        );
        assert_eq!((manifest.engine, manifest.machine.cpus), (Engine::EmulatedKvm, 1));
        assert_eq!((&*manifest.command[0], manifest.conversation.main_job), ("sh", Some(0)));
        assert_eq!(manifest.surroundings.writable, ["/tmp/sample/out"]);
        assert!(matches!(
            manifest.media.disks[..],
            [Medium::Stored(_), Medium::Described { length: 4096, .. }]
        ));
    }
}
