// SPDX-License-Identifier: MIT OR Apache-2.0

//! `bench gate` and `scripts/bench-gate`, in Git repositories made for the test.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;

use rustix::process::Signal;
use tempfile::TempDir;

use crate::support::*;

/// Its cost in instructions is set by `ROUNDS`, which the commits change.
const PROGRAM: &str = "int main(void) { for (volatile int i = 0; i < ROUNDS; i++); }";
const MEASURE: [&str; 9] = [
    "--build",
    "gcc -static -DROUNDS=$(cat rounds) -o spin spin.c",
    "--",
    "--quick",
    "--icount",
    "--label",
    "spin",
    "--",
    "./spin",
];

fn shell(folder: &Path, script: &str) -> String {
    let mut shell = Command::new("sh");
    for role in ["AUTHOR", "COMMITTER"] {
        shell
            .env(format!("GIT_{role}_NAME"), "test")
            .env(format!("GIT_{role}_EMAIL"), "test@invalid");
    }
    shell.env("GIT_CONFIG_GLOBAL", "/dev/null").current_dir(folder);
    shell.args(["-ec", script]).finish().expect(0)
}

/// `origin` has a fast commit and then a slow one. `clone` has only the last, as in a CI job.
fn repositories() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("spin.c"), PROGRAM).unwrap();
    shell(
        folder.path(),
        "git init -q origin; mv spin.c origin; cd origin
         for rounds in 1000000 1200000; do echo $rounds >rounds; git add .; git commit -qm $rounds; done
         git clone -q --depth 1 \"file://$PWD\" ../clone",
    );
    folder
}

fn script(folder: &Path, arguments: &[&str]) -> Command {
    let mut command = Command::new(checkout("scripts/bench-gate"));
    command.current_dir(folder).args(arguments).env_remove("GITHUB_STEP_SUMMARY");
    command
}

fn gate(folder: &Path, base: &str) -> Command {
    LazyLock::force(&KERNEL);
    let mut command = fclab("bench gate");
    command.arg(base).current_dir(folder).env_remove("GITHUB_STEP_SUMMARY");
    command
}

#[test]
#[ignore = "takes a minute"]
fn full_a_slower_commit_fails_the_job_and_is_named_in_its_summary() {
    let folder = repositories();
    let (clone, summary) = (folder.path().join("clone"), folder.path().join("summary"));
    let base = shell(folder.path(), "git -C origin rev-parse HEAD^");
    let output =
        gate(&clone, base.trim()).args(MEASURE).env("GITHUB_STEP_SUMMARY", &summary).finish();
    assert_contains(&output.expect(1), "FAILED: 1 regressed");

    let summary = fs::read_to_string(summary).unwrap();
    assert_contains(&summary, "| **regressed** | command/spin |");
    assert_contains(&summary, &format!("from base ({})", &base[..12]));
    assert!(
        ["report.html", "comparison.html"]
            .iter()
            .all(|it| clone.join("bench-out").join(it).exists())
    );
    assert_eq!(shell(&clone, "git worktree list").lines().count(), 1);
}

#[test]
fn a_checkout_of_this_project_is_measured_by_its_own_fclab() {
    let folder = repositories();
    let (clone, log) = (folder.path().join("clone"), folder.path().join("log"));
    shell(&clone, "mkdir scripts guest-kernel; touch guest-kernel/file");
    let wrapper = format!("#!/bin/sh\necho \"$0 $1 $2\" >>{log:?}\nexec {FCLAB:?} \"$@\"\n");
    fs::write(clone.join("scripts/fclab"), wrapper).unwrap();
    shell(&clone, "chmod +x scripts/fclab; git add .; git commit -qm wrap");

    let mut gate = gate(&clone, "HEAD");
    let output = gate.args(["--", "syscall-cost", "--quick", "--icount"]).finish();
    assert_contains(&output.expect(0), "Passed: 8 unchanged");
    assert_contains(&output.stderr(), "no result needs more rounds");
    let log = fs::read_to_string(log).unwrap();
    assert_contains(&log, "/base/scripts/fclab bench run");
    assert_contains(&log, "/clone/scripts/fclab bench run");
}

#[test]
fn without_a_base_there_is_a_report_that_says_so_and_a_failed_suite_still_fails() {
    let folder = repositories();
    let clone = folder.path().join("clone");
    gate(&clone, &"0".repeat(40))
        .args(["--", "--quick", "--icount", "--", "false"])
        .finish()
        .expect(1);
    let summary = fs::read_to_string(clone.join("bench-out/summary.md")).unwrap();
    assert!(summary.starts_with("**Nothing was compared"), "{summary}");
    assert_contains(&summary, "Suite command failed");
}

