// SPDX-License-Identifier: MIT OR Apache-2.0

//! FRED, which no emulator here has. A kernel that went on to enable it would die at once.

use std::fs;
use std::io::{Write, stderr};
use std::process::{Command, Stdio};

use crate::support::*;

/// `X86_FEATURE_FRED`, as a word of `x86_capability` and a bit of that.
const FEATURE: (u32, u32) = (12, 17);

/// gdb tells the kernel that its CPU has FRED. That is before fclab's own gdb server can start, so this
/// uses QEMU's.
#[test]
fn fastcalls_turn_it_off() {
    let image = KERNEL.parent().unwrap();
    if !fs::read_to_string(image.join("config")).unwrap().contains("CONFIG_X86_FRED=y") {
        let _ = writeln!(stderr(), "SKIPPED: FRED is for `scripts/test --host newest-linux`");
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let qemu = format!(
        "target remote | timeout {} qemu-system-x86_64 -M microvm -cpu max -m 256 -nodefaults -display none \
         -no-reboot -serial file:console -S -gdb stdio -kernel {} \
         -append 'console=ttyS0 nokaslr panic=-1 reboot=t tsc_early_khz=1000000 fastcall=on'",
        PATIENCE.as_secs(),
        image.join("boot.elf").display()
    );
    let claim =
        format!("set var boot_cpu_data.x86_capability[{}] |= 1 << {}", FEATURE.0, FEATURE.1);
    let mut gdb = Command::new("gdb");
    gdb.args(["-nx", "-batch"])
        .arg(image.join("vmlinux"))
        .current_dir(&folder)
        .stdin(Stdio::null());
    for command in [&qemu, "hbreak fastcall_early_setup", "continue", &claim, "continue"] {
        gdb.args(["-ex", command]);
    }
    let log = gdb.finish().stderr();
    let console = fs::read_to_string(folder.path().join("console")).expect(&log);
    for line in [
        "fastcall: turning FRED off",
        "fastcall: on, as system call",
        "Kernel panic - not syncing: ",
    ] {
        assert_contains(&console, line);
    }
    assert!(!console.contains("Oops"), "{console}");
}
