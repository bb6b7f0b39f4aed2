// SPDX-License-Identifier: MIT OR Apache-2.0

//! Recognises kernel files, so that a wrong one is refused before anything boots.

use std::fs::{File, OpenOptions};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use linux_loader::loader::bootparam::{XLF_KERNEL_64, setup_header};
use object::LittleEndian as LE;
use object::elf::{ELFMAG, EM_X86_64, ET_EXEC, PT_LOAD};
use object::read::elf::{FileHeader, ProgramHeader};
use vm_memory::ByteValued;

use super::layout::{HIGH_RAM, HOLE_START};
use crate::elf::{self, LOADABLE_MAX, invalid};
use crate::{BootError, MIB};

const SETUP_HEADER_OFFSET: usize = 0x1f1;
const SETUP_MAGIC: u32 = u32::from_le_bytes(*b"HdrS");
/// The first boot protocol that says whether there is a 64-bit entry point.
const PROTOCOL_WITH_XLOADFLAGS: u16 = 0x20c;
/// In the header of Documentation/arch/arm64/booting.rst.
const ARM64_SIZE_OFFSET: usize = 0x10;
const ARM64_MAGIC_OFFSET: usize = 0x38;
const SECTOR: usize = 512;
const KERNEL_TEXT_START: u64 = 0xffff_ffff_8000_0000;
const XEN_ELFNOTE_PHYS32_ENTRY: u32 = 18;
/// `COMMAND_LINE_SIZE`, less the terminator.
const CMDLINE_MAX: usize = 2047;

/// Why a file is not a kernel that can be booted.
#[derive(Debug, thiserror::Error)]
#[error(
    "cannot boot {path}: {cause}; give an x86-64 bzImage or vmlinux, an arm64 Image, or a built kernel tree"
)]
pub struct ImageError {
    path: PathBuf,
    cause: io::Error,
}

/// The forms of a kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KernelFormat {
    /// Compressed. Only this form randomises its own address.
    BzImage,
    /// The ELF file that the linker wrote.
    Vmlinux {
        /// Whether it has the PVH entry point, the only way in for QEMU.
        pvh: bool,
    },
    /// The `Image` of arm64, which only QEMU boots.
    Arm64,
}

/// A kernel in memory, with its headers checked.
pub struct KernelImage {
    bytes: Vec<u8>,
    format: KernelFormat,
    release: Option<String>,
    end: u64,
    cmdline_max: usize,
}

