// SPDX-License-Identifier: MIT OR Apache-2.0

//! `fclab cc`.

use std::ffi::OsString;
use std::io::{self, Write};

use fclab_image::Cache;

use crate::log::notice;
use crate::output::status;

pub const EXAMPLES: &str = "\
A function marked `virtine` runs in a VM of its own:
  virtine int fib(int n) { return n < 2 ? n : fib(n - 1) + fib(n - 2); }

Examples:
  fclab cc -O2 fib.c -o fib
  make CC='fclab cc'

Include <virtine.h> to grant access, set limits and catch errors. Set FCLAB_GCC to use clang, or
another gcc.";

#[derive(clap::Args)]
pub struct Args {
    /// Any arguments of the compiler
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<OsString>,
}

pub fn main(args: &Args) -> u8 {
    let run = |cache: Cache| {
        fclab_cc::run(&args.arguments, cache.root(), [&mut io::stdout(), &mut io::stderr()])
    };
    let failure = match Cache::locate().map(run) {
        Ok(Ok(status)) => return status,
        Ok(Err(fclab_cc::Error::Diagnostics { text, status })) => {
            // Byte for byte, like the diagnostics that gcc writes itself.
            let _ = io::stderr().write_all(&text);
            return status;
        }
        Ok(Err(error)) => error.to_string(),
        Err(error) => error.to_string(),
    };
    notice(failure);
    status::FAILED
}
