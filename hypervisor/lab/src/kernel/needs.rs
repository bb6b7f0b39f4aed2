// SPDX-License-Identifier: MIT OR Apache-2.0

//! What a guest needs of its kernel. A kernel that lacks it would hang or panic without saying why.

use std::fs;
use std::path::PathBuf;

use fclab_vmm::{KernelFormat, KernelImage};
use memchr::memmem;

use super::unpack::unpack;
use crate::VmOptions;

const BUILT_IN: [&str; 14] = [
    "ACPI",
    "BINFMT_ELF",
    "BLK_DEV_INITRD",
    "DEVTMPFS",
    "EVENTFD",
    "FUTEX",
    "MULTIUSER",
    "NET",
    "PROC_FS",
    "SERIAL_8250_CONSOLE",
    "SHMEM",
    "SYSFS",
    "TMPFS",
    "UNIX98_PTYS",
];

/// An option that may be `m`, and its module.
pub type Loadable = (&'static str, &'static str);

const LOADABLE: [Loadable; 4] = [
    ("UNIX", "unix"),
    ("VIRTIO_MMIO", "virtio_mmio"),
    ("VIRTIO_CONSOLE", "virtio_console"),
    ("FUSE_FS", "fuse"),
];

/// The text of a kernel's `.config`.
pub struct Config(String);

/// What a configuration leaves to do.
#[derive(Debug, Default, PartialEq)]
pub struct Needs {
    /// Options to turn on.
    pub missing: Vec<String>,
    /// Modules to load before the agent can reach the host.
    pub modules: Vec<&'static str>,
}

impl Config {
    /// From the first of `files` that is one, or else from the kernel's `CONFIG_IKCONFIG`.
    pub fn find(files: impl IntoIterator<Item = PathBuf>, kernel: &KernelImage) -> Option<Self> {
        let is_config = |text: &String| {
            text.lines().any(|line| ["CONFIG_X86_64=y", "CONFIG_ARM64=y"].contains(&line))
        };
        let texts = files.into_iter().filter(|it| it.is_file()).flat_map(fs::read_to_string);
        texts.chain(std::iter::once_with(|| embedded(kernel)).flatten()).find(is_config).map(Self)
    }

    fn value(&self, option: &str) -> Option<&str> {
        let key = format!("CONFIG_{option}=");
        self.0.lines().find_map(|line| line.strip_prefix(&key))
    }

    /// `devices` are more of what may be a module.
    pub fn needs(&self, devices: &[Loadable]) -> Needs {
        let is_arm64 = self.value("ARM64").is_some();
        let built_in = BUILT_IN.map(|option| match option {
            "ACPI" if is_arm64 => ("OF", None),
            "SERIAL_8250_CONSOLE" if is_arm64 => ("SERIAL_AMBA_PL011_CONSOLE", None),
            option => (option, None),
        });
        let loadable =
            LOADABLE.into_iter().chain(devices.iter().copied()).map(|it| (it.0, Some(it.1)));
        let mut needs = Needs::default();
        for (option, module) in built_in.into_iter().chain(loadable) {
            match (self.value(option), module) {
                (Some("y"), _) => {}
                (Some("m"), Some(module)) => needs.modules.push(module),
                _ => needs.missing.push(format!("CONFIG_{option}")),
            }
        }
        needs
    }
}

/// The drivers of the devices that the options add.
pub fn for_devices(options: &VmOptions) -> Vec<Loadable> {
    let net = options.nets.first().map(|_| ("VIRTIO_NET", "virtio_net"));
    net.into_iter().chain(options.disks.first().map(|_| ("VIRTIO_BLK", "virtio_blk"))).collect()
}

/// The modules to look for if the configuration is not known.
pub fn usual_modules(devices: &[Loadable]) -> impl Iterator<Item = &'static str> {
    LOADABLE.iter().chain(devices).map(|it| it.1)
}

fn embedded(kernel: &KernelImage) -> Option<String> {
    const START: &[u8] = b"IKCFG_ST";
    let unpacked;
    let mut bytes = kernel.bytes();
    if kernel.format() == KernelFormat::BzImage {
        // `setup_sects` and `payload_offset`, of Documentation/arch/x86/boot.rst.
        let offset = u32::from_le_bytes(*bytes.get(0x248..)?.first_chunk()?) as usize;
        unpacked = unpack(bytes.get((usize::from(bytes[0x1f1]) + 1) * 512 + offset..)?).ok()?;
        bytes = &unpacked;
    }
    let rest = &bytes[memmem::find(bytes, START)? + START.len()..];
    String::from_utf8(unpack(&rest[..memmem::find(rest, b"IKCFG_ED")?]).ok()?).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_option_is_built_in_loaded_or_missing() {
        let mut text: String = BUILT_IN[1..]
            .iter()
            .map(|it| {
                format!(
                    "CONFIG_{it}=y
"
                )
            })
            .collect();
        text += "CONFIG_ACPI_AC=y
CONFIG_UNIX=y
CONFIG_VIRTIO_MMIO=m
CONFIG_VIRTIO_CONSOLE=y
\
            # CONFIG_FUSE_FS is not set
";
        let needs = Config(text).needs(&[]);
        assert_eq!(needs.missing, ["CONFIG_ACPI", "CONFIG_FUSE_FS"]);
        assert_eq!(needs.modules, ["virtio_mmio"]);
    }
}
