// SPDX-License-Identifier: MIT OR Apache-2.0

//! `fclab cc`: gcc or clang, with the keyword `virtine`.
//!
//! The compiler's driver reads the command line itself, and each of its steps starts through this
//! program again. The `compile` step rewrites each virtine, and the `link` step adds the runtime.
//!
//! A program that is the compiler under `PROGRAM cc ARGS…`:
//!
//! ```no_run
//! let arguments: Vec<_> = std::env::args_os().skip(2).collect();
//! let (mut stdout, mut stderr) = (std::io::stdout(), std::io::stderr());
//! let status = fclab_cc::run(&arguments, "my-cache".as_ref(), [&mut stdout, &mut stderr])?;
//! std::process::exit(status.into());
//! # Ok::<(), fclab_cc::Error>(())
//! ```

mod cc1;
mod compile;
mod cxx;
mod declaration;
mod driver;
mod error;
mod generate;
mod link;
mod marshal;
mod runtime;
mod signature;
mod tokens;
mod types;

use std::ffi::{OsStr, OsString};
use std::io::Write;
use std::path::Path;
use std::process::Command;

pub use error::Error;

use crate::cc1::Cc1;
use crate::tokens::is_in;

/// Runs the compiler with `args`. It either replaces this process or returns the exit status.
///
/// The running program must call this again when it is started as `PROGRAM cc ARGS…`. The runtime
/// and its header are unpacked below `cache`. The two streams get what fclab says in the compiler's
/// place.
pub fn run(
    args: &[OsString],
    cache: &Path,
    [stdout, stderr]: [&mut dyn Write; 2],
) -> Result<u8, Error> {
    let runtime = runtime::unpack(cache)?;
    match args {
        [mark, program, args @ ..] if mark == driver::STEP => step(program, args, &runtime),
        // For a build that links with another driver, as cargo does.
        [only] if *only == *format!("-print-file-name={}", runtime::ARCHIVE) => {
            let line =
                [runtime.join(runtime::ARCHIVE).as_os_str().as_encoded_bytes(), b"\n"].concat();
            stdout.write_all(&line).map(|()| 0).map_err(Error::io("write to", "stdout"))
        }
        _ => driver::drive(args, &runtime, stderr),
    }
}

fn step(program: &OsStr, args: &[OsString], runtime: &Path) -> Result<u8, Error> {
    let name = Path::new(program).file_name().unwrap_or_default().to_string_lossy();
    let mut changed = args.to_vec();
    match Cc1::parse(program, &name, args) {
        Some(cc1) if cc1.only_preprocesses() => changed.extend(cc1.keep_keyword().map(Into::into)),
        Some(cc1) => return compile::compile(cc1),
        None if name.split(['-', '.']).any(|part| is_in("collect2 ld lld mold", part)) => {
            // An archive adds nothing to a program that does not use it. It needs the C library.
            if let Some(libc) = args.iter().rposition(|arg| arg == "-lc") {
                changed.insert(libc, runtime.join(runtime::ARCHIVE).into());
            }
            return link::link(program, &changed);
        }
        None => {}
    }
    Err(cc1::exec(Command::new(program).args(changed)))
}
