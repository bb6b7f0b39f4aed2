// SPDX-License-Identifier: MIT OR Apache-2.0

//! Has the compiler's driver start each of its steps through this program.

use std::env;
use std::ffi::{OsStr, OsString};
use std::io::Write;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use crate::cc1::{self, compiler};
use crate::{Error, runtime};

/// Marks the arguments as those of one step.
pub const STEP: &str = "--fclab-step";

/// By its name, or that of the file behind it: `cc` may be a link to either compiler.
fn is_clang(program: &OsStr) -> bool {
    let says_so =
        |path: &Path| path.file_name().is_some_and(|it| it.to_string_lossy().contains("clang"));
    let file = || which::which(program).ok()?.canonicalize().ok();
    says_so(program.as_ref()) || file().is_some_and(|it| says_so(&it))
}

pub fn drive(args: &[OsString], runtime: &Path, stderr: &mut dyn Write) -> Result<u8, Error> {
    let own = env::current_exe().map_err(Error::io("find", "fclab"))?;
    let is_clang = is_clang(compiler().get_program());
    let command = || {
        let mut command = compiler();
        command.args(is_clang.then_some("--start-no-unused-arguments"));
        command.arg("-D__VIRTINE__").arg("-idirafter").arg(runtime.join(runtime::INCLUDE));
        command.args(is_clang.then_some("--end-no-unused-arguments"));
        command
    };
    let mut plain = command();
    if !is_clang {
        if own.as_os_str().as_encoded_bytes().contains(&b',') {
            return Err(Error::Comma(own));
        }
        let mut wrapper = own.into_os_string();
        wrapper.push(format!(",cc,{STEP}"));
        plain.arg("-wrapper").arg(wrapper);
    } else if let Some(status) = run_jobs(command(), args, &own, stderr)? {
        return Ok(status);
    }
    let cause = plain.args(args).exec();
    Err(Error::NoCompiler(plain.get_program().into(), cause))
}

/// clang has no `-wrapper`, but `-###` lists its steps. `None` if there are none to run.
fn run_jobs(
    mut clang: Command,
    args: &[OsString],
    own: &Path,
    stderr: &mut dyn Write,
) -> Result<Option<u8>, Error> {
    let has = |option: &str| args.iter().any(|arg| arg == option);
    // It takes the files between the steps.
    let folder = tempfile::tempdir().map_err(Error::io("make a folder in", env::temp_dir()))?;
    clang.arg("-###").args(args).env("TMPDIR", folder.path()).stdin(Stdio::null());
    let listing = clang.output().map_err(|it| Error::NoCompiler(clang.get_program().into(), it))?;
    let Listing { jobs, remarks } = Listing::parse(&listing.stderr);
    let has_failed = !listing.status.success() || remarks.iter().any(|it| it.contains("error: "));
    if jobs.is_empty() || has_failed || has("-###") {
        return Ok(None);
    }
    // CMake reads the linker's command from here.
    let warnings = remarks.into_iter().filter(|it| it.contains("warning: ")).map(|it| it + "\n");
    let shown = if has("-v") { listing.stderr } else { warnings.collect::<String>().into() };
    drop(stderr.write_all(&shown));
    for job in jobs {
        match cc1::status(Command::new(own).args(["cc", STEP]).args(job))? {
            0 => {}
            failed => return Ok(Some(failed)),
        }
    }
    Ok(Some(0))
}

/// What `clang -###` prints.
#[derive(Default)]
struct Listing {
    jobs: Vec<Vec<OsString>>,
    remarks: Vec<String>,
}

impl Listing {
    /// A job is a line of words, each after a space and in quotes. A word may hold line breaks.
    fn parse(mut text: &[u8]) -> Self {
        let mut listing = Self::default();
        while !text.is_empty() {
            let mut job = Vec::new();
            while let Some(quoted) = text.strip_prefix(b" \"") {
                let (mut word, mut bytes) = (Vec::new(), quoted.iter());
                while let Some(&byte) = bytes.next().filter(|&&byte| byte != b'"') {
                    word.extend(if byte == b'\\' { bytes.next().copied() } else { Some(byte) });
                }
                job.push(OsString::from_vec(word));
                text = bytes.as_slice();
            }
            let end = text.iter().position(|&byte| byte == b'\n').unwrap_or(text.len());
            match job.is_empty() {
                true => listing.remarks.push(String::from_utf8_lossy(&text[..end]).into()),
                false => listing.jobs.push(job),
            }
            text = text.get(end + 1..).unwrap_or_default();
        }
        listing
    }
}