#[test]
fn mistakes_are_named_before_anything_is_measured() {
    let folder = repositories();
    let cases: [(&str, &[&str], i32, &str); 6] = [
        ("nowhere", &[], 2, "cannot find the commit nowhere"),
        ("HEAD", &["calls"], 2, "suites go after --"),
        ("HEAD", &["--rounds", "0"], 2, "from 1 to 99"),
        ("HEAD", &["-o", "."], 2, "is not empty"),
        ("HEAD", &["--threshold", "much"], 2, "--threshold"),
        ("HEAD", &["--build", "false"], 125, "cannot build the base"),
    ];
    for (base, arguments, status, cause) in cases {
        let output = gate(&folder.path().join("clone"), base).args(arguments).finish();
        output.expect(status);
        assert_contains(&output.stderr(), cause);
    }
}

#[test]
fn a_run_has_its_folder_to_itself_and_a_signal_leaves_nothing() {
    let folder = repositories();
    let clone = folder.path().join("clone");
    let build = "sh -c 'echo ready; echo $$; exec sleep 1000' >&3; true";
    let mut shell_with_pipe = Command::new("sh");
    shell_with_pipe.args(["-c", "exec \"$@\" 3>&1", "sh"]).args([FCLAB, "bench"]);
    let mut run =
        shell_with_pipe.args(["gate", "HEAD", "--build", build]).current_dir(&clone).start();
    let builder = Path::new("/proc").join(run.line()).join("cwd");
    let second = gate(&clone, "HEAD").finish();
    run.signal(Signal::TERM);
    run.finish().expect(143);

    second.expect(2);
    assert_contains(&second.stderr(), "another run is using bench-out");
    eventually("the build's end", || builder.read_link().is_err());
    assert!(!clone.join("bench-out").exists());
    assert_eq!(shell(&clone, "git worktree list").lines().count(), 1);
}

#[test]
fn the_script_hands_its_run_to_the_checkout_s_fclab() {
    let folder = repositories();
    let (scripts, clone) = (folder.path().join("scripts"), folder.path().join("clone"));
    let (own, log) = (checkout("scripts"), folder.path().join("log"));
    // The real scripts/fclab would rebuild the binary that the other tests are running.
    shell(folder.path(), &format!("mkdir scripts; cp {own:?}/lib.sh {own:?}/bench-gate scripts"));
    let wrapper = format!("#!/bin/sh\necho \"$1 $2\" >>{log:?}\nexec {FCLAB:?} \"$@\"\n");
    fs::write(scripts.join("fclab"), wrapper).unwrap();
    shell(&scripts, "chmod +x fclab");

    let mut run = Command::new(scripts.join("bench-gate"));
    let output = run.args(["run", "--build", "", "", "--", "cals"]).current_dir(clone).finish();
    output.expect(125);
    assert_contains(&output.stderr(), "no suite \"cals\"");
    assert_contains(&output.stderr(), "cannot measure the head");
    let log = fs::read_to_string(log).unwrap();
    assert!(log.starts_with("bench gate\n") && log.ends_with("bench run\n"), "{log}");
}

#[test]
fn kvm_is_opened_where_there_is_one() {
    let folder = tempfile::tempdir().unwrap();
    let (device, open) =
        (folder.path().join("kvm"), || script(folder.path(), &["open-kvm", "kvm"]).finish());
    assert_contains(&open().stderr(), "there is no kvm");
    fs::write(&device, "").unwrap();
    fs::set_permissions(&device, Permissions::from_mode(0o000)).unwrap();
    let output = open();
    output.expect(0);
    // Root can open it as it is, and must leave it alone.
    let mode = if rustix::process::geteuid().is_root() { 0o000 } else { 0o666 };
    assert_eq!(
        device.metadata().unwrap().permissions().mode() & 0o777,
        mode,
        "{}",
        output.stderr()
    );
}

#[test]
fn the_cache_key_follows_the_kernel_source() {
    let folder = tempfile::tempdir().unwrap();
    let key = || {
        script(folder.path(), &["cache-key"])
            .env("FCLAB_KERNEL_SOURCE", "linux.tar")
            .finish()
            .expect(0)
    };
    fs::write(folder.path().join("linux.tar"), "a").unwrap();
    let first = key();
    assert!(first.starts_with("fclab-kernel-") && key() == first, "{first}");
    fs::write(folder.path().join("linux.tar"), "ab").unwrap();
    assert_ne!(key(), first);
}
