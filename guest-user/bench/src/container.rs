// SPDX-License-Identifier: MIT OR Apache-2.0

//! An OCI container whose one program answers calls on a socket. `gcc/server.c` in `fclab-bench` is
//! the other end.
//!
//! It is rootless even if root asks for it. So it is the same for every user, and its runtime can
//! change none of the machine's cgroups.

use std::env;
use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{self, Child, Command, Stdio};
use std::time::Duration;

use fclab_protocol::bench::{Container, Report};
use rustix::process::{getegid, geteuid};
use serde_json::json;
use tempfile::TempDir;

use crate::error::{Doing, Result, checked};

const NOBODY: u32 = 65534;
/// The descriptor at which the program has the socket.
const SOCKET: i32 = 3;
/// How long a container may take to start, or to end.
const TIMEOUT: Duration = Duration::from_secs(20);
/// Has the runtime's stderr.
const LOG: &str = "log";

/// All that a runtime needs to start the container.
pub struct Bundle {
    folder: TempDir,
    runtime: PathBuf,
    /// The user and the group that the runtime runs as.
    owner: [u32; 2],
    starts: u64,
}

impl Bundle {
    /// Finds a runtime that works here, and notes it in the report. The inner error says why there
    /// is none.
    pub fn new(
        container: &Container,
        report: &mut Report,
    ) -> Result<std::result::Result<Self, String>> {
        let is_root = geteuid().is_root();
        let owner = if is_root { [NOBODY; 2] } else { [geteuid().as_raw(), getegid().as_raw()] };
        // Other folders of a guest are served by its agent, whose work would be counted too.
        let parent = env::var_os("TMPDIR").unwrap_or_else(|| "/dev/shm".into());
        let folder = tempfile::tempdir_in(parent).doing("make a temporary folder")?;
        if let Err(error) = fill(folder.path(), &container.program, owner) {
            return Ok(Err(format!("cannot make the container's files: {error}")));
        }
        let mut bundle = Self { folder, runtime: PathBuf::new(), owner, starts: 0 };
        let mut reasons = Vec::new();
        for runtime in &container.runtimes {
            bundle.runtime.clone_from(runtime);
            match bundle.start().and_then(Running::stop) {
                Ok(()) => {
                    report.container_runtime = Some(bundle.runtime_name());
                    return Ok(Ok(bundle));
                }
                Err(error) => reasons.push(format!("{}: {error}", bundle.runtime_name())),
            }
        }
        Ok(Err(format!("no container starts here ({})", reasons.join("; "))))
    }

    fn runtime_name(&self) -> String {
        self.runtime.file_name().unwrap_or_default().to_string_lossy().into()
    }

    pub fn start(&mut self) -> Result<Running> {
        let folder = self.folder.path();
        let (socket, theirs) = UnixStream::pair().doing("make a socket")?;
        socket.set_read_timeout(Some(TIMEOUT)).doing("set a timeout")?;
        let log = folder.join(LOG);
        let mut command = Command::new(&self.runtime);
        if self.runtime_name().starts_with("crun") {
            command.arg("--cgroup-manager=disabled");
        }
        self.starts += 1;
        command.arg("--root").arg(folder.join("state"));
        command.args(["run", "--no-new-keyring", "--preserve-fds", "1"]);
        command.arg(format!("fclab-{}-{}", process::id(), self.starts));
        command.current_dir(folder).env_clear().envs(env::var_os("PATH").map(|it| ("PATH", it)));
        command.stdin(Stdio::null()).stderr(File::create(&log).doing("make a file")?);
        if geteuid().is_root() {
            command.uid(self.owner[0]).gid(self.owner[1]);
        }
        let descriptor = theirs.as_raw_fd();
        let pass_socket = move || {
            // SAFETY: it changes only the child's descriptors. That number is taken by the worker's
            // report, so it is neither `descriptor` nor one that `spawn` uses.
            checked(unsafe { libc::dup2(descriptor, SOCKET) }).map(drop)
        };
        // SAFETY: `pass_socket` only makes system calls.
        let runtime = unsafe { command.pre_exec(pass_socket) }.spawn().doing("run it")?;
        Ok(Running { socket, runtime, log })
    }

