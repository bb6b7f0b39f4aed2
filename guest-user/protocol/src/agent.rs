// SPDX-License-Identifier: MIT OR Apache-2.0

//! What the host and the agent say to each other.
//!
//! The agent speaks first, with [`FromGuest::Hello`], because Linux drops what is sent to a port
//! that nobody has opened. The host sends [`ToGuest::Preload`] and then [`ToGuest::Setup`]. Between
//! the two the guest knows nothing of this run, and may be saved for a warm start. After
//! [`FromGuest::Ready`] the host may start any number of jobs.
//!
//! A snapshot holds the agent of the release that took it. So a variant may be added at the end of
//! an enum, here or in [`crate::files`], but any other change needs a new snapshot format. Only
//! [`Preload`] and [`Setup`] are free to change, since such an agent has had both already.

use std::ffi::OsString;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::files::HostPath;

/// The name of the virtio port that carries this protocol.
pub const AGENT_PORT: &str = "fclab.agent";
/// A folder in the initramfs, whose modules are loaded in name order before anything else.
pub const DRIVERS: &str = "/drivers";
/// Added to the path of a module, it names the file with the module's parameters, if it has any.
pub const PARAMETERS: &str = ".parameters";

/// A folder in the initramfs with the guest's tools.
pub const PACKED_TOOLS: &str = "/tools";
/// Where commands find those tools. /dev is the guest's own, so this hides no file of the host's.
pub const TOOLS: &str = "/dev/fclab/bin";

/// Stands in [`FromGuest::KernelLog`] for messages that were overwritten before they were read.
pub const LOG_OVERFLOW: &str = "the kernel's log overflowed, so warnings may be missing";

/// Tells the commands of one guest apart.
pub type JobId = u32;

/// A message from the host.
#[derive(Debug, Serialize, Deserialize)]
pub enum ToGuest {
    /// Do the part of the set-up that needs nothing of the host.
    Preload(Preload),
    /// Do the rest.
    Setup(Setup),
    /// The guest goes on from a snapshot. It gets [`FromGuest::Ready`] as well.
    Resume {
        /// What has changed.
        now: Present,
        /// The one job whose output the host may still want. The others are
        /// [disowned](ToJob::Disown).
        kept: Option<JobId>,
    },
    /// Asks for [`FromGuest::Pong`].
    Ping,
    /// Start a command, under a new id.
    Start(JobId, Command),
    /// Something for a command that was started.
    Job(JobId, ToJob),
}

/// A message from the agent. The guest is untrusted, so the host believes none of it.
#[derive(Debug, Serialize, Deserialize)]
pub enum FromGuest {
    /// The kernel has booted.
    Hello,
    /// The answer to [`ToGuest::Preload`].
    Preloaded,
    /// The set-up is done.
    Ready,
    /// The set-up failed, for this reason.
    Failed(String),
    /// The answer to [`ToGuest::Ping`].
    Pong,
    /// An event of a command.
    Job(JobId, FromJob),
    /// The kernel's next messages that rank as notices or higher. Those that a command caused come
    /// before its end, and those of the set-up before its answer.
    KernelLog(Vec<String>),
}

/// What is the same in each run of a configuration.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Preload {
    /// Whether to let the kernel's console show more than warnings from now on.
    pub raise_log_level: bool,
    /// The modules to load, in order. None of them looks at a file or a device as it loads.
    pub modules: Vec<Module>,
}

/// What no two guests may get from one snapshot.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Present {
    /// The time since the Unix epoch.
    pub clock: Duration,
    /// The guest's host name.
    pub hostname: String,
    /// For the kernel's random numbers.
    pub seed: [u8; 32],
}

/// How to prepare the guest.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Setup {
    /// The host's part in it.
    pub now: Present,
    /// How many disks were blank during the boot, so that their partitions are yet to be read.
    pub revealed_disks: usize,
    /// The folders whose changes go to the host.
    pub writable: Vec<OsString>,
    /// The modules to load, in order.
    pub modules: Vec<Module>,
    /// The network device of `--net user`.
    pub user_net: Option<String>,
    /// The terms of the grants to make once they are loaded, as text.
    pub grants: Vec<String>,
    /// The file in the initramfs with the [verified functions](crate::verified) to provide.
    pub offers: Option<String>,
}

/// A kernel module in the initramfs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Module {
    /// Where it is.
    pub path: String,
    /// What the user calls it.
    pub label: String,
}

/// A program to run. Nothing in it passes through a shell.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Command {
    /// The program, which is looked up in the `PATH` of `env`, and its arguments.
    pub argv: Vec<OsString>,
    /// Its whole environment.
    pub env: Vec<(OsString, OsString)>,
    /// Its working directory.
    pub cwd: OsString,
    /// Who it runs as.
    pub user: Identity,
    /// Its file mode creation mask.
    pub umask: u32,
    /// If set, stdin and stdout are its controlling terminal. Otherwise they are pipes.
    pub terminal: Option<TerminalSize>,
    /// Whether stderr is the same file as stdout, which keeps the order between the two.
    pub merge_stderr: bool,
    /// Whether input is acknowledged only once the command has read it, and not when it could.
    pub acknowledge_reads: bool,
}

