// SPDX-License-Identifier: MIT OR Apache-2.0

//! What a call may ask of its host.

use std::os::fd::{AsFd, AsRawFd};
use std::{fmt, io};

use super::{Request, clock, descriptor, files, runtime};
use crate::abi::{Hypercall, failure, syscall_result};
use crate::address::index;
use crate::{Error, Result};

type Handler<'a> = Box<dyn FnMut(&mut Request<'_>) -> Result<i64> + 'a>;

/// The hypercalls that a call may make. Any other ends it with [`Error::Refused`] or
/// [`Error::SystemCall`].
///
/// ```no_run
/// use virtine::{Grants, virtine};
///
/// const LOOK_UP: u16 = 1;
///
/// #[virtine]
/// fn greet(key: &str) {
///     let mut name = [0; 64];
///     let length = virtine::hypercall(LOOK_UP, key.as_bytes(), &mut name).unwrap();
///     println!("hello, {}", String::from_utf8_lossy(&name[..length]));
/// }
///
/// let mut grants = Grants::new();
/// grants.write(std::io::stdout()).serve(LOOK_UP, |key| Ok(key.to_ascii_uppercase()));
/// greet::with(&mut grants, "world")?;
/// # Ok::<(), virtine::Error>(())
/// ```
#[derive(Default)]
pub struct Grants<'a> {
    descriptors: Vec<(Hypercall, Box<dyn AsFd + 'a>)>,
    handlers: Vec<(Hypercall, Handler<'a>)>,
}

impl<'a> Grants<'a> {
    /// Grants nothing.
    #[inline]
    pub fn new() -> Self {
        Self::default()
    }

    /// Lets the virtine read a descriptor, under the host's number for it. A wait for data ends
    /// with the time limit.
    pub fn read(&mut self, descriptor: impl AsFd + 'a) -> &mut Self {
        self.descriptors.push((Hypercall::READ, Box::new(descriptor)));
        self
    }

    /// Lets the virtine write a descriptor, in the same way.
    pub fn write(&mut self, descriptor: impl AsFd + 'a) -> &mut Self {
        self.descriptors.push((Hypercall::WRITE, Box::new(descriptor)));
        self
    }

    /// Lets the virtine read the real-time and monotonic clocks, as `Instant::now` and C's `time` do.
    pub fn clock(&mut self) -> &mut Self {
        for hypercall in clock::HYPERCALLS {
            self.handle(hypercall, clock::answer);
        }
        self
    }

    /// Answers [`hypercall(id, …)`](crate::hypercall()). The guest gets the reply, or the error's
    /// `errno` (`EIO` if it has none), or `ERANGE` if the reply does not fit its buffer.
    pub fn serve(
        &mut self,
        id: u16,
        mut handler: impl FnMut(&[u8]) -> io::Result<Vec<u8>> + 'a,
    ) -> &mut Self {
        self.handle(Hypercall::custom(id), move |request| {
            let [input, length, output, room, ..] = request.args;
            request.vm.memory.layout.check(output, room, crate::address::WRITE)?;
            Ok(match handler(request.bytes(input, length)?) {
                Ok(reply) if reply.len() > index(room) => failure(libc::ERANGE),
                Ok(reply) => {
                    request.vm.memory.write(output, &reply)?;
                    syscall_result(Ok(reply.len()))
                }
                Err(error) => syscall_result(Err(error)),
            })
        })
    }

    /// Answers any hypercall or system call, in place of an earlier handler. `Ok` goes to the
    /// guest, where `-errno` means failure, and `Err` ends the call. A descriptor that is granted
    /// by itself does not come here.
    pub fn handle(
        &mut self,
        hypercall: Hypercall,
        handler: impl FnMut(&mut Request<'_>) -> Result<i64> + 'a,
    ) -> &mut Self {
        self.handlers.retain(|(granted, _)| *granted != hypercall);
        self.handlers.push((hypercall, Box::new(handler)));
        self
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.descriptors.is_empty() && self.handlers.is_empty()
    }

    pub(crate) fn has_stdout(&self) -> bool {
        self.descriptors.iter().any(|(_, fd)| fd.as_fd().as_raw_fd() == libc::STDOUT_FILENO)
    }

    pub(crate) fn answer(&mut self, request: &mut Request<'_>) -> Result<i64> {
        let (hypercall, number) = (request.hypercall, request.int(0));
        if (hypercall, number) == (Hypercall::READ, files::RANDOM) {
            return runtime::fill_at_random(request, request.args[1], request.args[2]);
        }
        let mut descriptors =
            self.descriptors.iter().filter(|d| d.0 == hypercall).map(|d| d.1.as_fd());
        if let Some(fd) = descriptors.find(|fd| fd.as_raw_fd() == number) {
            return descriptor::transfer(fd, request);
        }
        if let Some((_, handler)) = self.handlers.iter_mut().find(|h| h.0 == hypercall) {
            return handler(request);
        }
        match hypercall {
            Hypercall::READ | Hypercall::WRITE => {
                Err(Error::Refused { hypercall, descriptor: Some(number) })
            }
            _ if hypercall.custom_id().is_some() => {
                Err(Error::Refused { hypercall, descriptor: None })
            }
            _ => runtime::answer(request),
        }
    }
}

impl fmt::Debug for Grants<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let handled = self.handlers.iter().map(|(hypercall, _)| hypercall);
        let descriptors = self.descriptors.iter().map(|(hypercall, fd)| (hypercall, fd.as_fd()));
        f.debug_list().entries(descriptors).entries(handled).finish()
    }
}
