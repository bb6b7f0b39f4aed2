// SPDX-License-Identifier: MIT OR Apache-2.0

//! The daemon that gives verified functions to the users whom a policy names.

mod device;
mod request;
mod server;

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use fastcall::abi::FASTCALL_VERIFIED_PATH;
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use self::device::{Device, Image};
use self::request::{Refusal, refuse};
use self::server::Server;
use crate::{Error, Kind, Offer, Region};

/// Functions to install. All are checked and compiled before any client can ask, so that no request
/// is expensive.
#[derive(Serialize, Deserialize)]
pub struct Provider {
    entries: Vec<Entry>,
}

#[derive(Serialize, Deserialize)]
struct Entry {
    name: String,
    users: Option<Vec<u32>>,
    image: Image,
}

impl Provider {
    /// Checks and compiles each offer.
    pub fn new(offers: &[Offer]) -> Result<Self, Error> {
        Ok(Self { entries: offers.iter().map(Entry::new).collect::<Result<_, _>>()? })
    }

    /// As bytes, for a guest that runs this very binary.
    pub fn pack(&self) -> Vec<u8> {
        postcard::to_stdvec(self).expect("every sequence has a length")
    }

    /// The reverse of [`Self::pack`]. The bytes hold code for ring 0, which is not checked again.
    pub fn unpack(bytes: &[u8]) -> Result<Self, Error> {
        let provider = postcard::from_bytes(bytes).map_err(io::Error::other);
        provider.map_err(Error::system("read the offers"))
    }

    /// Listens at `path`, calls `on_ready`, and serves clients. It returns only if it cannot start.
    pub fn serve(&self, path: &Path, on_ready: impl FnOnce()) -> Error {
        match Device::find().and_then(|device| Ok((device, Server::listen(path)?))) {
            Ok((device, server)) => {
                on_ready();
                server.run(&|socket, client| self.grant(socket, client, device))
            }
            Err(error) => error,
        }
    }

    fn grant(&self, socket: &OwnedFd, client: libc::ucred, device: Device) -> Result<(), Refusal> {
        let (name, descriptor) = request::receive(socket)?;
        // Otherwise a client could have root make an ioctl on a file of its choice.
        if !device.has_open(descriptor.as_fd()) {
            return refuse(
                Errno::BADF,
                format!("the descriptor is not of {FASTCALL_VERIFIED_PATH}"),
            );
        }
        let uid = client.uid;
        let mut named = self.entries.iter().filter(|it| it.name == name).peekable();
        if named.peek().is_none() {
            return refuse(Errno::NOENT, format!("the policy has no function `{name}`"));
        }
        let Some(entry) = named.find(|it| it.users.as_ref().is_none_or(|it| it.contains(&uid)))
        else {
            return refuse(
                Errno::ACCESS,
                format!("the policy does not give `{name}` to user {uid}"),
            );
        };
        // SAFETY: the descriptor is of the device, as checked above.
        unsafe { entry.image.stage(descriptor.as_fd(), client, &name) }.or_else(|cause| {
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

impl Entry {
    fn new(offer: &Offer) -> Result<Self, Error> {
        let function = offer.verify()?;
        let unplaced = |it: &&Region| it.kind == Kind::Mmio && it.address.is_none();
        if let Some(region) = function.regions.iter().find(unplaced) {
            let problem = format!("`{}` is MMIO, and needs an address in a policy", region.name);
            return Err(Error::input(Path::new(&offer.label))(problem));
        }
        let name = offer.name.clone().unwrap_or_else(|| function.function.clone());
        Ok(Self { name, users: offer.users.clone(), image: Image::of(&function) })
    }
}
