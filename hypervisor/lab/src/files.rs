// SPDX-License-Identifier: MIT OR Apache-2.0

//! Which of the host's files a guest gets, and what the user is told about them afterwards.

use std::path::{Path, PathBuf};
use std::{env, io};

use fclab_image::Cache;
use fclab_protocol::agent::{FileReport, Paths, TOOLS};
use fclab_share::{Export, Options};
use fclab_util::text::printable;
use nix::unistd::{Uid, User};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::{Net, Result, VmOptions};

/// The guest's user and group for the files of the host's user.
pub fn owner(options: &VmOptions) -> (u32, u32) {
    options.user.as_ref().map_or((0, 0), |user| (user.identity.uid, user.identity.gid))
}

pub fn export(
    options: &VmOptions,
    owner: (u32, u32),
    hostname: &str,
    cache: &Cache,
) -> Result<Export> {
    // Each file that the guest holds open takes a descriptor here. The server keeps within the
    // limit, whichever it is.
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });

    let account = User::from_uid(Uid::effective()).ok().flatten().map(|account| account.dir);
    let mut homes: Vec<_> =
        env::var_os("HOME").map(PathBuf::from).into_iter().chain(account).collect();
    homes.dedup();
    let path = env::var_os("PATH").unwrap_or_default();
    let programs = env::split_paths(&path).filter(|folder| folder.is_absolute());
    Ok(Export::new(&Options {
        root: None,
        system: options.root.clone(),
        // fclab's own programs run from there, and so does an fclab in the guest.
        kept: env::current_exe().into_iter().chain([cache.root().into()]).collect(),
        writable: options.writable.clone(),
        opened: options.readable.clone(),
        homes,
        working_directory: env::current_dir().ok(),
        temporary: Some(env::temp_dir()),
        needed: programs.chain(env::current_exe()).chain([cache.root().into()]).collect(),
        // They hold the arguments and the modules of other guests.
        guarded: vec![cache.snapshots()],
        owner,
        hostname: Some(hostname.into()),
        has_user_net: options.nets.iter().any(Net::is_user),
        is_nested: Path::new(TOOLS).exists(),
    })?)
}

/// What the user may not expect of a command's files, safe to print.
pub fn notices(report: &FileReport) -> impl Iterator<Item = String> {
    let refused = report.refused.as_ref().map(|paths| {
        format!(
            "the guest was refused {}: private files are closed to it; --rodir PATH opens one",
            describe(paths)
        )
    });
    let discarded = report.discarded.as_ref().map(|paths| {
        format!(
            "the guest wrote {}, which the host does not get; `--rwdir .` keeps such files",
            describe(paths)
        )
    });
    refused.into_iter().chain(discarded)
}

/// A write that the command believes it has made, and that the host did not take.
pub fn loss(report: &FileReport) -> Option<String> {
    let (path, errno) = report.lost.as_ref()?;
    let (path, cause) = (printable(path), io::Error::from_raw_os_error(*errno));
    Some(format!("what the guest wrote through its mapping of {path} is lost: {cause}"))
}

fn describe(Paths { first, others }: &Paths) -> String {
    let first = printable(first);
    if *others == 0 { first } else { format!("{first} and {others} more") }
}
