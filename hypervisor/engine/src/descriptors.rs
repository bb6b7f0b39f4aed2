// SPDX-License-Identifier: MIT OR Apache-2.0

//! Passes descriptors along with the bytes of a Unix socket.

use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};

/// Writes all of `bytes`. `fd` arrives with the first of them.
pub fn send_with(mut socket: &UnixStream, bytes: &[u8], fd: Option<OwnedFd>) -> io::Result<()> {
    let Some(fd) = fd else { return socket.write_all(bytes) };
    let (fds, mut space) =
        ([fd.as_fd()], [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))]);
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&fds));
    let sent = sendmsg(socket, &[IoSlice::new(bytes)], &mut control, SendFlags::NOSIGNAL)?;
    socket.write_all(&bytes[sent..])
}

/// Reads a socket, and calls the function with each descriptor that comes along.
pub struct DescriptorReader<F>(pub UnixStream, pub F);

impl<F: FnMut(OwnedFd)> Read for DescriptorReader<F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let (mut control, flags) = (RecvAncillaryBuffer::new(&mut space), RecvFlags::CMSG_CLOEXEC);
        let received = recvmsg(&self.0, &mut [IoSliceMut::new(buffer)], &mut control, flags)?;
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(fds) = message {
                fds.for_each(&mut self.1);
            }
        }
        Ok(received.bytes)
    }
}
