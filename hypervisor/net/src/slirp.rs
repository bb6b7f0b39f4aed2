// SPDX-License-Identifier: MIT OR Apache-2.0

//! libslirp, which is loaded at run time so that only `--net user` needs it.
//!
//! The types are those of version 1 of `SlirpConfig` in libslirp.h, which every 4.x takes.

use std::cell::RefCell;
use std::ffi::{c_char, c_int, c_void};
use std::net::Ipv4Addr;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::LazyLock;
use std::time::Instant;
use std::{io, ptr, slice};

use fclab_protocol::user_net::{GATEWAY, GUEST, NAME_SERVER, NETMASK, NETWORK};
use libc::{in_addr, pollfd};
use libloading::Library;

const LIBRARY: &str = "libslirp.so.0";
/// From bit 0 up, what libslirp's flags mean to `poll`.
const EVENTS: [i16; 5] = [libc::POLLIN, libc::POLLOUT, libc::POLLPRI, libc::POLLERR, libc::POLLHUP];

type Opaque = *mut c_void;

#[repr(C)]
struct Config {
    version: u32,
    restricted: c_int,
    in_enabled: bool,
    network: in_addr,
    netmask: in_addr,
    host: in_addr,
    in6_enabled: bool,
    prefix6: [u32; 4],
    prefix6_length: u8,
    host6: [u32; 4],
    /// The host's name, and three for TFTP.
    names: [*const c_char; 4],
    dhcp_start: in_addr,
    name_server: in_addr,
    name_server6: [u32; 4],
    /// The search list, and the domain.
    domains: [*const c_void; 2],
    mtu_and_mru: [usize; 2],
    disable_host_loopback: bool,
    enable_emulation: bool,
}

#[repr(C)]
struct Callbacks {
    send_packet: unsafe extern "C" fn(*const u8, usize, Opaque) -> isize,
    guest_error: extern "C" fn(*const c_char, Opaque),
    clock_get_ns: extern "C" fn(Opaque) -> i64,
    /// To make, free and set a timer. Only IPv6 has one.
    timers: [Option<extern "C" fn()>; 3],
    register_poll_fd: extern "C" fn(c_int, Opaque),
    unregister_poll_fd: extern "C" fn(c_int, Opaque),
    notify: extern "C" fn(Opaque),
    /// Those of later versions.
    later: [Option<extern "C" fn()>; 4],
}

static CALLBACKS: Callbacks = Callbacks {
    send_packet,
    guest_error: ignore_message,
    clock_get_ns,
    timers: [None; 3],
    register_poll_fd: ignore_fd,
    unregister_poll_fd: ignore_fd,
    notify: ignore,
    later: [None; 4],
};

type AddPoll = extern "C" fn(c_int, c_int, Opaque) -> c_int;
type GetEvents = extern "C" fn(c_int, Opaque) -> c_int;

thread_local! {
    /// Frames for the guest.
    static OUTPUT: RefCell<Vec<Vec<u8>>> = RefCell::default();
    static POLLED: RefCell<Vec<pollfd>> = RefCell::default();
}

/// One instance, which lives as long as the process does. It cannot leave its thread.
pub struct Slirp {
    instance: Opaque,
    input: unsafe extern "C" fn(Opaque, *const u8, c_int),
    add_hostfwd: unsafe extern "C" fn(Opaque, c_int, in_addr, c_int, in_addr, c_int) -> c_int,
    pollfds_fill: unsafe extern "C" fn(Opaque, *mut u32, AddPoll, Opaque),
    pollfds_poll: unsafe extern "C" fn(Opaque, c_int, GetEvents, Opaque),
}

impl Slirp {
    pub fn new() -> io::Result<Self> {
        Self::load().map_err(|error| {
            io::Error::other(format!("{error}; install libslirp, which Debian calls libslirp0"))
        })
    }

    fn load() -> Result<Self, libloading::Error> {
        type New = unsafe extern "C" fn(*const Config, *const Callbacks, Opaque) -> Opaque;
        let config = Config {
            version: 1,
            restricted: 0,
            in_enabled: true,
            network: address(NETWORK),
            netmask: address(NETMASK),
            host: address(GATEWAY),
            in6_enabled: false,
            prefix6: [0; 4],
            prefix6_length: 0,
            host6: [0; 4],
            names: [ptr::null(); 4],
            dhcp_start: address(GUEST),
            name_server: address(NAME_SERVER),
            name_server6: [0; 4],
            domains: [ptr::null(); 2],
            mtu_and_mru: [0; 2],
            // The filter decides on that, port by port.
            disable_host_loopback: false,
            enable_emulation: false,
        };
        // SAFETY: each type is the one that libslirp.h declares. The library is never unloaded, it
        // copies the configuration, and the callbacks are static. With a known version and the
        // default MTU, `slirp_new` cannot fail.
        unsafe {
            let library = Box::leak(Box::new(Library::new(LIBRARY)?));
            Ok(Self {
                instance: library.get::<New>(b"slirp_new")?(&config, &CALLBACKS, ptr::null_mut()),
                input: *library.get(b"slirp_input")?,
                add_hostfwd: *library.get(b"slirp_add_hostfwd")?,
                pollfds_fill: *library.get(b"slirp_pollfds_fill")?,
                pollfds_poll: *library.get(b"slirp_pollfds_poll")?,
            })
        }
    }

