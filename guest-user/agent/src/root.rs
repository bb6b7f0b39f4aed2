// SPDX-License-Identifier: MIT OR Apache-2.0

//! Builds the guest's root: the host's files beneath a throw-away overlay.

use std::ffi::CString;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::symlink;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::thread;

use rustix::mount::{MountFlags, mount_bind, mount_move};

use crate::protocol::{ROOT_SHARE, Setup, ShareTransport, WRITABLE_SHARE};
use crate::{AgentError, Context, open_port};

const NEW_ROOT: &str = "/new";
const KERNEL_FILE_SYSTEMS: [(&str, &str); 3] =
    [("devtmpfs", "/dev"), ("proc", "/proc"), ("sysfs", "/sys")];
/// Not the most that 9p could carry, since Linux clears this much for each directory that it lists.
const MESSAGE_SIZE: usize = 256 << 10;
const ROOT_OPTIONS: &str = "cache=loose,access=any";
/// `directio` sends each write to the host at once, so a crash loses none. `cache=mmap` is still
/// needed for shared mappings.
const WRITABLE_OPTIONS: &str = "cache=mmap,directio,access=client";

/// Mounts /dev, /proc and /sys.
pub fn mount_kernel_file_systems() -> Result<(), AgentError> {
    KERNEL_FILE_SYSTEMS.into_iter().try_for_each(|(kind, path)| mount(kind, kind, path, ""))
}

/// Mounts the new root and moves this process into it.
pub fn enter(setup: &Setup) -> Result<(), AgentError> {
    mount_share(setup.transport, ROOT_SHARE, "/host", ROOT_OPTIONS)?;
    mount("tmpfs", "tmpfs", "/scratch", "")?;
    for folder in ["/scratch/upper", "/scratch/work"] {
        fs::create_dir(folder).doing(format!("create {folder}"))?;
    }
    let layers = "lowerdir=/host,upperdir=/scratch/upper,workdir=/scratch/work";
    mount("overlay", "overlay", NEW_ROOT, layers)?;

    if !setup.writable.is_empty() {
        mount_share(setup.transport, WRITABLE_SHARE, "/writable", WRITABLE_OPTIONS)?;
    }
    for folder in setup.writable.iter().map(Path::new) {
        let under = |root| Path::new(root).join(folder.strip_prefix("/").unwrap_or(folder));
        mount_bind(under("/writable"), under(NEW_ROOT))
            .doing(format!("mount {} for writing", folder.display()))?;
    }

    for (_, path) in KERNEL_FILE_SYSTEMS {
        mount_move(path, format!("{NEW_ROOT}{path}")).doing(format!("move {path}"))?;
    }
    std::env::set_current_dir(NEW_ROOT).doing("enter the new root")?;
    mount_move(".", "/").doing("move the new root")?;
    rustix::process::chroot(".").doing("change the root")?;
    furnish()
}

/// Adds what programs expect of a booted system.
fn furnish() -> Result<(), AgentError> {
    mount("devpts", "devpts", "/dev/pts", "mode=620,ptmxmode=666")?;
    mount("tmpfs", "tmpfs", "/dev/shm", "")?;
    for (link, target) in [("fd", ""), ("stdin", "/0"), ("stdout", "/1"), ("stderr", "/2")] {
        symlink(format!("/proc/self/fd{target}"), format!("/dev/{link}"))
            .doing(format!("create /dev/{link}"))?;
    }
    let extras = [
        ("debugfs", "/sys/kernel/debug"),
        ("tracefs", "/sys/kernel/tracing"),
        ("cgroup2", "/sys/fs/cgroup"),
    ];
    // sysfs has the mount point exactly if the kernel has the file system.
    extras
        .into_iter()
        .filter(|(_, path)| Path::new(path).exists())
        .try_for_each(|(kind, path)| mount(kind, kind, path, ""))
}

fn mount_share(
    transport: ShareTransport,
    name: &str,
    path: &str,
    options: &str,
) -> Result<(), AgentError> {
    let options = format!("version=9p2000.L,noxattr,msize={MESSAGE_SIZE},{options}");
    match transport {
        ShareTransport::Device => mount("9p", name, path, &format!("trans=virtio,{options}")),
        ShareTransport::Port => {
            let socket = relay(open_port(name)?).doing(format!("relay {name}"))?;
            let fd = socket.as_raw_fd();
            mount("9p", name, path, &format!("trans=fd,rfdno={fd},wfdno={fd},{options}"))
        }
    }
}

/// Gives a socket that leads to `port`. The kernel cannot read a port itself: it has no `read_iter`.
fn relay(port: File) -> io::Result<UnixStream> {
    fn copy(mut from: impl Read, mut to: impl Write) -> io::Result<()> {
        let mut buffer = vec![0; 64 << 10];
        loop {
            match from.read(&mut buffer) {
                Ok(0) => return Ok(()),
                Ok(length) => to.write_all(&buffer[..length])?,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
    }
    let (ours, theirs) = UnixStream::pair()?;
    let (port_too, ours_too) = (port.try_clone()?, ours.try_clone()?);
    thread::Builder::new().spawn(move || copy(port, ours))?;
    thread::Builder::new().spawn(move || copy(ours_too, port_too))?;
    Ok(theirs)
}

fn mount(kind: &str, source: &str, path: &str, options: &str) -> Result<(), AgentError> {
    let attempt = || {
        fs::create_dir_all(path)?;
        let options = CString::new(options)?;
        match rustix::mount::mount(source, path, kind, MountFlags::empty(), options.as_c_str()) {
            Err(rustix::io::Errno::NODEV) => {
                Err(io::Error::other("the kernel lacks that file system; build it in"))
            }
            result => Ok(result?),
        }
    };
    attempt().doing(format!("mount {kind} on {path}"))
}
