// SPDX-License-Identifier: MIT OR Apache-2.0

//! The parts of the set-up that are not file systems.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::sync::LazyLock;

use fclab_protocol::agent::{Preload, Present};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::time::{ClockId, Timespec, clock_settime};

use crate::{AgentError, Context, modules, network};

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
    let _ = network::raise_loopback();
    if preload.raise_log_level {
        fs::write("/proc/sys/kernel/printk", CONSOLE_LEVEL)
            .doing("raise the console's log level")?;
    }
    preload.modules.iter().try_for_each(|module| modules::load(&modules::open(module)?))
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
