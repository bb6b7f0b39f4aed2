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
use sha2::{Digest, Sha256};

use crate::error::Context;
use crate::progress::Progress;
use crate::store::Store;
use crate::{Error, files, prerequisites};

/// The release that is downloaded. The patches are kept current against it.
pub const PINNED_RELEASE: &str = "6.12.122";

const KERNEL_ORG: &str = "https://cdn.kernel.org/pub/linux/kernel/v6.x";
const SUMS: &str = "sha256sums.asc";
const SUMS_MAX: u64 = 16 << 20;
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
}

impl Download {
    pub(crate) fn new(cache: &Path) -> Self {
        Self { store: Store(cache.join("sources")), name: format!("linux-{PINNED_RELEASE}.tar.xz") }
    }

    pub(crate) fn path(&self) -> PathBuf {
        self.store.0.join(PINNED_RELEASE).join(&self.name)
    }

    pub(crate) fn is_done(&self) -> bool {
        self.store.get::<String>(PINNED_RELEASE).is_some()
    }

    /// For a build, which goes online only if the user has named a mirror or says yes.
    pub(crate) fn fetch_if_allowed(&self) -> Result<(), Error> {
        if self.is_done() || named_mirror().is_some() || user_agrees() {
            self.fetch()
        } else {
            Err(Error::NoSource)
        }
    }

    /// Afterwards [`Self::path`] is a file with the published checksum.
    pub(crate) fn fetch(&self) -> Result<(), Error> {
        if self.is_done() {
            return Ok(());
        }
        prerequisites::require(vec![prerequisites::CURL])?;
        let mirror = named_mirror().unwrap_or_else(|| KERNEL_ORG.into());
        let fill = |dir: &Path| {
            let file = dir.join(&self.name);
            self.fetch_to(&mirror, &file).inspect_err(|_| drop(files::remove(&file)))
        };
        self.store.publish(PINNED_RELEASE, fill).map(drop)
    }

    /// Gives the checksum.
    fn fetch_to(&self, mirror: &str, file: &Path) -> Result<String, Error> {
        let [sums_url, url] = [SUMS, &self.name].map(|name| format!("{mirror}/{name}"));
        let _progress = Progress::new(&format!("downloading {url}"));
        let mut sums = Vec::new();
        transfer(&sums_url, SUMS_MAX, |bytes| {
            sums.extend_from_slice(bytes);
            Ok(())
        })?;
        let published = sum_of(&self.name, &String::from_utf8_lossy(&sums))
            .ok_or_else(|| failure(&sums_url, format!("it has no checksum of {}", self.name)))?;

        let (mut output, mut hash) = (File::create(file).context("create", file)?, Sha256::new());
        transfer(&url, TARBALL_MAX, |bytes| {
            hash.update(bytes);
            output.write_all(bytes).context("write", file)
        })?;
        match format!("{:x}", hash.finalize()) {
            found if found == published => Ok(found),
            found => {
                Err(failure(&url, format!("its SHA-256 is {found}, and {SUMS} has {published}")))
            }
        }
    }
}

/// Finds a file's line among those of `sha256sum`, which PGP's armour may surround.
fn sum_of(name: &str, sums: &str) -> Option<String> {
    sums.lines().find_map(|line| {
        let (sum, file) = line.trim_start_matches('\u{feff}').split_once(' ')?;
        let is_sum = sum.len() == 64 && sum.bytes().all(|byte| byte.is_ascii_hexdigit());
        (is_sum && file.trim().trim_start_matches('*') == name).then(|| sum.to_ascii_lowercase())
    })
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
    fn only_the_files_own_line_counts() {
        let [ours, other] = ["aB", "cd"].map(|digits| digits.repeat(32));
        for form in ["SUM  a.xz\n", "SUM *a.xz\r\n", "\u{feff}SUM a.xz "] {
            let sums = format!("Hash: a.xz\n{other}  a.xz.sign\n{}", form.replace("SUM", &ours));
            assert_eq!(sum_of("a.xz", &sums), Some("ab".repeat(32)), "{form:?}");
        }
        assert_eq!(sum_of("a.xz", &format!("{}  a.xz\n{other}  ba.xz", &ours[1..])), None);
    }
}
