// SPDX-License-Identifier: MIT OR Apache-2.0

//! Loads kernel modules, and replaces them.

use std::ffi::CString;
use std::fs::{self, File};
use std::io::{self, Read};
use std::process::ExitCode;

use fclab_protocol::agent::{DRIVERS, Module, PARAMETERS};
use fclab_protocol::reload::{NewModule, Reload, UNCHANGED};
use fclab_protocol::wire;
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::io::Errno;
use rustix::system::{delete_module, finit_module};

use crate::{AgentError, Context};

/// Loads what this kernel needs to reach the host.
pub fn load_drivers() -> Result<(), AgentError> {
    let entries = fs::read_dir(DRIVERS).into_iter().flatten().flatten();
    let mut names: Vec<_> = entries.map(|it| it.file_name().display().to_string()).collect();
    names.retain(|name| !name.ends_with(PARAMETERS));
    names.sort();
    names
        .into_iter()
        .try_for_each(|label| load(&open(&Module { path: format!("{DRIVERS}/{label}"), label })?))
}

pub struct OpenModule {
    label: String,
    file: File,
    parameters: CString,
}

/// Opens a module now, since the initramfs is out of reach once the root has changed.
pub fn open(module: &Module) -> Result<OpenModule, AgentError> {
    let open = || {
        let parameters = fs::read(format!("{}{PARAMETERS}", module.path)).unwrap_or_default();
        let (file, parameters) = (File::open(&module.path)?, CString::new(parameters)?);
        io::Result::Ok(OpenModule { label: module.label.clone(), file, parameters })
    };
    open().doing(format!("open the module {}", module.label))
}

pub fn load(module: &OpenModule) -> Result<(), AgentError> {
    let explained = |text| Err(io::Error::other(text));
    match finit_module(&module.file, &module.parameters, 0) {
        Err(Errno::INVAL | Errno::RANGE | Errno::NOSPC) if !module.parameters.is_empty() => {
            explained("it failed with the parameters that --append gives it; check their values")
        }
        Err(Errno::NOEXEC) => explained("it was not built for this kernel; build it again"),
        Err(Errno::NOENT) => explained("it needs a symbol that this kernel does not export"),
        Err(Errno::EXIST) => explained("a module of that name is loaded; try --no-providers"),
        result => result.map_err(io::Error::from),
    }
    .doing(format!("load the module {}", module.label))
}

/// The guest's half of `fclab reload`.
pub fn reload() -> ExitCode {
    let fail = |error: AgentError, status| {
        eprintln!("{error}");
        ExitCode::from(status)
    };
    let (old, new) = match receive().doing("read the modules") {
        Ok(request) => request,
        Err(error) => return fail(error, UNCHANGED),
    };
    if let Err(error) = old.iter().try_for_each(|name| check_removable(name, &old)) {
        return fail(error, UNCHANGED);
    }
    let done =
        old.iter().try_for_each(|name| remove(name)).and_then(|()| new.iter().try_for_each(load));
    done.map_or_else(|error| fail(error, 1), |()| ExitCode::SUCCESS)
}

fn receive() -> io::Result<(Vec<String>, Vec<OpenModule>)> {
    let mut input = io::stdin().lock();
    let Reload { old, new } = wire::receive(&mut input)?;
    let store = |NewModule { label, parameters, size }| {
        let mut file = File::from(memfd_create(&label, MemfdFlags::CLOEXEC)?);
        if io::copy(&mut input.by_ref().take(size), &mut file)? < size {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        Ok(OpenModule { label, file, parameters: CString::new(parameters)? })
    };
    Ok((old, new.into_iter().map(store).collect::<io::Result<_>>()?))
}

/// Looks ahead, so that one module that must stay does not leave the others removed.
fn check_removable(name: &str, leaving: &[String]) -> Result<(), AgentError> {
    let Ok(count) = fs::read_to_string(format!("/sys/module/{name}/refcnt")) else { return Ok(()) };
    let holders =
        fs::read_dir(format!("/sys/module/{name}/holders")).into_iter().flatten().flatten();
    let holders: Vec<_> = holders.map(|it| it.file_name().display().to_string()).collect();
    let reason = match holders.iter().find(|holder| !leaving.contains(holder)) {
        Some(holder) => format!("the module {holder} uses it; run `rmmod {holder}` in the guest"),
        None if count.trim().parse() == Ok(holders.len()) => return Ok(()),
        None => "it is in use; end the processes that have its fastcalls or its device".into(),
    };
    Err(io::Error::other(reason)).doing(format!("remove the module {name}"))
}

fn remove(name: &str) -> Result<(), AgentError> {
    let attempt = || match delete_module(&CString::new(name)?, libc::O_NONBLOCK) {
        Ok(()) | Err(Errno::NOENT) => Ok(()),
        Err(Errno::BUSY) => Err(io::Error::other(
            "it has no exit function, or has crashed in its init; start a new VM",
        )),
        Err(errno) => Err(errno.into()),
    };
    attempt().doing(format!("remove the module {name}"))
}
