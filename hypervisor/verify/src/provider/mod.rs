// SPDX-License-Identifier: MIT OR Apache-2.0

//! The daemon that gives verified functions to the users whom a policy names.

mod device;
mod request;

use std::collections::HashMap;
use std::fs::{self, Permissions};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::Path;
use std::sync::OnceLock;
use std::time::Duration;
use std::{io, thread};

use fastcall::abi::FASTCALL_VERIFIED_PATH;
use parking_lot::Mutex;
use rustix::fs::{AtFlags, FileType, Statx, StatxFlags, statx};
use rustix::io::Errno;
use rustix::net::sockopt::{Timeout, set_socket_timeout, socket_peercred};
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType, UCred};
use rustix::thread::{CapabilitySet, capabilities};

use self::request::{Refusal, refuse};
use crate::object::Function;
use crate::{Error, Kind, Offer, Verified};

/// How long a client may take to send its request.
const PATIENCE: Duration = Duration::from_secs(10);
/// How many requests of one user may be open. Each has a thread, so none can hold up another.
const OPEN_MAX: usize = 32;
const BACKLOG: i32 = 128;

/// Offers as bytes, for a provider in a guest that runs this very binary.
pub fn pack(offers: &[Offer]) -> Vec<u8> {
    postcard::to_stdvec(offers).expect("every sequence has a length")
}

/// The reverse of [`pack`].
pub fn unpack(bytes: &[u8]) -> Result<Vec<Offer>, Error> {
    postcard::from_bytes(bytes).map_err(io::Error::other).map_err(Error::system("read the offers"))
}

/// Functions to install. Each is checked and compiled here, whoever may have done so before.
pub struct Provider {
    entries: Vec<Entry>,
}

struct Entry {
    name: String,
    offer: Offer,
    checked: OnceLock<Result<Verified, String>>,
}

impl Provider {
    /// Checks each offer now.
    pub fn new(offers: &[Offer]) -> Result<Self, Error> {
        let this = Self::deferred(offers)?;
        for entry in &this.entries {
            let function = check(&entry.offer)?;
            entry.checked.get_or_init(|| Ok(function));
        }
        Ok(this)
    }

    /// Checks each offer when it is first granted. Under emulation a check can take seconds.
    pub fn deferred(offers: &[Offer]) -> Result<Self, Error> {
        let entries = offers.iter().map(|offer| {
            let own = || Function::read(offer.object(), Path::new(&offer.label)).map(|it| it.name);
            let name = offer.name.clone().map_or_else(own, Ok)?;
            Ok(Entry { name, offer: offer.clone(), checked: OnceLock::new() })
        });
        Ok(Self { entries: entries.collect::<Result<_, Error>>()? })
    }

    /// Listens at `path`, calls `on_ready`, and serves clients. It returns only if it cannot start.
    pub fn serve(&self, path: &Path, on_ready: impl FnOnce()) -> Error {
        let (device, listener) = match find_device().and_then(|it| Ok((it, listen(path)?))) {
            Ok(both) => both,
            Err(error) => return error,
        };
        on_ready();
        let open = Mutex::new(HashMap::<u32, usize>::new());
        thread::scope(|scope| {
            loop {
                let Ok(socket) = net::accept_with(&listener, SocketFlags::CLOEXEC) else {
                    // Out of descriptors or of memory, for now.
                    thread::sleep(Duration::from_millis(50));
                    continue;
                };
                let Ok(client) = socket_peercred(&socket) else { continue };
                let Some(ticket) = Ticket::take(&open, client.uid.as_raw()) else {
                    request::reply(
                        &socket,
                        refuse(Errno::AGAIN, "this user has too many open requests"),
                    );
                    continue;
                };
                let _ = thread::Builder::new().spawn_scoped(scope, move || {
                    request::reply(&socket, self.grant(&socket, client, device));
                    drop((socket, ticket));
                });
            }
        })
    }

