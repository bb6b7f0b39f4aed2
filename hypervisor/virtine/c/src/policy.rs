// SPDX-License-Identifier: MIT OR Apache-2.0

//! `virtine_policy`: grants and limits.

use std::cell::RefCell;
use std::ffi::{c_int, c_uint, c_void};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use virtine::{Cancellation, Error, Grants, Hypercall, Options};

use crate::fail_with;
use crate::handlers::{self, Handler, Server};
use crate::lock::without_fork;
use crate::state::State;
use crate::stdio::{Input, flush_stdout};

/// A call keeps the rules that it began with, whatever happens to their policy meanwhile.
#[derive(Default)]
pub struct Policy(Mutex<Arc<Rules>>);

#[derive(Clone, Default)]
pub struct Rules {
    pub options: Options,
    pub state: Option<Arc<State>>,
    pub cancellation: Cancellation,
    grants: Vec<Grant>,
}

/// The numbers are the addresses of handlers' data, which is the program's to share safely.
#[derive(Clone, Copy)]
enum Grant {
    Read(BorrowedFd<'static>),
    Write(BorrowedFd<'static>),
    Clock,
    Serve(u16, Server, usize),
    Handle(u32, Handler, usize),
}

impl Policy {
    pub fn with_rules<T>(&self, work: impl FnOnce(&mut Arc<Rules>) -> T) -> T {
        without_fork(|| work(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner)))
    }
}

impl Rules {
    pub fn grant<'a>(&self, grants: &mut Grants<'a>, input: &'a RefCell<Input>) {
        let mut stdin = None;
        for grant in &self.grants {
            match *grant {
                Grant::Read(descriptor) if descriptor.as_raw_fd() == libc::STDIN_FILENO => {
                    stdin = Some(descriptor);
                    continue;
                }
                Grant::Read(descriptor) => grants.read(descriptor),
                Grant::Write(descriptor) => {
                    // What the host has printed so far comes first.
                    if matches!(descriptor.as_raw_fd(), 1 | 2) {
                        flush_stdout();
                    }
                    grants.write(descriptor)
                }
                Grant::Clock => grants.clock(),
                Grant::Serve(id, server, data) => grants
                    .handle(Hypercall::custom(id), move |it| handlers::serve(server, data, it)),
                Grant::Handle(number, handler, data) => grants
                    .handle(Hypercall::system(number), move |it| {
                        handlers::handle(handler, data, it)
                    }),
            };
        }
        if let Some(stdin) = stdin {
            self.grant_stdin(grants, stdin, input);
        }
    }

    /// This takes the place of the program's own handler for `read`, and so passes the rest on.
    fn grant_stdin<'a>(
        &self,
        grants: &mut Grants<'a>,
        stdin: BorrowedFd<'a>,
        input: &'a RefCell<Input>,
    ) {
        let own = self.grants.iter().rev().find_map(|grant| match *grant {
            Grant::Handle(number, handler, data) if number == Hypercall::READ.number() => {
                Some((handler, data))
            }
            _ => None,
        });
        grants.handle(Hypercall::READ, move |request| match (handlers::descriptor(request), own) {
            (libc::STDIN_FILENO, _) => input.borrow_mut().read(stdin, request),
            (_, Some((handler, data))) => handlers::handle(handler, data, request),
            (other, None) => {
                Err(Error::Refused { hypercall: Hypercall::READ, descriptor: Some(other) })
            }
        });
    }
}

fn add(policy: Option<&Policy>, grant: Option<Grant>) -> c_int {
    let Some((policy, grant)) = policy.zip(grant) else { return fail_with(libc::EINVAL) };
    policy.with_rules(|rules| Arc::make_mut(rules).grants.push(grant));
    0
}

fn borrow(descriptor: c_int) -> Option<BorrowedFd<'static>> {
    // SAFETY: it is not -1. The program grants a number, and a closed one only gives EBADF.
    (descriptor >= 0).then(|| unsafe { BorrowedFd::borrow_raw(descriptor) })
}

pub extern "C" fn new() -> Box<Policy> {
    Box::default()
}

pub extern "C" fn free(_: Option<Box<Policy>>) {}

pub extern "C" fn set(policy: Option<&Policy>, setting: c_uint, value: usize) -> c_int {
    let Some(policy) = policy else { return fail_with(libc::EINVAL) };
    policy.with_rules(|rules| {
        let rules = Arc::make_mut(rules);
        let options = rules.options.clone();
        rules.options = match setting {
            0 => options.memory(value),
            1 => options.stack(value),
            2 if value == 0 => options.time_limit(Duration::MAX),
            2 => options.time_limit(Duration::from_millis(value as u64)),
            3 => options.keep(value),
            4 => {
                rules.state = (value != 0).then(|| rules.state.clone().unwrap_or_default());
                options
            }
            _ => return fail_with(libc::EINVAL),
        };
        0
    })
}

pub extern "C" fn reset(policy: Option<&Policy>) -> c_int {
    let Some(policy) = policy else { return fail_with(libc::EINVAL) };
    // The old virtine is dropped outside the lock.
    let _old = policy.with_rules(|rules| {
        let rules = Arc::make_mut(rules);
        if rules.cancellation.is_cancelled() {
            rules.cancellation = Cancellation::new();
        }
        rules.state.as_mut().map(std::mem::take)
    });
    0
}

pub extern "C" fn cancel(policy: Option<&Policy>) -> c_int {
    let Some(policy) = policy else { return fail_with(libc::EINVAL) };
    policy.with_rules(|rules| rules.cancellation.clone()).cancel();
    0
}

pub extern "C" fn grant_read(policy: Option<&Policy>, descriptor: c_int) -> c_int {
    add(policy, borrow(descriptor).map(Grant::Read))
}

pub extern "C" fn grant_write(policy: Option<&Policy>, descriptor: c_int) -> c_int {
    add(policy, borrow(descriptor).map(Grant::Write))
}

pub extern "C" fn grant_clock(policy: Option<&Policy>) -> c_int {
    add(policy, Some(Grant::Clock))
}

pub extern "C" fn serve(
    policy: Option<&Policy>,
    id: c_uint,
    server: Option<Server>,
    data: *mut c_void,
) -> c_int {
    let both = id.try_into().ok().zip(server);
    add(policy, both.map(|(id, server)| Grant::Serve(id, server, data.expose_provenance())))
}

pub extern "C" fn handle(
    policy: Option<&Policy>,
    number: c_uint,
    handler: Option<Handler>,
    data: *mut c_void,
) -> c_int {
    add(policy, handler.map(|handler| Grant::Handle(number, handler, data.expose_provenance())))
}
