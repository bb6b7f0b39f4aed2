// SPDX-License-Identifier: MIT OR Apache-2.0

//! Runs client.c in a guest, and checks its fastcall from the host.

use std::error::Error;
use std::fs;
use std::process::Command;
use std::time::Duration;

use fclab_campaign::{Outcome, inject};
use fclab_lab::probe::Verdict;
use fclab_lab::{GuestCommand, TraceOptions, Vm, VmOptions};

const SOURCE: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/client.c");
const CLIENT: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/client");
const HEADERS: [&str; 2] =
    ["-I../../guest-user/include", "-I../../guest-kernel/overlay/include/uapi"];

#[test]
fn the_fastcall_adds_one() -> Result<(), Box<dyn Error>> {
    fs::write(SOURCE, include_str!("../client.c"))?;
    assert!(Command::new("cc").args(HEADERS).args([SOURCE, "-o", CLIENT]).status()?.success());
    let mut options = VmOptions::from_env()?;
    options.timeout = Some(Duration::from_secs(300));
    let (vm, client) = (Vm::boot(&options)?, GuestCommand::new([CLIENT]));

    let (output, calls) = vm.trace(&client, TraceOptions::default())?;
    assert_eq!(output.stdout, b"42\n");
    let call = calls.last().ok_or("no fastcall was traced")?;
    assert_eq!(
        (call.name.as_deref(), call.args[0], call.result()),
        (Some("private"), 41, Some(42))
    );

    let process = vm.spawn(&client)?;
    process.wait_for_line();
    assert_eq!(vm.inspect()?.processes[0].comm, "client");
    assert_eq!(vm.audit()?.verdict, Verdict::Passed);
    drop(process);

    assert_eq!(inject(&vm, &client, &"nmi,name=private".parse()?)?.outcome, Outcome::Masked);
    Ok(())
}
