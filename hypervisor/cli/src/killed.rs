// SPDX-License-Identifier: MIT OR Apache-2.0

//! Why the guest's kernel killed a command. Its log ends with the guest, so it is read beforehand.

use fclab_lab::text::{notice, printable};
use fclab_lab::{Exit, GuestCommand, Vm};

const FASTCALL: &str = "fastcall: killing ";
const OOPS: &str = "Oops: ";
/// What an oops says of its cause and place.
const OOPS_LINES: [&str; 3] = ["BUG: ", OOPS, "RIP: 0010:"];
const NO_MEMORY: &str = "Out of memory: Killed ";

/// Reports the kernel's last reason to kill a process, if `exit` can have come from one.
pub fn explain(vm: &Vm, exit: &Exit) {
    if !matches!(*exit, Exit::Signal(signal) if [libc::SIGKILL, libc::SIGSEGV].contains(&signal.into()))
    {
        return;
    }
    if let Ok(log) = vm.output(&GuestCommand::new(["dmesg"])) {
        report(&String::from_utf8_lossy(&log.stdout)).iter().map(printable).for_each(notice);
    }
}

fn report(log: &str) -> Vec<&str> {
    let lines = || log.lines().map(|line| line.split_once("] ").map_or(line, |(_, text)| text));
    let last = |start: &str| lines().rfind(|line| line.starts_with(start));
    let is_cause = |line: &&str| [FASTCALL, OOPS, NO_MEMORY].iter().any(|it| line.starts_with(it));
    match lines().rfind(is_cause) {
        None => Vec::new(),
        Some(line) if line.starts_with(FASTCALL) => vec![
            line,
            "`fclab trace --steps` shows the instruction, and `--wait-gdb` lets gdb stop in the call",
        ],
        Some(line) if line.starts_with(NO_MEMORY) => {
            vec![line, "give the guest more with --memory"]
        }
        Some(_) => (OOPS_LINES.into_iter().filter_map(last))
            .chain([
                "-v shows the whole oops, and `-a oops=panic --on-crash pause` keeps it for gdb",
            ])
            .collect(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_last_cause_is_told() {
        assert!(report("[ 1.0] test[7]: segfault at 0\n[ 2.0] RIP: 0010:a_warning\n").is_empty());
        let log = "[ 1.0] Oops: 0002\n[ 2.0] Out of memory: Killed process 7\n";
        assert_eq!(report(log)[0], "Out of memory: Killed process 7");
        assert_eq!(report(log).len(), 2);
    }
}