    fn grant(&self, socket: &OwnedFd, client: UCred, device: Device) -> Result<(), Refusal> {
        set_socket_timeout(socket, Timeout::Recv, Some(PATIENCE))
            .or_else(|errno| refuse(errno, "cannot wait for the request"))?;
        let (name, descriptor) = request::receive(socket)?;
        // Otherwise a client could have root make an ioctl on a file of its choice.
        let flags = AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC;
        if statx(&descriptor, "", flags, StatxFlags::TYPE).ok().and_then(Device::of) != Some(device)
        {
            return refuse(
                Errno::BADF,
                format!("the descriptor is not of {FASTCALL_VERIFIED_PATH}"),
            );
        }
        let uid = client.uid.as_raw();
        let mut named = self.entries.iter().filter(|it| it.name == name).peekable();
        if named.peek().is_none() {
            return refuse(Errno::NOENT, format!("the policy has no function `{name}`"));
        }
        let is_allowed = |it: &&Entry| it.offer.users.as_ref().is_none_or(|it| it.contains(&uid));
        let Some(Entry { offer, checked, .. }) = named.find(is_allowed) else {
            return refuse(
                Errno::ACCESS,
                format!("the policy does not give `{name}` to user {uid}"),
            );
        };
        let function = checked.get_or_init(|| check(offer).map_err(|error| error.to_string()));
        let function = function.as_ref().or_else(|reason| refuse(Errno::NOEXEC, reason))?;
        // SAFETY: the descriptor is of the device, as checked above.
        unsafe { device::stage(descriptor.as_fd(), client, &name, function) }.or_else(|cause| {
            let errno = Errno::from_io_error(&cause).unwrap_or(Errno::IO);
            refuse(
                errno,
                match errno {
                    Errno::ACCESS => "the descriptor was opened by another process or user".into(),
                    Errno::SRCH => {
                        "the process that opened the descriptor has exec'd or ended".into()
                    }
                    Errno::BUSY => "the descriptor was used before; open another".into(),
                    _ => format!("the kernel refuses the function: {cause}"),
                },
            )
        })
    }
}

fn check(offer: &Offer) -> Result<Verified, Error> {
    let function = offer.verify()?;
    match function.regions.iter().find(|it| it.kind == Kind::Mmio && it.address.is_none()) {
        Some(region) => Err(Error::input(Path::new(&offer.label))(format!(
            "`{}` is MMIO, and needs an address in a policy",
            region.name
        ))),
        None => Ok(function),
    }
}

/// One of a user's open requests.
struct Ticket<'a>(&'a Mutex<HashMap<u32, usize>>, u32);

impl<'a> Ticket<'a> {
    fn take(open: &'a Mutex<HashMap<u32, usize>>, uid: u32) -> Option<Self> {
        let mut counts = open.lock();
        let count = Some(counts.entry(uid).or_default()).filter(|count| **count < OPEN_MAX)?;
        *count += 1;
        Some(Self(open, uid))
    }
}

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        self.0.lock().entry(self.1).and_modify(|count| *count -= 1);
    }
}

/// The numbers of a character device.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Device(u32, u32);

impl Device {
    fn of(file: Statx) -> Option<Self> {
        let is_device = FileType::from_raw_mode(file.stx_mode.into()) == FileType::CharacterDevice;
        is_device.then_some(Self(file.stx_rdev_major, file.stx_rdev_minor))
    }
}

fn find_device() -> Result<Device, Error> {
    let file = statx(rustix::fs::CWD, FASTCALL_VERIFIED_PATH, AtFlags::empty(), StatxFlags::TYPE);
    let is_able =
        capabilities(None).is_ok_and(|it| it.effective.contains(CapabilitySet::SYS_RAWIO));
    match file.ok().and_then(Device::of) {
        None => Err("it is missing; run this in a guest that was booted with --verified"),
        Some(_) if !is_able => Err("that needs CAP_SYS_RAWIO"),
        Some(device) => Ok(device),
    }
    .map_err(io::Error::other)
    .map_err(Error::system(format!("use {FASTCALL_VERIFIED_PATH}")))
}

/// Takes the place of a provider that has died, but not of one that lives.
fn listen(path: &Path) -> Result<OwnedFd, Error> {
    let attempt = || -> io::Result<_> {
        let address = SocketAddrUnix::new(path)?;
        let flags = SocketFlags::CLOEXEC;
        let socket =
            |flags| net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, flags, None);
        if fs::symlink_metadata(path).is_ok_and(|it| it.file_type().is_socket())
            && net::connect(socket(flags | SocketFlags::NONBLOCK)?, &address)
                == Err(Errno::CONNREFUSED)
        {
            fs::remove_file(path)?;
        }
        let listener = socket(flags)?;
        net::bind(&listener, &address)?;
        fs::set_permissions(path, Permissions::from_mode(0o666))?;
        net::listen(&listener, BACKLOG)?;
        Ok(listener)
    };
    attempt().map_err(Error::system(format!("listen at {}", path.display())))
}
