// SPDX-License-Identifier: MIT OR Apache-2.0

//! The half of the demo that runs in the guest, and makes the fastcalls.

use std::fs::{self, File};
use std::io::{self, Read};
use std::process::ExitCode;
use std::thread;
use std::time::Duration;

use fastcall::Fastcall;
use fastcall::abi::{FASTCALL_EXAMPLES_PATH, FASTCALL_EXAMPLES_SLOTS, FASTCALL_MAX};
use fastcall::examples::Examples;
use fclab_protocol::demo::{Call, Findings};
use fclab_tools::{cost, exit_code, fork, has_kpti};
use rustix::stdio::{dup2_stderr, dup2_stdout};

const CALL_INTERVAL: Duration = Duration::from_millis(20);
const IS_ARM64: bool = cfg!(target_arch = "aarch64");
const EINVAL: &str = "EINVAL";

fn main() -> ExitCode {
    exit_code(demo())
}

fn demo() -> io::Result<()> {
    let number = fastcall::number().ok_or(io::Error::other(
        "the guest has no fastcalls (ENOSYS); boot the bundled kernel with fastcall=on",
    ))?;
    let findings =
        explore(number).and_then(|it| leave_a_caller().map(|()| it)).map_err(|error| {
            io::Error::other(format!(
                "cannot use {FASTCALL_EXAMPLES_PATH}: {error}; load the bundled providers"
            ))
        })?;
    println!("{}", serde_json::to_string(&findings)?);
    Ok(())
}

/// Leaves a process that keeps calling one fastcall, so that the host has something to look at.
fn leave_a_caller() -> io::Result<()> {
    let (mut registered, registering) = io::pipe()?;
    let keep_calling = move || -> io::Result<()> {
        let null = File::create("/dev/null")?;
        dup2_stdout(&null).and(dup2_stderr(&null)).and(rustix::thread::set_name(c"demo"))?;
        rustix::process::setsid()?;
        let (private, mut value) = (Examples::open()?.private()?, 0);
        rustix::io::write(registering, &[0])?;
        loop {
            value = private.call([value])?;
            thread::sleep(CALL_INTERVAL);
        }
    };
    // SAFETY: this process has one thread.
    unsafe { fork(|| keep_calling().is_ok()) }?;
    registered.read_exact(&mut [0])
}

fn explore(number: u64) -> io::Result<Findings> {
    let examples = Examples::open()?;
    let (noop, stack, private) = (examples.noop()?, examples.stack()?, examples.private()?);
    let (array, array_nt) = (examples.array()?, examples.array_non_temporal()?);
    let code_segment = examples.code_segment()?;
    for page in [&array, &array_nt].into_iter().filter_map(Fastcall::shared_page) {
        page.write(0, &[0x5a; 64]);
    }
    let table = fs::read_to_string("/proc/self/fastcalls")?.lines().map(Into::into).collect();

    let (mode, privilege) = match IS_ARM64 {
        true => (
            "enters EL1 and returns",
            call("level", &code_segment, [], "1", "reads the exception level from CurrentEL"),
        ),
        false => (
            "enters ring 0 and returns",
            call("ring", &code_segment, [], "0", "reads the privilege level from CS"),
        ),
    };
    let level = code_segment.call([]).map(|value| if IS_ARM64 { value >> 2 } else { value & 3 });
    let mut calls = vec![
        call("noop", &noop, [], "0", mode),
        call("stack", &stack, [1234], "1234", "uses its own stack"),
        call("private", &private, [41], "42", "adds 1 in a page that the process cannot touch"),
        call("array", &array, [3, 64], "0", "copies 64 bytes from a shared page to a private slot"),
        call("array_nt", &array_nt, [3], "0", "does the same with non-temporal stores"),
        Call { result: describe(level), ..privilege },
        call(
            "array",
            &array,
            [FASTCALL_EXAMPLES_SLOTS, 1],
            EINVAL,
            "refuses a slot beyond its array",
        ),
        vacant("bad_index", number, FASTCALL_MAX, "the dispatcher bounds the index"),
    ];
    let removed = private.index().into();
    drop(private);
    calls.push(vacant("removed", number, removed, "munmap of its handle emptied the slot"));

    Ok(Findings {
        release: fs::read_to_string("/proc/sys/kernel/osrelease")?.trim().into(),
        page_table_isolation: has_kpti()?,
        syscall_number: number,
        calls,
        table,
        costs: cost::measure(number, &noop),
    })
}

fn describe(result: io::Result<u64>) -> String {
    match result {
        Ok(value) => value.to_string(),
        Err(error) if error.raw_os_error() == Some(libc::EINVAL) => EINVAL.into(),
        Err(error) => error.to_string(),
    }
}

fn call<const N: usize>(
    name: &str,
    fastcall: &Fastcall,
    args: [u64; N],
    expected: &str,
    shows: &str,
) -> Call {
    Call {
        name: name.into(),
        index: fastcall.index().into(),
        args: args.into(),
        result: describe(fastcall.call(args)),
        expected: expected.into(),
        shows: shows.into(),
    }
}

fn vacant(name: &str, number: u64, index: u64, shows: &str) -> Call {
    // SAFETY: the number is the kernel's, and no example in any slot writes to user memory.
    let result = describe(unsafe { fastcall::invoke(number, index, [0; 4]) });
    Call {
        name: name.into(),
        index,
        args: Vec::new(),
        result,
        expected: EINVAL.into(),
        shows: shows.into(),
    }
}