/// Credentials. The default is root.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[allow(missing_docs, reason = "as in credentials(7)")]
pub struct Identity {
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
}

/// The size of a terminal in characters.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the names say it")]
pub struct TerminalSize {
    pub rows: u16,
    pub columns: u16,
}

/// One of a command's outputs. As a number, it indexes a pair of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the names say it")]
pub enum Stream {
    Stdout,
    Stderr,
}

/// Something for a running command.
#[derive(Debug, Serialize, Deserialize)]
pub enum ToJob {
    /// The next bytes of its stdin, within the [window](crate::window).
    Input(#[serde(with = "serde_bytes")] Vec<u8>),
    /// Its stdin has ended.
    EndOfInput,
    /// So many bytes of an output were passed on.
    Acknowledge(Stream, usize),
    /// Nobody reads this output any more, so writing to it must raise `SIGPIPE`.
    Close(Stream),
    /// Deliver this signal. `SIGKILL` and those of a terminal go to its whole process group.
    Signal(i32),
    /// The terminal has a new size.
    Resize(TerminalSize),
    /// The host has a new reader for it, and will acknowledge none of its earlier output.
    Adopt,
    /// Nobody will hear of it again. Its input ends, its output is dropped, and its terminal hangs up.
    Disown,
}

/// An event of a command.
#[derive(Debug, Serialize, Deserialize)]
pub enum FromJob {
    /// It runs.
    Started,
    /// The next bytes of an output, within the [window](crate::window).
    Output(Stream, #[serde(with = "serde_bytes")] Vec<u8>),
    /// So many bytes of input were passed on.
    Acknowledge(usize),
    /// A signal was delivered.
    Signalled,
    /// Its process is gone, after or before a signal. The host may not want to wait for its output.
    Exited(Exit),
    /// It has ended, all its output was sent, and what it wrote to files is on the host.
    Ended {
        /// How.
        exit: Exit,
        /// How many bytes of its input it read.
        input_read: u64,
        /// What the user must hear about its files.
        files: FileReport,
    },
}

/// What did not go as on a local disk.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct FileReport {
    /// Private files of the host's that a command was refused.
    pub refused: Option<Paths>,
    /// Files that it wrote in its working directory, and that stay in the overlay.
    pub discarded: Option<Paths>,
    /// A file whose mapped pages the host did not take, and the `errno`.
    pub lost: Option<(HostPath, i32)>,
}

/// Some files.
#[derive(Debug, Serialize, Deserialize)]
pub struct Paths {
    /// One of them.
    pub first: HostPath,
    /// The number of the rest.
    pub others: usize,
}

impl Paths {
    /// `None` if there are none.
    pub fn of(paths: impl IntoIterator<Item = HostPath>) -> Option<Self> {
        let mut paths = paths.into_iter();
        Some(Self { first: paths.next()?, others: paths.count() })
    }
}

/// How a command ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Exit {
    /// With this status.
    Code(u8),
    /// By this signal.
    Signal(u8),
    /// `execvp` failed with this `errno`.
    CannotExecute(i32),
    /// Something else kept it from starting.
    CannotStart(String),
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::files::{FromHost, Question, Reply, Request};

    fn bytes(message: &impl Serialize) -> Vec<u8> {
        postcard::to_stdvec(message).unwrap()
    }

    /// The last variant of each enum moves if another is put anywhere but at the end.
    #[test]
    fn the_agent_in_a_snapshot_of_version_1_is_understood() {
        let now = Present { clock: Duration::new(1, 2), hostname: "h".into(), seed: [7; 32] };
        let resume = [&[2, 1, 2, 1, b'h'][..], &[7; 32], &[1, 9]].concat();
        assert_eq!(bytes(&ToGuest::Resume { now, kept: Some(9) }), resume);
        assert_eq!(bytes(&ToGuest::Job(9, ToJob::Disown)), [5, 9, 7]);
        assert_eq!(bytes(&FromGuest::KernelLog(Vec::new())), [6, 0]);
        let (exit, files) = (Exit::CannotStart(String::new()), FileReport::default());
        let ended = FromGuest::Job(9, FromJob::Ended { exit, input_read: 1, files });
        assert_eq!(bytes(&ended), [5, 9, 5, 3, 0, 1, 0, 0, 0]);

        let request = Request::Unlock { handle: 1, owner: 2 };
        assert_eq!(
            bytes(&Question { closed: vec![3], forgotten: Vec::new(), request }),
            [1, 3, 0, 22, 1, 2]
        );
        let reply = Ok(Reply::Data(vec![4].into()));
        assert_eq!(
            bytes(&FromHost::Answer { reply, changes: Vec::new(), has_more: true }),
            [0, 0, 3, 1, 4, 0, 1]
        );
    }
}
