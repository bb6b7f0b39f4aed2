// SPDX-License-Identifier: MIT OR Apache-2.0

//! The parts of the set-up that are not file systems.

use std::ffi::CString;
use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixDatagram;
use std::sync::LazyLock;

use fclab_protocol::agent::{DRIVERS, Module, PARAMETERS, Preload, Present};
use rustix::io::Errno;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::time::{ClockId, Timespec, clock_settime};

use crate::{AgentError, Context};

/// Everything but debug messages.
const CONSOLE_LEVEL: &str = "7";
const RNDADDENTROPY: libc::Ioctl = libc::_IOW::<[i32; 2]>(b'R' as u32, 3);
const RNDRESEEDCRNG: libc::Ioctl = libc::_IO(b'R' as u32, 7);
const BLKRRPART: libc::Ioctl = libc::_IO(0x12, 95);

/// The kernel's default, which commands get back.
pub static USUAL_FILE_LIMIT: LazyLock<Rlimit> = LazyLock::new(|| getrlimit(Resource::Nofile));

pub fn preload(preload: &Preload) -> Result<(), AgentError> {
    // Each file that a command has written and holds open takes a descriptor here.
    LazyLock::force(&USUAL_FILE_LIMIT);
    let most = Some(1 << 20);
    setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most }).doing("raise a limit")?;
    // A kernel without IP networking is still of use.
    let _ = raise_loopback();
    if preload.raise_log_level {
        fs::write("/proc/sys/kernel/printk", CONSOLE_LEVEL)
            .doing("raise the console's log level")?;
    }
    preload.modules.iter().try_for_each(|module| load_module(&open_module(module)?))
}

pub fn enter_present(now: &Present) -> Result<(), AgentError> {
    reseed(&now.seed).doing("seed the random numbers")?;
    let time = Timespec::try_from(now.clock).map_err(io::Error::other).doing("read the time")?;
    clock_settime(ClockId::Realtime, time).doing("set the clock")?;
    rustix::system::sethostname(now.hostname.as_bytes()).doing("set the host name")
}

/// By itself, Linux would go on with the old key for up to a minute.
fn reseed(seed: &[u8; 32]) -> io::Result<()> {
    #[repr(C)]
    struct PoolInfo {
        bits: i32,
        bytes: i32,
        seed: [u8; 32],
    }
    let (info, device) =
        (PoolInfo { bits: 256, bytes: 32, seed: *seed }, File::open("/dev/urandom")?);
    // SAFETY: the first reads a `rand_pool_info` and the bytes that it counts, and the second nothing.
    let has_failed = unsafe {
        libc::ioctl(device.as_raw_fd(), RNDADDENTROPY, &raw const info) != 0
            || libc::ioctl(device.as_raw_fd(), RNDRESEEDCRNG, 0) != 0
    };
    if has_failed { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// A kernel without a driver for the disks has no partitions to read.
pub fn read_partitions(disks: usize) {
    for disk in ('a'..='z').take(disks).flat_map(|letter| File::open(format!("/dev/vd{letter}"))) {
        // SAFETY: it takes no argument.
        unsafe { libc::ioctl(disk.as_raw_fd(), BLKRRPART, 0) };
    }
}

/// Loads what this kernel needs to reach the host.
pub fn load_drivers() -> Result<(), AgentError> {
    let entries = fs::read_dir(DRIVERS).into_iter().flatten().flatten();
    let mut names: Vec<_> = entries.map(|it| it.file_name().display().to_string()).collect();
    names.retain(|name| !name.ends_with(PARAMETERS));
    names.sort();
    names.into_iter().try_for_each(|label| {
        load_module(&open_module(&Module { path: format!("{DRIVERS}/{label}"), label })?)
    })
}

pub struct OpenModule {
    label: String,
    file: File,
    parameters: CString,
}

/// Opens a module now, since the initramfs is out of reach once the root has changed.
pub fn open_module(module: &Module) -> Result<OpenModule, AgentError> {
    let open = || {
        let parameters = fs::read(format!("{}{PARAMETERS}", module.path)).unwrap_or_default();
        let (file, parameters) = (File::open(&module.path)?, CString::new(parameters)?);
        io::Result::Ok(OpenModule { label: module.label.clone(), file, parameters })
    };
    open().doing(format!("open the module {}", module.label))
}

pub fn load_module(module: &OpenModule) -> Result<(), AgentError> {
    let explained = |text| Err(io::Error::other(text));
    match rustix::system::finit_module(&module.file, &module.parameters, 0) {
        Err(Errno::INVAL | Errno::RANGE | Errno::NOSPC) if !module.parameters.is_empty() => {
            explained("it failed with the parameters that --append gives it; check their values")
        }
        Err(Errno::NOEXEC) => explained("it was not built for this kernel; build it again"),
        Err(Errno::NOENT) => explained("it needs a symbol that this kernel does not export"),
        Err(Errno::EXIST) => explained("a module of that name is loaded; try --no-providers"),
        result => result.map_err(io::Error::from),
    }
    .doing(format!("load the module {}", module.label))
}

fn raise_loopback() -> io::Result<()> {
    let socket = UnixDatagram::unbound()?;
    let mut name = [0; libc::IFNAMSIZ];
    name[..2].copy_from_slice(&b"lo".map(u8::cast_signed));
    let up = i16::try_from(libc::IFF_UP).map_err(io::Error::other)?;
    let mut request =
        libc::ifreq { ifr_name: name, ifr_ifru: libc::__c_anonymous_ifr_ifru { ifru_flags: up } };
    // SAFETY: SIOCSIFFLAGS takes one `ifreq`, and looks only at its name and flags.
    match unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS, &raw mut request) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
