// SPDX-License-Identifier: MIT OR Apache-2.0
//! The pinned release of Linux, for hosts whose package manager has no 6.12.
//!
//! curl does the transfer. It knows the user's proxy and certificates, and keeps TLS out of a
//! binary that is packed into every guest.

use std::env;
use std::fs::File;
use std::io::{self, BufRead, BufReader, IsTerminal, Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use rustix::process::getpgrp;
use rustix::termios::tcgetpgrp;

use crate::error::Context;
use crate::progress::{Progress, notice};
use crate::store::Store;
use crate::{Error, Sources, files, prerequisites};

/// The release that is downloaded. Its SHA-256 is in guest-kernel/config/linux.sha256.
pub const PINNED_RELEASE: &str = "6.12.119";

/// Among the guest's sources, in the format of `sha256sum`. A mirror's own list proves nothing.
pub(crate) const CHECKSUMS: &str = "guest-kernel/config/linux.sha256";

const KERNEL_ORG: &str = "https://cdn.kernel.org/pub/linux/kernel/v6.x";
const TARBALL_MAX: u64 = 1 << 30;

/// The folder's address in `FCLAB_KERNEL_MIRROR`.
pub(crate) fn named_mirror() -> Option<String> {
    let mirror = env::var_os("FCLAB_KERNEL_MIRROR").filter(|value| !value.is_empty())?;
    Some(mirror.to_string_lossy().trim_end_matches('/').to_owned())
}

/// The release's place in a cache.
pub(crate) struct Download {
    store: Store,
    name: String,
    /// The SHA-256 that it must have.
    pub(crate) sum: String,
}

impl Download {
    pub(crate) fn new(sources: &Sources, cache: &Path) -> Result<Self, Error> {
        let name = format!("linux-{PINNED_RELEASE}.tar.xz");
        let sums = String::from_utf8_lossy(sources.require(CHECKSUMS)?);
        let sum = sums.lines().find_map(|line| line.strip_suffix(&name)?.strip_suffix("  "));
        let sum = sum.ok_or_else(|| Error::IncompleteSources(format!("the SHA-256 of {name}")))?;
        Ok(Self { store: Store(cache.join("sources")), sum: sum.into(), name })
    }

    pub(crate) fn path(&self) -> PathBuf {
        self.dir().join(&self.name)
    }

    fn dir(&self) -> PathBuf {
        self.store.0.join(PINNED_RELEASE)
    }

    /// For a build, which goes online only if the user has named a mirror or says yes.
    pub(crate) fn fetch_if_allowed(&self) -> Result<(), Error> {
        self.fetch_if(|| named_mirror().is_some() || user_agrees())
    }

    /// Afterwards [`Self::path`] is a file with the pinned checksum.
    pub(crate) fn fetch(&self) -> Result<(), Error> {
        self.fetch_if(|| true)
    }

    fn fetch_if(&self, is_allowed: impl FnOnce() -> bool) -> Result<(), Error> {
        // Whatever put a file there, it is not taken on trust.
        if self.path().is_file() {
            if files::sha256(&self.path())? == self.sum {
                return Ok(());
            }
            let path = self.path();
            notice(&format!("deleting {}, which is not Linux {PINNED_RELEASE}", path.display()));
            files::remove(&self.dir())?;
        }
        if !is_allowed() {
            return Err(Error::NoSource);
        }
        prerequisites::require(vec![prerequisites::CURL])?;
        let mirror = named_mirror().unwrap_or_else(|| KERNEL_ORG.into());
        let fill = |dir: &Path| {
            let file = dir.join(&self.name);
            self.fetch_to(&mirror, &file).inspect_err(|_| drop(files::remove(&file)))
        };
        self.store.publish(PINNED_RELEASE, fill).map(drop)
    }

    fn fetch_to(&self, mirror: &str, file: &Path) -> Result<(), Error> {
        let url = format!("{mirror}/{}", self.name);
        let _progress = Progress::new(&format!("downloading {url}"));
        let mut output = File::create(file).context("create", file)?;
        transfer(&url, TARBALL_MAX, |bytes| output.write_all(bytes).context("write", file))?;
        match files::sha256(file)? {
            found if found == self.sum => Ok(()),
            found => Err(failure(
                &url,
                format!(
                    "its SHA-256 is {found}, and that of Linux {PINNED_RELEASE} is {}",
                    self.sum
                ),
            )),
        }
    }
}

/// Hands the body at `url` to `take`, piece by piece. curl writes to a pipe, so it ends with fclab.
fn transfer(
    url: &str,
    limit: u64,
    mut take: impl FnMut(&[u8]) -> Result<(), Error>,
) -> Result<(), Error> {
    let mut curl = Command::new("curl");
    curl.args(["--disable", "--silent", "--show-error", "--fail", "--globoff", "--location"]);
    curl.args(["--proto", "=https,http,file", "--proto-redir", "=https"]);
    curl.args(["--connect-timeout", "30", "--speed-limit", "100", "--speed-time", "60"]);
    curl.args(["--url", url]).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut curl = curl.spawn().context("run", Path::new("curl"))?;

    let copy = |body| {
        let (mut body, mut size) = (BufReader::with_capacity(1 << 16, body), 0);
        loop {
            let bytes = body.fill_buf().map_err(|cause| failure(url, cause.to_string()))?;
            let length = bytes.len();
            size += length as u64;
            match length {
                0 => return Ok(()),
                _ if size > limit => {
                    return Err(failure(url, format!("it is over {} MiB", limit >> 20)));
                }
                _ => take(bytes)?,
            }
            body.consume(length);
        }
    };
    let copied = curl.stdout.take().map_or(Ok(()), copy);
    if copied.is_err() {
        let _ = curl.kill();
    }
    let end = curl.wait_with_output().context("run", Path::new("curl"))?;
    copied?;
    if end.status.success() {
        return Ok(());
    }
    let complaint = String::from_utf8_lossy(&end.stderr);
    let first = complaint.lines().next().map(|line| line.replace(char::is_control, " "));
    Err(failure(url, first.unwrap_or_else(|| format!("curl ended with {}", end.status))))
}

fn failure(url: &str, problem: String) -> Error {
    Error::Download { url: url.to_owned(), problem }
}

/// Asks on the terminal, since stdin may be meant for the guest. Without one, it is a no.
fn user_agrees() -> bool {
    let Ok(terminal) = File::open("/dev/tty") else { return false };
    if !io::stderr().is_terminal() || tcgetpgrp(&terminal) != Ok(getpgrp()) {
        return false;
    }
    let question = format!("download Linux {PINNED_RELEASE} (about 150 MB) from {KERNEL_ORG}?");
    let _ = write!(io::stderr(), "fclab: {question} [y/N] ");
    let mut answer = String::new();
    let _ = BufReader::new(terminal.take(256)).read_line(&mut answer);
    answer.trim_start().starts_with(['y', 'Y'])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pinned_release_has_a_checksum() {
        let sum = Download::new(&Sources::embedded(), Path::new("")).unwrap().sum;
        assert!(sum.len() == 64 && sum.bytes().all(|it| b"0123456789abcdef".contains(&it)));
    }
}
