// SPDX-License-Identifier: MIT OR Apache-2.0

//! A kernel module on the host.

use std::io;
use std::path::{Path, PathBuf};

use fclab_vmm::MIB;
use object::{Object, ObjectSection};

use super::sources::LoadedModule;
use super::unpack::unpack;
use crate::{Arch, LabError, Result};

const MODULE_MAX: u64 = 256 * MIB;

/// A module, read and checked.
pub struct ModuleFile {
    pub name: String,
    pub arch: Arch,
    pub bytes: Vec<u8>,
    /// The same module with its debug information.
    pub unstripped: PathBuf,
}

impl ModuleFile {
    /// A field of its `.modinfo`, or nothing.
    pub fn info(&self, field: &str) -> String {
        let find = || {
            let section =
                object::File::parse(&*self.bytes).ok()?.section_by_name(".modinfo")?.data();
            let mut lines = section.ok()?.split(|&byte| byte == 0);
            lines.find_map(|line| line.strip_prefix(field.as_bytes())?.strip_prefix(b"="))
        };
        String::from_utf8_lossy(find().unwrap_or_default()).into()
    }

    pub fn as_loaded(&self) -> LoadedModule {
        LoadedModule { name: self.info("name"), file: self.unstripped.clone().into() }
    }

    pub fn read(path: &Path) -> Result<Self> {
        let read = || {
            if !path.metadata()?.is_file() {
                return Err(io::Error::other("it is not a regular file"));
            }
            let bytes = unpack(&fclab_util::input::read(path, MODULE_MAX)?)?;
            // The magic number of 64-bit ELF, then ET_REL and the machine.
            match bytes.get(16..20).filter(|_| bytes.starts_with(b"\x7fELF\x02")) {
                Some([1, 0, 62, 0]) => Ok((Arch::X86_64, bytes)),
                Some([1, 0, 183, 0]) => Ok((Arch::Arm64, bytes)),
                _ => Err(io::Error::other("it is not an x86-64 module, nor one for arm64")),
            }
        };
        let (arch, bytes) =
            read().map_err(|cause| LabError::Module { path: path.into(), cause })?;
        let name = path.file_name().unwrap_or_default().to_string_lossy().into();
        Ok(Self {
            name,
            arch,
            bytes,
            unstripped: path.canonicalize().unwrap_or_else(|_| path.into()),
        })
    }
}
