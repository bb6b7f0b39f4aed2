// SPDX-License-Identifier: MIT OR Apache-2.0
//! Packages, and the command that installs them on this host.

use std::fs;

use rustix::process::geteuid;

/// The default source, from the Debian package `linux-source-6.12`.
pub const DEBIAN_SOURCE: &str = "/usr/src/linux-source-6.12.tar.xz";

/// A program, C header or file that a build needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Prerequisite {
    /// The program's or header's name, or the file's path.
    pub name: &'static str,
    /// The Debian package that holds it.
    pub package: &'static str,
}

impl Prerequisite {
    /// The packages that hold `prerequisites`, for [`install_command`].
    pub fn packages(prerequisites: &[Self]) -> Vec<&'static str> {
        prerequisites.iter().map(|prerequisite| prerequisite.package).collect()
    }
}

pub(crate) const SOURCE: Prerequisite =
    Prerequisite { name: DEBIAN_SOURCE, package: "linux-source-6.12" };

/// A family of distributions.
struct Family {
    /// Values of `ID` or `ID_LIKE` in os-release.
    ids: &'static [&'static str],
    commands: &'static [&'static str],
    /// The packages whose names differ from Debian's.
    names: &'static [(&'static str, &'static str)],
    /// Whether it packages a QEMU with the `microvm` machine.
    has_qemu: bool,
}

const QEMU: &str = "qemu-system-x86";
/// `configs/devices/x86_64-softmmu/x86_64-rh-devices.mak` in RHEL's source has no `CONFIG_MICROVM`.
const NO_QEMU: &str = "qemu-kvm lacks the microvm machine, so build QEMU and name it in FCLAB_QEMU";
const DNF_NAMES: &[(&str, &str)] = &[
    ("libc6-dev", "glibc-devel"),
    ("libelf-dev", "elfutils-libelf-devel"),
    ("pahole", "dwarves"),
    ("xz-utils", "xz"),
    ("qemu-system-arm", "qemu-system-aarch64"),
    ("libc6-dev-arm64-cross", "'sysroot-aarch64-*-glibc'"),
    ("gdb-multiarch", "gdb"),
];

/// Debian comes first, and is the fallback.
const FAMILIES: [Family; 5] = [
    Family {
        ids: &["debian", "ubuntu"],
        commands: &["apt-get update", "apt-get install"],
        names: &[],
        has_qemu: true,
    },
    // Its rebuilds are also like Fedora, so it comes first.
    Family {
        ids: &["rhel", "centos"],
        commands: &["dnf install"],
        names: DNF_NAMES,
        has_qemu: false,
    },
    Family { ids: &["fedora"], commands: &["dnf install"], names: DNF_NAMES, has_qemu: true },
    Family {
        ids: &["arch"],
        commands: &["pacman -S --needed"],
        names: &[
            ("libc6-dev", "glibc"),
            ("libelf-dev", "libelf"),
            ("xz-utils", "xz"),
            ("qemu-system-arm", "qemu-system-aarch64"),
            ("gcc-aarch64-linux-gnu", "aarch64-linux-gnu-gcc"),
            ("libc6-dev-arm64-cross", "aarch64-linux-gnu-glibc"),
            ("gdb-multiarch", "gdb"),
        ],
        has_qemu: true,
    },
    Family {
        ids: &["suse"],
        commands: &["zypper install"],
        names: &[
            ("libc6-dev", "glibc-devel"),
            ("libelf-dev", "libelf-devel"),
            ("pahole", "dwarves"),
            ("qemu-system-x86", "qemu-x86 qemu-microvm"),
            ("xz-utils", "xz"),
        ],
        has_qemu: true,
    },
];

/// The command that installs these Debian packages, or their counterparts, on this host.
///
/// A distribution that is not known gets Debian's command, with a comment that says so.
pub fn install_command(packages: &[&str]) -> String {
    command_for(&os_release(), geteuid().is_root(), packages)
}

/// The command that installs the default source, on the hosts that may have it.
pub(crate) fn install_source_command() -> Option<String> {
    has_source().then(|| install_command(&[SOURCE.package]))
}

/// Whether this host's package manager has Linux 6.12.
pub(crate) fn has_source() -> bool {
    packages_source(&os_release())
}

/// Debian 12 and 13 do.
fn packages_source(os_release: &str) -> bool {
    let mut names = os_release.lines().filter_map(|line| line.strip_prefix("VERSION_CODENAME="));
    names.any(|name| ["bookworm", "trixie"].contains(&name.trim_matches('"')))
}

fn os_release() -> String {
    let read = fs::read_to_string;
    read("/etc/os-release").or_else(|_| read("/usr/lib/os-release")).unwrap_or_default()
}

fn command_for(os_release: &str, root: bool, packages: &[&str]) -> String {
    let known = FAMILIES.iter().position(|family| family.matches(os_release));
    let family = &FAMILIES[known.unwrap_or(0)];
    let mut names = Vec::new();
    let lacks_qemu = !family.has_qemu && packages.contains(&QEMU);
    for package in packages.iter().filter(|it| !lacks_qemu || **it != QEMU) {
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
    match known {
        Some(_) if lacks_qemu && names.is_empty() => format!("# {NO_QEMU}"),
        Some(_) if lacks_qemu => format!("{command}  # {NO_QEMU}"),
        Some(_) => command,
        None => format!("{command}  # on Debian; install the same on this distribution"),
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
        let packages = ["bc", "libelf-dev", "bc", "qemu-system-x86"];
        let apt = "apt-get update && apt-get install bc libelf-dev qemu-system-x86";
        let dnf = "dnf install bc elfutils-libelf-devel qemu-system-x86";
        for (os_release, command) in [
            ("ID=debian\n", apt),
            ("ID=ubuntu\nID_LIKE=debian\n", apt),
            ("VERSION_ID=42\nID=fedora\n", dnf),
            (
                "ID=rocky\nID_LIKE=\"rhel centos fedora\"\n",
                &format!("dnf install bc elfutils-libelf-devel  # {NO_QEMU}"),
            ),
            ("ID=arch\n", "pacman -S --needed bc libelf qemu-system-x86"),
            (
                "ID=\"opensuse-tumbleweed\"\nID_LIKE=\"opensuse suse\"\n",
                "zypper install bc libelf-devel qemu-x86 qemu-microvm",
            ),
        ] {
            assert_eq!(command_for(os_release, true, &packages), command);
        }
        assert_eq!(command_for("ID=fedora\n", false, &["bc"]), "sudo dnf install bc");
        assert!(command_for("ID=nixos\n", false, &packages).contains("# on Debian"));
    }

    #[test]
    fn debians_source_package_is_not_offered_elsewhere() {
        assert!(packages_source("ID=debian\nVERSION_CODENAME=bookworm\n"));
        assert!(!packages_source("ID=ubuntu\nID_LIKE=debian\nVERSION_CODENAME=noble\n"));
        assert!(!packages_source("ID=arch\n"));
    }
}
