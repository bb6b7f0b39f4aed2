// SPDX-License-Identifier: MIT OR Apache-2.0
//! The command that installs packages on this host.

use std::fs;

use rustix::process::geteuid;

use crate::prerequisites::SOURCE;

/// A family of distributions.
struct Family {
    /// Values of `ID` or `ID_LIKE` in os-release.
    ids: &'static [&'static str],
    commands: &'static [&'static str],
    /// The packages whose names differ from Debian's.
    names: &'static [(&'static str, &'static str)],
}

/// Debian comes first, and is the fallback.
const FAMILIES: [Family; 4] = [
    Family {
        ids: &["debian", "ubuntu"],
        commands: &["apt-get update", "apt-get install"],
        names: &[],
    },
    Family {
        ids: &["fedora", "rhel"],
        commands: &["dnf install"],
        names: &[
            ("libc6-dev", "glibc-devel"),
            ("libelf-dev", "elfutils-libelf-devel"),
            ("pahole", "dwarves"),
            ("xz-utils", "xz"),
        ],
    },
    Family {
        ids: &["arch"],
        commands: &["pacman -S --needed"],
        names: &[("libc6-dev", "glibc"), ("libelf-dev", "libelf"), ("xz-utils", "xz")],
    },
    Family {
        ids: &["suse"],
        commands: &["zypper install"],
        names: &[
            ("libc6-dev", "glibc-devel"),
            ("libelf-dev", "libelf-devel"),
            ("pahole", "dwarves"),
            ("qemu-system-x86", "qemu-x86"),
            ("xz-utils", "xz"),
        ],
    },
];

/// The command that installs these Debian packages, or their counterparts, on this host.
///
/// A distribution that is not known gets Debian's command, with a comment that says so. Only
/// Debian's family packages the kernel source; elsewhere a comment says how to name one.
pub fn install_command(packages: &[&str]) -> String {
    command_for(&os_release(), geteuid().is_root(), packages)
}

/// The command that installs the default source, on the hosts that may have it.
pub(crate) fn install_source_command() -> Option<String> {
    FAMILIES[0].matches(&os_release()).then(|| install_command(&[SOURCE.package]))
}

fn os_release() -> String {
    let read = fs::read_to_string;
    read("/etc/os-release").or_else(|_| read("/usr/lib/os-release")).unwrap_or_default()
}

fn command_for(os_release: &str, root: bool, packages: &[&str]) -> String {
    let known = FAMILIES.iter().position(|family| family.matches(os_release));
    let family = &FAMILIES[known.unwrap_or(0)];
    let lacks_source = known.is_some_and(|index| index != 0) && packages.contains(&SOURCE.package);

    let mut names = Vec::new();
    for package in packages.iter().filter(|package| !lacks_source || **package != SOURCE.package) {
        let renamed = family.names.iter().find(|(debian, _)| debian == package);
        let name = renamed.map_or(*package, |(_, name)| name);
        if !names.contains(&name) {
            names.push(name);
        }
    }
    let sudo = if root { "" } else { "sudo " };
    let commands: Vec<_> =
        family.commands.iter().map(|command| format!("{sudo}{command}")).collect();
    let command = format!("{} {}", commands.join(" && "), names.join(" "));

    const NAME_SOURCE: &str = "export FCLAB_KERNEL_SOURCE=/path/to/linux-6.12.tar.xz";
    match (known, lacks_source) {
        (None, _) => format!("{command}  # on Debian; install the same on this distribution"),
        (_, true) if names.is_empty() => NAME_SOURCE.to_owned(),
        (_, true) => format!("{command}  # then: {NAME_SOURCE}"),
        (_, false) => command,
    }
}

impl Family {
    fn matches(&self, os_release: &str) -> bool {
        os_release
            .lines()
            .filter_map(|line| line.strip_prefix("ID=").or_else(|| line.strip_prefix("ID_LIKE=")))
            .flat_map(|value| value.trim_matches(['"', '\'']).split(' '))
            .any(|id| self.ids.contains(&id))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_command_suits_the_host() {
        let packages = ["bc", "libelf-dev", "bc"];
        assert_eq!(
            command_for("ID=debian\n", true, &packages),
            "apt-get update && apt-get install bc libelf-dev"
        );
        assert_eq!(
            command_for("ID=rocky\nID_LIKE=\"rhel centos\"\n", false, &packages),
            "sudo dnf install bc elfutils-libelf-devel"
        );
        assert!(command_for("ID=nixos\n", false, &packages).contains("# on Debian"));
    }

    #[test]
    fn debians_source_package_is_not_offered_elsewhere() {
        let command = command_for("ID=arch\n", true, &["bc", SOURCE.package]);
        assert!(command.starts_with("pacman -S --needed bc  # then: export FCLAB_KERNEL_SOURCE="));
    }
}