    /// Starts a container for one [`Running::exchange`], and waits for its end.
    pub fn call_once(
        &mut self,
        arguments: [u64; 4],
        input: &[u8],
        output: &mut [u8],
    ) -> Result<u64> {
        let mut container = self.start()?;
        let result = container.exchange(arguments, Some(input), output)?;
        container.stop().map(|()| result)
    }
}

fn fill(folder: &Path, program: &Path, [user, group]: [u32; 2]) -> io::Result<()> {
    let mapping = |id: u32| json!([{ "containerID": 0, "hostID": id, "size": 1 }]);
    let namespaces =
        ["user", "mount", "pid", "network", "ipc", "uts"].map(|it| json!({ "type": it }));
    let config = json!({
        "ociVersion": "1.0.2",
        "hostname": "function",
        "root": { "path": "root", "readonly": true },
        "process": {
            "args": ["/function"], "cwd": "/", "user": { "uid": 0, "gid": 0 },
            "capabilities": {}, "noNewPrivileges": true,
        },
        "mounts": [
            { "destination": "/proc", "type": "proc", "source": "proc" },
            { "destination": "/dev", "type": "tmpfs", "source": "tmpfs" },
        ],
        "linux": { "namespaces": namespaces, "uidMappings": mapping(user), "gidMappings": mapping(group) },
    });
    let folders = ["root", "root/dev", "root/proc", "state"].map(|it| folder.join(it));
    let files = ["config.json", "root/function"].map(|it| folder.join(it));
    folders.iter().try_for_each(fs::create_dir)?;
    fs::write(&files[0], config.to_string())?;
    fs::write(&files[1], fs::read(program)?)?;
    folders.iter().chain(&files).map(PathBuf::as_path).chain([folder]).try_for_each(|path| {
        fs::set_permissions(path, Permissions::from_mode(0o755))?;
        chown(path, Some(user), Some(group))
    })
}

/// A container ends when its socket closes, so it never outlives the worker.
pub struct Running {
    socket: UnixStream,
    runtime: Child,
    log: PathBuf,
}

impl Running {
    /// Calls the function, and leaves its variables where they are.
    pub fn call(&mut self, arguments: [u64; 4]) -> Result<u64> {
        self.exchange(arguments, None, &mut [])
    }

    /// Sets its inputs before the call, if they are given. `output` is empty, or gets all outputs.
    pub fn exchange(
        &mut self,
        arguments: [u64; 4],
        input: Option<&[u8]>,
        output: &mut [u8],
    ) -> Result<u64> {
        let [a, b, c, d] = arguments;
        let request = [a, b, c, d, input.is_some().into(), (!output.is_empty()).into()];
        let (request, mut result) = (request.map(u64::to_ne_bytes), [0; 8]);
        let socket = &mut self.socket;
        let outcome = (socket.write_all(request.as_flattened()))
            .and_then(|()| socket.write_all(input.unwrap_or_default()))
            .and_then(|()| socket.read_exact(&mut result))
            .and_then(|()| socket.read_exact(output));
        match outcome {
            Ok(()) => Ok(u64::from_ne_bytes(result)),
            Err(cause) => {
                self.wait(Err(cause)).and(Err("the container ended without an answer".into()))
            }
        }
    }

    pub fn stop(mut self) -> Result {
        // The socket ends once both the program and the runtime have closed theirs.
        let end = self.socket.shutdown(Shutdown::Write).and_then(|()| self.socket.read(&mut [0]));
        self.wait(end.map(drop))
    }

    /// `last` is the outcome of the last use of the socket.
    fn wait(&mut self, last: io::Result<()>) -> Result {
        if last.is_err_and(|it| it.kind() == io::ErrorKind::WouldBlock) {
            self.runtime.kill().and_then(|()| self.runtime.wait()).doing("end the runtime")?;
            return Err(format!("it has not answered in {} s", TIMEOUT.as_secs()).into());
        }
        let status = self.runtime.wait().doing("wait for the runtime")?;
        if status.success() {
            return Ok(());
        }
        let log = fs::read(&self.log).unwrap_or_default();
        let log = String::from_utf8_lossy(&log);
        // runc starts its lines with the time.
        let last = log.lines().last().map(|it| it.split_once("msg=").map_or(it, |(_, text)| text));
        Err(last
            .map_or_else(|| format!("it ended with {status}"), |it| format!("{it:.300}"))
            .into())
    }
}
