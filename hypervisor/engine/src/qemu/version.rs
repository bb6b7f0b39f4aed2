// SPDX-License-Identifier: MIT OR Apache-2.0

//! Which QEMU is installed, and what follows from that.

use std::process::{Command, Stdio};

use fclab_arch::Arch;

use super::find;

/// The first line of QEMU's `--version`.
pub fn version(arch: Arch) -> Option<String> {
    let output =
        Command::new(find(arch).ok()?).arg("--version").stdin(Stdio::null()).output().ok()?;
    String::from_utf8_lossy(&output.stdout).lines().next().map(Into::into)
}

/// Whether this QEMU may skip the nested page tables while a guest's own paging is off, as Ubuntu
/// 24.04's 8.2.2 does. QEMU's commit b56617bbcb47, "target/i386: Walk NPT in guest real mode", is in
/// 9.2 and 7.2.15. Some late stable releases between have it too, but the way round does no harm.
pub fn skips_nested_paging(version: Option<&str>) -> bool {
    let number = version.and_then(|text| text.split_once("version ")).map_or("", |it| it.1);
    let parts = number.split(|it: char| !it.is_ascii_digit()).map_while(|it| it.parse().ok());
    match parts.take(3).collect::<Vec<u32>>()[..] {
        [7, 2, micro] => micro < 15,
        [major, minor, _] => (major, minor) < (9, 2),
        _ => true,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn releases_without_the_fix_are_recognised() {
        for (number, is_affected) in [
            ("6.2.0 (Debian 1:6.2+dfsg-2ubuntu6)", true),
            ("7.2.9", true),
            ("7.2.15 (Debian 1:7.2+dfsg-7+deb12u12)", false),
            ("8.2.2 (Debian 1:8.2.2+ds-0ubuntu1.4)", true),
            ("9.1.0 (qemu-kvm-9.1.0-15.el9)", true),
            ("9.2.0", false),
            ("10.0.13", false),
            ("unknown", true),
        ] {
            let line = format!("QEMU emulator version {number}");
            assert_eq!(skips_nested_paging(Some(&line)), is_affected, "{line}");
        }
        assert!(skips_nested_paging(None));
    }
}