    /// Listens on a TCP and a UDP port of the host's loopback.
    pub fn forward(&mut self, host: u16, guest: u16) -> io::Result<()> {
        let [from, to] = [Ipv4Addr::LOCALHOST, GUEST].map(address);
        for (is_udp, protocol) in [(0, "TCP"), (1, "UDP")] {
            // SAFETY: the instance is live, and the rest are numbers.
            if unsafe {
                (self.add_hostfwd)(self.instance, is_udp, from, host.into(), to, guest.into())
            } < 0
            {
                return Err(io::Error::other(format!(
                    "cannot listen on {protocol} port {host}: {}; forward another port of the host",
                    io::Error::last_os_error()
                )));
            }
        }
        Ok(())
    }

    /// Takes a frame of the guest's.
    pub fn input(&mut self, frame: &[u8]) {
        // SAFETY: the instance is live, and it reads no more than the length that it is given.
        unsafe { (self.input)(self.instance, frame.as_ptr(), frame.len().try_into().unwrap_or(0)) }
    }

    /// The frames for the guest that have come up since the last call.
    pub fn take_output(&mut self) -> Vec<Vec<u8>> {
        OUTPUT.take()
    }

    /// Waits until it has work or one of `others` can be read, and says which can. Unless it
    /// `is_running`, it leaves its own sockets alone.
    pub fn wait<const N: usize>(
        &mut self,
        others: [BorrowedFd; N],
        is_running: bool,
    ) -> io::Result<[bool; N]> {
        let mut timeout = u32::MAX;
        POLLED.set(
            others.map(|it| pollfd { fd: it.as_raw_fd(), events: libc::POLLIN, revents: 0 }).into(),
        );
        if is_running {
            // SAFETY: the instance is live, and `timeout` outlives the call.
            unsafe { (self.pollfds_fill)(self.instance, &mut timeout, add_poll, ptr::null_mut()) };
        }
        let result = POLLED.with_borrow_mut(|all| {
            // SAFETY: the pointer and the count are those of one vector.
            unsafe { libc::poll(all.as_mut_ptr(), all.len() as u64, timeout.cast_signed()) }
        });
        let error = io::Error::last_os_error();
        if result < 0 && error.kind() != io::ErrorKind::Interrupted {
            return Err(error);
        }
        if is_running {
            // SAFETY: the instance is live.
            unsafe {
                (self.pollfds_poll)(self.instance, (result < 0).into(), get_events, ptr::null_mut())
            };
        }
        Ok(POLLED.with_borrow(|all| std::array::from_fn(|index| all[index].revents != 0)))
    }
}

fn address(address: Ipv4Addr) -> in_addr {
    in_addr { s_addr: address.to_bits().to_be() }
}

/// # Safety
///
/// `frame` must point at `length` bytes.
unsafe extern "C" fn send_packet(frame: *const u8, length: usize, _: Opaque) -> isize {
    // SAFETY: the caller vouches for it, and the bytes are copied at once.
    let frame = unsafe { slice::from_raw_parts(frame, length) }.to_vec();
    OUTPUT.with_borrow_mut(|frames| frames.push(frame));
    length.cast_signed()
}

extern "C" fn add_poll(fd: c_int, wanted: c_int, _: Opaque) -> c_int {
    let events = (0..).zip(EVENTS).filter(|(bit, _)| wanted >> bit & 1 != 0).map(|it| it.1).sum();
    POLLED.with_borrow_mut(|all| {
        all.push(pollfd { fd, events, revents: 0 });
        c_int::try_from(all.len() - 1).unwrap_or(-1)
    })
}

extern "C" fn get_events(index: c_int, _: Opaque) -> c_int {
    let found = POLLED.with_borrow(|all| Some(all.get(usize::try_from(index).ok()?)?.revents));
    (0..).zip(EVENTS).filter(|(_, event)| found.unwrap_or(0) & event != 0).map(|it| 1 << it.0).sum()
}

extern "C" fn clock_get_ns(_: Opaque) -> i64 {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    START.elapsed().as_nanos().try_into().unwrap_or(i64::MAX)
}

extern "C" fn ignore(_: Opaque) {}
extern "C" fn ignore_fd(_: c_int, _: Opaque) {}
extern "C" fn ignore_message(_: *const c_char, _: Opaque) {}