impl KernelImage {
    /// Reads a bzImage, or the loadable part of a vmlinux.
    pub fn open(path: &Path) -> Result<Self, ImageError> {
        // Opening a FIFO would otherwise wait for a writer.
        let file = OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK).open(path);
        file.and_then(|file| Self::read(&file))
            .map_err(|cause| ImageError { path: path.into(), cause })
    }

    fn read(file: &File) -> io::Result<Self> {
        let metadata = file.metadata()?;
        if !metadata.is_file() {
            return Err(invalid("it is not a regular file"));
        }
        let start = elf::read_start(file, metadata.len().min(2 * SECTOR as u64))?;
        let header = start
            .get(SETUP_HEADER_OFFSET..SETUP_HEADER_OFFSET + size_of::<setup_header>())
            .and_then(setup_header::from_slice)
            .filter(|header| { header.header } == SETUP_MAGIC);
        let is_arm64 = start.get(ARM64_MAGIC_OFFSET..).is_some_and(|it| it.starts_with(b"ARM\x64"));
        let image = match header {
            _ if start.starts_with(&ELFMAG) => Self::vmlinux(elf::loadable_part(file)?)?,
            None if !is_arm64 => return Err(invalid("it is neither a bzImage nor an ELF file")),
            _ if metadata.len() > LOADABLE_MAX => {
                return Err(invalid(format!("it exceeds {} MiB", LOADABLE_MAX / MIB)));
            }
            None => Self::arm64(elf::read_start(file, metadata.len())?),
            Some(header) => Self::bzimage(header, elf::read_start(file, metadata.len())?)?,
        };
        if !(HIGH_RAM.0..HOLE_START.0).contains(&image.end) {
            return Err(invalid("it does not load between 1 MiB and 3 GiB"));
        }
        Ok(image)
    }

    fn bzimage(header: &setup_header, bytes: Vec<u8>) -> io::Result<Self> {
        let is_64_bit = header.xloadflags & XLF_KERNEL_64 != 0;
        if header.version < PROTOCOL_WITH_XLOADFLAGS || !is_64_bit {
            return Err(invalid("it has no 64-bit entry point"));
        }
        let size = (usize::from(header.setup_sects) + 1) * SECTOR + header.syssize as usize * 16;
        // `syssize` is rounded up to a paragraph.
        if bytes.len().next_multiple_of(16) < size {
            return Err(invalid(format!("it ends after {} of {size} bytes", bytes.len())));
        }
        let banner = bytes.get(SECTOR + usize::from(header.kernel_version)..);
        Ok(Self {
            format: KernelFormat::BzImage,
            release: banner.and_then(release_at),
            end: header.pref_address.saturating_add(header.init_size.into()),
            cmdline_max: CMDLINE_MAX.min(header.cmdline_size as usize),
            bytes,
        })
    }

    fn vmlinux(bytes: Vec<u8>) -> io::Result<Self> {
        let (header, segments) = elf::headers(&bytes).map_err(invalid)?;
        if header.e_machine(LE) != EM_X86_64 {
            return Err(invalid("it is for another architecture"));
        }
        let loads = segments.iter().filter(|segment| segment.p_type(LE) == PT_LOAD);
        let in_kernel_half = loads.clone().any(|load| load.p_vaddr(LE) >= KERNEL_TEXT_START);
        if header.e_type(LE) != ET_EXEC || !in_kernel_half {
            return Err(invalid("it is an ELF file, but not a kernel"));
        }
        let end = loads.map(|load| load.p_paddr(LE).saturating_add(load.p_memsz(LE))).max();
        let pvh = segments
            .iter()
            .filter_map(|segment| segment.notes(LE, &*bytes).ok().flatten())
            .flat_map(|notes| notes.map_while(Result::ok))
            .any(|note| note.name() == b"Xen" && note.n_type(LE) == XEN_ELFNOTE_PHYS32_ENTRY);
        let (format, release) = (KernelFormat::Vmlinux { pvh }, release_in(&bytes));
        Ok(Self { format, release, end: end.unwrap_or(0), cmdline_max: CMDLINE_MAX, bytes })
    }

    fn arm64(bytes: Vec<u8>) -> Self {
        let size = bytes[ARM64_SIZE_OFFSET..].first_chunk().map_or(0, |it| u64::from_le_bytes(*it));
        // QEMU loads it 2 MiB into RAM, and the initramfs no lower than halfway.
        let end = size.saturating_add(2 * MIB).saturating_mul(2);
        let (format, release) = (KernelFormat::Arm64, release_in(&bytes));
        Self { format, release, end, cmdline_max: CMDLINE_MAX, bytes }
    }

    /// The file's contents, less what a vmlinux does not load.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Which kind of file it was.
    pub fn format(&self) -> KernelFormat {
        self.format
    }

    /// What `uname -r` will say, if the file tells.
    pub fn release(&self) -> Option<&str> {
        self.release.as_deref()
    }

    /// The first physical address above the kernel, once it has unpacked itself.
    pub fn end(&self) -> u64 {
        self.end
    }

    /// Refuses a command line that the kernel would cut short.
    pub fn check_cmdline(&self, cmdline: &str) -> Result<(), BootError> {
        if cmdline.len() > self.cmdline_max {
            return Err(BootError::CmdlineTooLong { length: cmdline.len(), max: self.cmdline_max });
        }
        Ok(())
    }
}

fn release_in(uncompressed: &[u8]) -> Option<String> {
    const BANNER: &[u8] = b"Linux version ";
    memchr::memmem::find_iter(uncompressed, BANNER)
        .find_map(|at| release_at(&uncompressed[at + BANNER.len()..]))
}

/// The release that `text` starts with, if it looks like one.
fn release_at(text: &[u8]) -> Option<String> {
    const UTS_LENGTH: usize = 64;
    let word = text.iter().take(UTS_LENGTH).take_while(|byte| byte.is_ascii_graphic());
    text.first()?.is_ascii_digit().then(|| word.map(|&byte| char::from(byte)).collect())
}
