// SPDX-License-Identifier: MIT OR Apache-2.0

//! `fclab provider`.

use std::env;
use std::path::PathBuf;

use fclab_util::text::shell_quote;

use crate::error::Result;
use crate::output::{self, status};

const EXAMPLE: &str = "\
Example:
  fclab provider new counter
  make -C counter
  fclab run --module counter -- counter/test";

#[derive(clap::Subcommand)]
#[command(after_help = EXAMPLE)]
pub enum Command {
    /// Create a provider: a module with one fastcall, a test program and a Makefile
    #[command(after_help = EXAMPLE)]
    New {
        /// A new or empty directory; the module takes its name
        dir: PathBuf,
    },
}

pub fn main(Command::New { dir }: &Command) -> Result {
    let name = fclab_image::new_provider(dir, &env::current_exe().unwrap_or_default())?;
    let (dir, test) = (shell_quote(dir), shell_quote(dir.join("test")));
    output::line(format_args!(
        "\
The provider {name} is in {dir}:
  functions.fc.c  the fastcall, which runs in ring 0
  device.c        the module that hands it out
  test.c          a program that calls it

Build the program, and run it in a guest with the module:
  make -C {dir}
  fclab run --module {dir} -- {test}

Run the test, and check each memory access of its fastcalls:
  make -C {dir} check"
    ));
    Ok(status::OK)
}
