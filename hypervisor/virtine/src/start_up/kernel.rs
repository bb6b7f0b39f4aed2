// SPDX-License-Identifier: MIT OR Apache-2.0

//! As much of Linux as a dynamic loader and a C library need to reach `main`. Every other system
//! call fails with ENOSYS.

use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};

use super::files::Library;
use super::{Biases, Module};
use crate::abi::{failure, syscall_result};
use crate::address::{PAGE, READ, SYSTEM, index, page_up, pages};
use crate::hypercall::{clock, files, memory, runtime};
use crate::image::Elf;
use crate::machine::{Layout, Vm};
use crate::{Error, Image, ImageError, Request, Result};

const FIRST_DESCRIPTOR: usize = 3;
const MAX_OPEN_FILES: usize = 16;
const MAX_MODULES: usize = 1024;
const MAX_OUTPUT: usize = 4096;
const ARCH_SET_FS: i32 = 0x1002;

pub struct Kernel<'a> {
    image: &'a Image,
    /// With the rights that calls will have.
    layout: Layout,
    /// Where the unused part of the space for libraries begins.
    unused: u64,
    files: [Option<Library>; MAX_OPEN_FILES],
    /// The folder of the last file that was not there.
    searched: Option<PathBuf>,
    output: Vec<u8>,
    pub biases: Biases,
    modules: Vec<Module>,
}

impl<'a> Kernel<'a> {
    pub fn new(image: &'a Image, layout: Layout, program: Range<u64>) -> Self {
        let mut biases = vec![Some(image.elf.bias)];
        biases.resize(image.objects.len().max(1), None);
        let (unused, files, biases) = (layout.libraries.start, Default::default(), Biases(biases));
        let modules = vec![Module::program(image, program)];
        Self { image, layout, unused, files, searched: None, output: Vec::new(), biases, modules }
    }

    pub fn output(&self) -> String {
        String::from_utf8_lossy(&self.output).into()
    }

    pub fn finish(mut self) -> (Layout, Biases, Vec<Module>) {
        if self.layout.reserve.is_empty() {
            self.layout.rights.truncate(index(self.unused / PAGE));
        }
        (self.layout, self.biases, self.modules)
    }

    pub fn load(&mut self, vm: &mut Vm, elf: &Elf, bytes: &[u8], bias: u64) -> Result<()> {
        for segment in &elf.segments {
            let memory = bias + segment.memory.start..bias + segment.memory.end;
            vm.memory.write(memory.start, &bytes[segment.file.clone()])?;
            self.layout.rights[pages(&memory)].iter_mut().for_each(|page| *page |= segment.rights);
        }
        Ok(())
    }

    /// Returns the dynamic loader's bias and entry point.
    pub fn load_loader(&mut self, vm: &mut Vm, path: &Path) -> Result<(u64, u64)> {
        let unreadable = |error| ImageError::Read(path.into(), error);
        let missing = || unreadable(io::Error::other("the image's dynamic loader is not there"));
        let library = Library::open(self.image, path)?.ok_or_else(missing)?;
        let [.., size] = library.describe().map_err(unreadable)?;
        let mut bytes = vec![0; index(size.min(self.layout.libraries.end - self.unused))];
        library.read_at(&mut bytes, 0).map_err(unreadable)?;
        let elf = Elf::parse(&bytes)?;
        let range = self.reserve(elf.end()).ok_or(ImageError::OutOfRange)?;
        let bias = range.start;
        self.note(path, library.object, range);
        self.load(vm, &elf, &bytes, bias)?;
        Ok((bias, bias.wrapping_add(elf.entry)))
    }

    pub fn answer(&mut self, request: &mut Request<'_>) -> Result<i64> {
        let [first, second, third, fourth, ..] = request.args;
        let path = |request: &Request<'_>, address| files::path(&request.vm.memory, address);
        Ok(match request.number() {
            libc::SYS_open => self.open(&path(request, first)?)?,
            libc::SYS_openat => self.open(&path(request, second)?)?,
            libc::SYS_close => self.slot(first).and_then(Option::take).map_or(BAD_FILE, |_| 0),
            number @ (libc::SYS_read | libc::SYS_pread64) => {
                let Some(Some(library)) = self.slot(first) else { return Ok(BAD_FILE) };
                let buffer = request.bytes_mut(second, third)?;
                if number == libc::SYS_pread64 {
                    return Ok(syscall_result(library.read_at(buffer, fourth)));
                }
                let result = library.read_at(buffer, library.position);
                syscall_result(result.inspect(|&count| library.position += count as u64))
            }
            libc::SYS_write => {
                let bytes = request.bytes(second, third)?;
                self.output.extend(bytes.iter().take(MAX_OUTPUT - self.output.len()));
                syscall_result(Ok(bytes.len()))
            }
            libc::SYS_fstat => self.describe(request, Path::new(""), second)?,
            libc::SYS_stat => self.describe(request, &path(request, first)?, second)?,
            // Rust's standard library probes for `statx` in this way.
            libc::SYS_newfstatat if second == 0 => failure(libc::EFAULT),
            libc::SYS_newfstatat => self.describe(request, &path(request, second)?, third)?,
            libc::SYS_mmap if self.is_for_library(request) => self.map(request)?,
            libc::SYS_mprotect if self.loaded(first, second).is_some() => {
                self.protect(first, second, request.int(2))
            }
            libc::SYS_munmap if self.layout.libraries.contains(&first) => {
                self.protect(first, second, 0)
            }
            // An allocator reads it as it starts, and then now and again in any call.
            libc::SYS_clock_gettime if clock::is_monotonic(request.int(0)) => {
                request.vm.has_clock = true;
                clock::answer(request)?
            }
            libc::SYS_arch_prctl if request.int(0) == ARCH_SET_FS && second < SYSTEM => {
                request.vm.set_thread_pointer(second)?;
                0
            }
            libc::SYS_set_tid_address => runtime::THREAD_ID,
            _ => match runtime::answer(request) {
                Err(Error::SystemCall(_)) => failure(libc::ENOSYS),
                result => result?,
            },
        })
    }

