// SPDX-License-Identifier: MIT OR Apache-2.0

//! Fastcalls from the provider in user space, which `fclab run --verified` starts.
//!
//! ```no_run
//! let counter = fastcall::verified::Verified::get("counter")?;
//! assert_eq!(counter.call([7])?, 1);
//! let mut count = [0; 8];
//! counter.read("counts", 7 * 8, &mut count)?;
//! # Ok::<(), std::io::Error>(())
//! ```

use std::fs::File;
use std::io::{self, ErrorKind, IoSlice};
use std::mem::MaybeUninit;
use std::ops::Deref;
use std::os::fd::{AsFd, AsRawFd};
use std::path::Path;
use std::slice;
use std::sync::atomic::{AtomicU8, Ordering};

use rustix::io::Errno;
use rustix::net::{
    self, AddressFamily, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
    SocketAddrUnix, SocketFlags, SocketType,
};

use crate::Fastcall;
use crate::abi::{self, fastcall_verified_claim, fastcall_verified_reply, fastcall_verified_view};

/// A verified [`Fastcall`] of this process, with the regions that it shares.
#[derive(Debug)]
pub struct Verified {
    fastcall: Fastcall,
    views: [fastcall_verified_view; abi::FASTCALL_VERIFIED_REGIONS],
}

impl Verified {
    /// Asks the usual provider for a function. The error says why not: it is of the kind `NotFound`
    /// for an unknown name, and `PermissionDenied` if the policy does not give it to this user.
    pub fn get(name: &str) -> io::Result<Self> {
        Self::get_from(Path::new(abi::FASTCALL_VERIFIED_SOCKET), name)
    }

    /// Asks the provider that listens at `socket`.
    pub fn get_from(socket: &Path, name: &str) -> io::Result<Self> {
        let path = abi::FASTCALL_VERIFIED_PATH;
        let device = File::open(path).map_err(failed(format!("open {path}")))?;
        let reply =
            ask(socket, &device, name).map_err(failed(format!("ask {}", socket.display())))?;
        let [a, b, c, d, reason @ ..] = reply;
        let errno = i32::from_ne_bytes([a, b, c, d]);
        if errno != 0 {
            let kind = io::Error::from_raw_os_error(errno).kind();
            return Err(io::Error::new(kind, String::from_utf8_lossy(text(&reason))));
        }
        let mut claim = fastcall_verified_claim::default();
        let command = abi::FASTCALL_VERIFIED_CLAIM.into();
        // SAFETY: the request fills this struct.
        if unsafe { libc::ioctl(device.as_raw_fd(), command, &raw mut claim) } != 0 {
            return Err(failed("register the fastcall".into())(io::Error::last_os_error()));
        }
        let index = claim.index.try_into().map_err(io::Error::other)?;
        // SAFETY: the fastcall is new, and was verified to write only its own regions.
        let fastcall = unsafe { Fastcall::from_raw(index, claim.handle, None)? };
        Ok(Self { fastcall, views: claim.views })
    }

    /// Copies from `offset` in the function's input, output or shared variable `region`.
    pub fn read(&self, region: &str, offset: usize, data: &mut [u8]) -> io::Result<()> {
        let bytes = self.bytes(region, offset, data.len(), false)?;
        data.iter_mut().zip(bytes).for_each(|(byte, place)| *byte = place.load(Ordering::Relaxed));
        Ok(())
    }

    /// Copies to `offset` in the function's input or shared variable `region`.
    pub fn write(&self, region: &str, offset: usize, data: &[u8]) -> io::Result<()> {
        let bytes = self.bytes(region, offset, data.len(), true)?;
        data.iter().zip(bytes).for_each(|(&byte, place)| place.store(byte, Ordering::Relaxed));
        Ok(())
    }

    fn bytes(
        &self,
        region: &str,
        offset: usize,
        size: usize,
        writes: bool,
    ) -> io::Result<&[AtomicU8]> {
        let refusal = |kind, why| io::Error::new(kind, format!("the region {region:?} {why}"));
        let view = self.views.iter().find(|it| it.role != 0 && text(&it.name) == region.as_bytes());
        let view = view.ok_or_else(|| refusal(ErrorKind::NotFound, "does not exist"))?;
        if writes && view.role != abi::FASTCALL_VERIFIED_SHARED {
            return Err(refusal(ErrorKind::PermissionDenied, "is read-only"));
        }
        let length = view.size.try_into().map_err(io::Error::other)?;
        // SAFETY: the kernel mapped it until the fastcall is dropped. Any bytes are valid atomics,
        // and relaxed loads of them work on read-only memory.
        let all = unsafe { slice::from_raw_parts(view.addr as *const AtomicU8, length) };
        let part = all.get(offset..).and_then(|rest| rest.get(..size));
        part.ok_or_else(|| refusal(ErrorKind::InvalidInput, "is too small"))
    }
}

impl Deref for Verified {
    type Target = Fastcall;

    fn deref(&self) -> &Fastcall {
        &self.fastcall
    }
}

fn text(field: &[u8]) -> &[u8] {
    field.split(|&byte| byte == 0).next().unwrap_or_default()
}

fn failed(doing: String) -> impl FnOnce(io::Error) -> io::Error {
    move |cause| io::Error::new(cause.kind(), format!("cannot {doing}: {cause}"))
}

fn ask(
    path: &Path,
    device: &File,
    name: &str,
) -> io::Result<[u8; size_of::<fastcall_verified_reply>()]> {
    if name.len() >= abi::FASTCALL_VERIFIED_NAME_LEN || name.contains('\0') {
        return Err(io::Error::new(ErrorKind::InvalidInput, "no function can have that name"));
    }
    let mut request = [&abi::FASTCALL_VERIFIED_VERSION.to_ne_bytes(), name.as_bytes()].concat();
    request.resize(size_of::<abi::fastcall_verified_request>(), 0);
    let socket =
        net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?;
    net::connect(&socket, &SocketAddrUnix::new(path)?)?;

    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let (mut control, descriptors) = (SendAncillaryBuffer::new(&mut space), [device.as_fd()]);
    control.push(SendAncillaryMessage::ScmRights(&descriptors));
    // A provider that is too busy answers and hangs up without reading.
    match net::sendmsg(&socket, &[IoSlice::new(&request)], &mut control, SendFlags::NOSIGNAL) {
        Ok(_) | Err(Errno::PIPE) => {}
        Err(errno) => return Err(errno.into()),
    }
    let mut reply = [0; _];
    loop {
        match net::recv(&socket, &mut reply[..], RecvFlags::empty()) {
            Err(Errno::INTR | Errno::CONNRESET) => {}
            Ok((size, _)) if size == reply.len() => return Ok(reply),
            Ok(_) => return Err(ErrorKind::UnexpectedEof.into()),
            Err(errno) => return Err(errno.into()),
        }
    }
}
