// SPDX-License-Identifier: MIT OR Apache-2.0
//! scripts/fclab and scripts/setup, with a PATH on which apt, cargo and rustup are stand-ins.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::{Command, Output};

use crate::lab::Lab;

const REAL: [&str; 9] = ["bash", "cat", "dirname", "env", "ln", "readlink", "sed", "touch", "true"];
const PRESENT: [&str; 16] = [
    "make",
    "gcc",
    "objcopy",
    "flex",
    "bison",
    "bc",
    "perl",
    "patch",
    "tar",
    "awk",
    "cmp",
    "find",
    "curl",
    "xz",
    "lz4",
    "qemu-system-x86_64",
];

/// Both swallow stdin and write to stdout, which the scripts must keep from the caller.
const APT_GET: &str = r#"echo "${*: -1}" >>"$HOME/apt"; cat; echo noise
[[ ${*: -1} != qemu* ]] && ln -sf true "$HOME/bin/${*: -1}""#;
const CARGO: &str = r#"
[[ $1 == --version ]] && { echo "cargo ${RUSTUP_TOOLCHAIN:-$(<"$HOME/version")}.0"
    [[ -z $RUSTUP_TOOLCHAIN || -e $HOME/rustup ]]; exit; }
cat; echo "$PWD $CARGO_TARGET_DIR" >"$HOME/cargo"
[[ -e $HOME/broken ]] && { echo 'error: broken' >&2; exit 101; }
echo '    Finished `release` profile' >&2
echo '{"executable":null}'; echo "{\"executable\":\"$HOME/bin/built \\\"fclab\"}""#;

struct Host(Lab);

impl Host {
    fn new(user: u32) -> Self {
        let host = Self(Lab::new());
        host.program("id", &format!("echo {user}"));
        host.program("apt-get", APT_GET);
        host.program("cargo", CARGO);
        host.program("rustup", r#"echo "$*" >"$HOME/rustup""#);
        host.program("built \"fclab", r#"pwd; printf '<%s>' "$@"; cat; exit 7"#);
        PRESENT.iter().for_each(|name| host.program(name, ""));
        for name in REAL {
            let mut places = ["/usr/bin", "/bin"].iter().map(|dir| Path::new(dir).join(name));
            symlink(places.find(|path| path.exists()).unwrap(), host.0.path("bin").join(name))
                .unwrap();
        }
        host.0.write("version", "1.999");
        host.0.write("stdin", "input");
        host.0.write("target/.keep", "");
        for script in ["fclab", "setup"] {
            symlink(checkout().join("scripts").join(script), host.0.path(script)).unwrap();
        }
        host
    }

    fn program(&self, name: &str, body: &str) {
        let name = format!("bin/{name}");
        self.0.write(&name, &format!("#!/bin/bash\n{body}\n"));
        fs::set_permissions(self.0.path(&name), Permissions::from_mode(0o755)).unwrap();
    }

    fn run(&self, script: &str, args: &[&str]) -> (Option<i32>, String, String) {
        let Output { status, stdout, stderr } = Command::new(self.0.path(script))
            .args(args)
            .current_dir(&self.0.dir)
            .env_clear()
            .envs([("PATH", self.0.path("bin")), ("HOME", self.0.dir.clone())])
            .envs([("CARGO_TARGET_DIR", "target"), ("FCLAB_KERNEL_SOURCE", "linux")])
            .stdin(fs::File::open(self.0.path("stdin")).unwrap())
            .output()
            .unwrap();
        (status.code(), String::from_utf8(stdout).unwrap(), String::from_utf8(stderr).unwrap())
    }
}

fn checkout() -> std::path::PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").canonicalize().unwrap()
}

#[test]
fn the_wrapper_is_silent_and_hands_everything_on() {
    let host = Host::new(1000);
    let dir = host.0.dir.display();
    let expected = (Some(7), format!("{dir}\n<a b><><$x>input"), String::new());
    assert_eq!(host.run("fclab", &["a b", "", "$x"]), expected);
    assert_eq!(host.0.read("cargo"), format!("{} {dir}/target\n", checkout().display()));
}

#[test]
fn a_failed_build_exits_with_125() {
    let host = Host::new(1000);
    host.0.write("broken", "");
    let (status, stdout, stderr) = host.run("fclab", &[]);
    assert_eq!((status, &*stdout), (Some(125), ""));
    assert!(stderr.starts_with("error: broken\n"), "{stderr}");
}

#[test]
fn root_installs_what_is_missing_without_touching_stdin_or_stdout() {
    let host = Host::new(0);
    host.0.remove("bin/flex");
    let (status, stdout, _) = host.run("fclab", &["x"]);
    assert_eq!((status, stdout), (Some(7), format!("{}\n<x>input", host.0.dir.display())));
    assert_eq!(host.0.read("apt"), "update\nflex\n");
}

#[test]
fn a_user_without_a_terminal_is_told_the_command() {
    let host = Host::new(1000);
    host.program("sudo", r#"touch "$HOME/sudo""#);
    host.0.remove("bin/flex");
    let (status, _, stderr) = host.run("setup", &[]);
    assert_eq!(status, Some(125));
    assert!(stderr.contains("sudo apt-get update && sudo apt-get install flex\n"), "{stderr}");
    assert!(!host.0.path("sudo").exists());

    host.0.remove("bin/apt-get");
    assert!(host.run("setup", &[]).2.contains("with your package manager: flex\n"));
}

#[test]
fn a_qemu_that_cannot_be_installed_fails_setup_without_kvm_but_not_the_wrapper() {
    let host = Host::new(0);
    host.0.remove("bin/qemu-system-x86_64");
    assert_eq!(host.run("fclab", &[]).0, Some(7));
    let (status, _, stderr) = host.run("fclab", &[]);
    assert_eq!((status, &*stderr), (Some(7), ""));
    let mut has_kvm = Command::new("bash");
    has_kvm.args(["-c", r#". "$0"; has_kvm"#]).arg(checkout().join("scripts/lib.sh"));
    let expected = if has_kvm.status().unwrap().success() { 0 } else { 125 };
    assert_eq!(host.run("setup", &[]).0, Some(expected));
}

#[test]
fn an_old_rust_gets_a_toolchain_beside_it_if_that_is_allowed() {
    for (user, expected) in [(0, 0), (1000, 125)] {
        let host = Host::new(user);
        host.0.write("version", "1.63");
        let (status, _, stderr) = host.run("setup", &[]);
        assert_eq!(status, Some(expected), "{stderr}");
        assert_eq!(host.0.read("rustup").starts_with("toolchain install 1."), user == 0);
        assert_eq!(stderr.contains("run: rustup toolchain install 1."), user != 0);
    }
}

/// Each action's `runs.using` is node24 from this major version on, and node20 before.
#[test]
fn the_cloud_jobs_run_the_tests_and_no_action_on_node_20() {
    let read = |name: &str| fs::read_to_string(checkout().join(name)).unwrap();
    for jobs in [".github/workflows/tests.yml", ".gitlab-ci.yml"] {
        assert!(read(jobs).contains(" .ci/run\n"), "{jobs}");
    }
    let files = ["workflows/tests.yml", "workflows/bench.yml", "actions/bench/action.yml"];
    for line in files.map(|name| read(&format!(".github/{name}"))).concat().lines() {
        let Some((_, action)) = line.split_once("uses: actions/") else { continue };
        let (name, major) = action.split_once("@v").unwrap();
        let least = if name == "upload-artifact" { 6 } else { 5 };
        assert!(major.parse::<u32>().unwrap() >= least, "{line}");
    }
}