    fn slot(&mut self, descriptor: u64) -> Option<&mut Option<Library>> {
        self.files.get_mut(index(descriptor).checked_sub(FIRST_DESCRIPTOR)?)
    }

    fn open(&mut self, path: &Path) -> Result<i64> {
        let Some(free) = self.files.iter().position(Option::is_none) else {
            return Ok(failure(libc::EMFILE));
        };
        self.files[free] = Library::open(self.image, path)?;
        if self.files[free].is_none() {
            self.searched = path.parent().map(Path::to_owned);
            return Ok(failure(libc::ENOENT));
        }
        Ok(syscall_result(Ok(FIRST_DESCRIPTOR + free)))
    }

    /// Fills in a `struct stat`, for an open file with its identity and size. The loader also asks
    /// about a folder in which it has missed a library. To be told that it exists, whatever the
    /// host has there, keeps it on the search path.
    fn describe(&mut self, request: &mut Request<'_>, path: &Path, to: u64) -> Result<i64> {
        let (mut stat, has_path) = ([0; 18], path != Path::new(""));
        if has_path && self.searched.as_deref() == Some(path) {
            stat[3] = libc::S_IFDIR.into();
        } else if let Some(Some(library)) = self.slot(request.args[0])
            && let Ok([device, inode, size]) = library.describe()
        {
            [stat[0], stat[1], stat[3], stat[6]] = [device, inode, libc::S_IFREG.into(), size];
        } else {
            return Ok(failure(libc::ENOENT));
        }
        request.vm.memory.write(to, stat.map(u64::to_le_bytes).as_flattened()).map(|()| 0)
    }

    fn reserve(&mut self, length: u64) -> Option<Range<u64>> {
        let end = self.unused.checked_add(page_up(length))?;
        (end <= self.layout.libraries.end).then(|| std::mem::replace(&mut self.unused, end)..end)
    }

    /// The pages from `address`, if they all lie in the program or in the libraries.
    fn loaded(&self, address: u64, length: u64) -> Option<Range<u64>> {
        let range = address..page_up(address.checked_add(length)?);
        let elf = &self.image.elf;
        let program = (elf.bias + elf.segments[0].memory.start) & !(PAGE - 1);
        let areas =
            [program..page_up(elf.bias + elf.end()), self.layout.libraries.start..self.unused];
        let inside = areas.iter().any(|area| area.start <= range.start && range.end <= area.end);
        (inside && address.is_multiple_of(PAGE)).then_some(range)
    }

    /// The loader maps anonymous memory for a library's `.bss`, and to find room for the library.
    fn is_for_library(&self, mmap: &Request<'_>) -> bool {
        !memory::is_anonymous(mmap)
            || match mmap.int(3) & libc::MAP_FIXED {
                0 => mmap.int(2) == libc::PROT_NONE && self.files.iter().any(Option::is_some),
                _ => self.loaded(mmap.args[0], mmap.args[1]).is_some(),
            }
    }

    /// Notes that a library's first page lies at the start of `range`.
    fn note(&mut self, path: &Path, object: Option<usize>, range: Range<u64>) {
        let loaded = object.map(|object| &self.image.objects[object]);
        if let Some((object, loaded)) = object.zip(loaded) {
            self.biases.0[object].get_or_insert(range.start.wrapping_sub(loaded.start()));
        }
        if self.modules.len() < MAX_MODULES {
            self.modules.push(Module::library(path, loaded, range));
        }
    }

    fn map(&mut self, request: &mut Request<'_>) -> Result<i64> {
        let [address, length, _, _, descriptor, offset] = request.args;
        let fixed = request.int(3) & libc::MAP_FIXED != 0;
        let range = if fixed { self.loaded(address, length) } else { self.reserve(length) };
        let Some(Range { start, end }) = range else { return Ok(failure(libc::ENOMEM)) };
        let memory = request.bytes_mut(start, end - start)?;
        let mut filled = 0;
        let mut first_page_of = None;
        if let Some(Some(library)) = self.slot(descriptor) {
            filled = library.read_at(memory, offset).map_err(Error::host("read a library"))?;
            first_page_of = (offset == 0).then(|| (library.path.clone(), library.object));
        }
        if fixed {
            memory[filled..].fill(0);
        }
        if let Some((path, object)) = first_page_of {
            self.note(&path, object, start..end);
        }
        self.protect(start, length, request.int(2));
        Ok(start.cast_signed())
    }

    fn protect(&mut self, address: u64, length: u64, protection: i32) -> i64 {
        let (Some(range), Ok(rights @ ..8)) = (self.loaded(address, length), protection.try_into())
        else {
            return failure(libc::EINVAL);
        };
        self.layout.grant(&range, if rights == 0 { 0 } else { rights | READ });
        0
    }
}

const BAD_FILE: i64 = -(libc::EBADF as i64);
