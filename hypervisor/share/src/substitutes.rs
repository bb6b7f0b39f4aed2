// SPDX-License-Identifier: MIT OR Apache-2.0
//! Files of /etc that the guest needs, and that are private on the host or lack something.

use fclab_protocol::user_net::{GATEWAY, HOST_NAME, NAME_SERVER};
use rustix::fs::{Access, access};

use crate::export::Export;
use crate::walk::Resolved;

const LOCALHOST: &str = "127.0.0.1\tlocalhost\n::1\tlocalhost\n";

impl Export {
    /// The guest's own version of a file, if it gets one.
    pub(crate) fn substitute(&self, found: &Resolved) -> Option<Vec<u8>> {
        let Resolved { path, visibility, system, .. } = found;
        let name = path.strip_prefix("/etc").ok().filter(|_| !self.is_writable(path))?.to_str()?;
        let root = system.as_ref().unwrap_or(&self.root);
        let real = root.on_host(path);
        // The rules for private files have not seen what a symlink leads to.
        let original =
            || root.read(path).filter(|_| system.is_none() || found.file.kind().is_file());
        let is_granted = || visibility.is_opened && access(&real, Access::READ_OK).is_ok();
        // With `*`, no password fits. Root needs none.
        let lines = |path, line: fn(&[String]) -> String| {
            Some(root.table(path).iter().flat_map(|row| line(row).into_bytes()).collect())
        };
        match name {
            "hosts" if !visibility.is_private => {
                let mut own = format!("\n127.0.1.1\t{}\n", self.hostname.as_ref()?);
                own.extend(self.has_user_net.then(|| format!("{GATEWAY}\t{HOST_NAME}\n")));
                let listed = original().filter(|text| !text.is_empty());
                Some([listed.unwrap_or(LOCALHOST.into()), own.into()].concat())
            }
            "resolv.conf" if self.has_user_net => {
                let hosts = self.root.read(path).unwrap_or_default();
                let hosts = String::from_utf8_lossy(&hosts);
                let search =
                    hosts.lines().filter(|it| it.starts_with("search") || it.starts_with("domain"));
                Some(
                    search
                        .fold(format!("nameserver {NAME_SERVER}\n"), |all, it| all + it + "\n")
                        .into(),
                )
            }
            "shadow" if !is_granted() => {
                lines("/etc/passwd", |user| format!("{}:*:::::::\n", user[0]))
            }
            "gshadow" if !is_granted() => lines("/etc/group", |group| {
                format!("{}:*::{}\n", group[0], group.get(3).map_or("", String::as_str))
            }),
            "sudoers" if !is_granted() => Some("root ALL=(ALL:ALL) ALL\n".into()),
            _ => None,
        }
    }
}
