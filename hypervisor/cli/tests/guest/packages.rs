// SPDX-License-Identifier: MIT OR Apache-2.0

//! The tarball, the .deb and `cargo install`, each used away from the checkout.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use tempfile::TempDir;

use crate::support::*;

/// Runs in new mount and network namespaces. It hides KVM, the kernel's source and the checkout,
/// makes the package read-only, and becomes a user who has no name and no home.
const STRANGER: &str = r#"
    hide() { [ ! -d "$1" ] || mount -t tmpfs -o ro,mode=755 none "$1"; }
    mount --bind "$PREFIX" "$PREFIX" && mount -o remount,bind,ro "$PREFIX"
    mount -t tmpfs -o mode=755 none "$NEW_DEV"
    for node in null zero random urandom; do
        : >"$NEW_DEV/$node" && mount --bind "/dev/$node" "$NEW_DEV/$node"
    done
    mount --rbind "$NEW_DEV" /dev
    hide /usr/src
    hide "$CHECKOUT"
    [ -n "$COMPILER" ] || { hide /usr/lib/gcc && hide /usr/libexec/gcc && hide /usr/include; }
    exec $BECOME env -i PATH="$PREFIX/bin:/usr/bin:/bin" TMPDIR="$PWD" FCLAB_RUNTIME_DIR="$PWD" "$@"
"#;

/// A folder that anybody may use.
fn open_folder() -> TempDir {
    let folder = tempfile::tempdir_in("/tmp").unwrap();
    fs::set_permissions(&folder, Permissions::from_mode(0o755)).unwrap();
    for name in ["work", "dev", "my tools"] {
        fs::create_dir(folder.path().join(name)).unwrap();
    }
    fs::set_permissions(folder.path().join("work"), Permissions::from_mode(0o1777)).unwrap();
    folder
}

fn unshare() -> Command {
    let mut command = Command::new("unshare");
    command.args(["--mount", "--net"]);
    if rustix::process::geteuid().is_root() {
        command.env("BECOME", "setpriv --reuid=54321 --regid=54321 --clear-groups");
    } else {
        command.arg("--map-root-user").env("BECOME", "unshare --map-user=54321 --map-group=54321");
    }
    command
}

/// Runs a script as [`STRANGER`] does, and gives its stdout.
#[track_caller]
fn as_stranger(folder: &Path, prefix: &Path, has_compiler: bool, script: &str) -> String {
    let mut command = unshare();
    command.args(["sh", "-ec", STRANGER, "sh", "sh", "-ec", script]);
    command.env("PREFIX", prefix).env("NEW_DEV", folder.join("dev")).env("CHECKOUT", checkout(""));
    command.env("COMPILER", if has_compiler { "yes" } else { "" });
    let output = command.current_dir(folder.join("work")).stdin(Stdio::null()).finish();
    assert!(!output.stderr().contains("building the kernel"), "{}", output.stderr());
    output.expect(0)
}

/// Goes past the harness, which would hide it.
fn not_tested(what: &str) {
    io::stderr().write_all(format!("NOT TESTED: {what}\n").as_bytes()).unwrap();
}

fn only_child(folder: &Path) -> PathBuf {
    let children: Vec<_> = folder.read_dir().unwrap().map(|it| it.unwrap().path()).collect();
    <[_; 1]>::try_from(children).map(|[only]| only).unwrap()
}

#[test]
#[ignore = "takes a minute"]
fn full_the_packages_work_for_a_stranger() {
    if !unshare().arg("true").finish().status.success() {
        return not_tested("the packages, since this host allows no mount namespace");
    }
    LazyLock::force(&KERNEL);
    let folder = open_folder();
    let folder = folder.path();
    let mut script = Command::new(checkout("scripts/package"));
    script.args(["--fast", "-o"]).arg(folder.join("my dist")).env("FCLAB", FCLAB);
    let results = script.finish().expect(0);
    let mut results = results.lines();

    let tools = folder.join("my tools");
    Command::new("tar")
        .arg("-C")
        .arg(&tools)
        .args(["-xf", results.next().unwrap()])
        .finish()
        .expect(0);
    let prefix = only_child(&tools);
    the_tarball_needs_nothing(folder, &prefix);
    a_module_builds(folder, &prefix);
    the_papers_are_there(&prefix);
    let refusal = as_stranger(folder, &prefix, true, "! fclab kernel build --stock 2>&1");
    assert_contains(&refusal, "there is no source of Linux 6.12; ");
    assert_contains(&refusal, "run `fclab kernel download`");

    let Some(deb) = results.next() else {
        assert!(Command::new("dpkg-deb").output().is_err());
        return not_tested("the .deb, since this host has no dpkg-deb");
    };
    let root = folder.join("root");
    Command::new("dpkg-deb").arg("--extract").arg(deb).arg(&root).finish().expect(0);
    let fields = Command::new("dpkg-deb").args(["--field", deb]).finish().expect(0);
    assert_contains(&fields, "Depends: libc6 (>= 2.");
    let usr = root.join("usr");
    assert_contains(&as_stranger(folder, &usr, false, "fclab demo --json"), r#""ok": true"#);
    a_module_builds(folder, &usr);

    fs::write(only_child(&usr.join("lib/fclab/images")).join("bzImage"), "cut").unwrap();
    let refusal = as_stranger(folder, &usr, false, "fclab demo 2>&1 || echo status $?");
    assert_contains(&refusal, "is incomplete or unreadable; install fclab again\nstatus 125");
}

fn the_tarball_needs_nothing(folder: &Path, prefix: &Path) {
    let script = r#"
        [ "$(id -u)" = 54321 ] && [ -z "${HOME+set}" ] && [ ! -e /dev/kvm ] || exit 1
        ! echo 'int x;' | cc -c -x c -o /dev/null - 2>/dev/null || exit 1
        fclab demo --json
        fclab selftest boot_switch --engine qemu
        fclab trace --steps --count 1 -- "$(dirname "$(command -v fclab)")/../lib/fclab/examples/fallback" 2>&1
        fclab kernel build"#;
    let output = as_stranger(folder, prefix, false, script);
    assert_contains(&output, r#""ok": true"#);
    assert_contains(&output, "ok 1 selftests: fastcall: boot_switch");
    assert_contains(&output, "examples.fc.c:");
    assert!(Path::new(output.lines().last().unwrap()).starts_with(prefix), "{output}");
}

/// Each call has its own message, so that it cannot find the last one's module in the cache.
fn a_module_builds(folder: &Path, prefix: &Path) {
    let script = r#"
        doc=$(dirname "$(command -v fclab)")/../share/doc/fclab
        mkdir -p "$$" && cp "$doc"/guest-kernel/providers/examples* "$$" && cd "$$"
        echo "MODULE_VERSION(\"built-$$\");" >>examples.c
        printf '%s\n' 'obj-m += fastcall_examples.o' 'fastcall_examples-y := examples.o examples.blob.o' \
            'include $(srctree)/scripts/Makefile.fastcall' >Kbuild
        cc -D_GNU_SOURCE -I"$doc/../../../include/fclab" "$doc/guest-user/examples/fallback.c" -o client
        fclab run --engine qemu --module . -- sh -c "./client && grep -x built-$$ /sys/module/fastcall_examples/version""#;
    assert_contains(&as_stranger(folder, prefix, true, script), "built-");
}

fn the_papers_are_there(prefix: &Path) {
    let read = |name: &str| fs::read_to_string(prefix.join("share").join(name)).unwrap();
    assert_contains(&read("doc/fclab/SOURCE"), "The guest is Linux 6.12.");
    assert_contains(&read("doc/fclab/LICENSE-GPL"), "GNU GENERAL PUBLIC LICENSE");
    let licences = read("doc/fclab/LICENSE-THIRD-PARTY");
    assert_contains(&licences, "======== kvm-ioctls ");
    assert_contains(&licences, "Permission is hereby granted");
    assert_contains(&read("bash-completion/completions/fclab"), "--on-crash");
    let page = Command::new("zcat").arg(prefix.join("share/man/man1/fclab-run.1.gz")).finish();
    assert_contains(&page.expect(0), "  fclab run \\-\\- uname \\-r\n");
}

/// Installs with the manual's arguments, and runs the demo from the installed binary.
fn cargo_install(arguments: &[&str], target: &Path) {
    LazyLock::force(&KERNEL);
    let root = tempfile::tempdir().unwrap();
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["install", "--locked"]).args(arguments).arg("--root").arg(root.path());
    cargo.env("CARGO_TARGET_DIR", target).current_dir(checkout("")).finish().expect(0);
    let mut demo = Command::new(only_child(&root.path().join("bin")));
    assert_eq!(demo.args(["demo", "--json"]).current_dir(&root).finish().json(0)["ok"], true);
}

#[test]
#[ignore = "builds fclab anew"]
fn full_cargo_installs_from_a_path() {
    let target = Path::new(env!("CARGO_TARGET_TMPDIR")).join("install");
    cargo_install(&["--path", "hypervisor/cli"], &target);
}

#[test]
#[ignore = "builds fclab anew"]
fn full_cargo_installs_the_last_commit_from_a_git_url() {
    let path = checkout("").canonicalize().unwrap();
    // Cargo takes its Git checkouts for unchanging, and would reuse whatever an old folder holds.
    let target = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    cargo_install(&["--git", &format!("file://{}", path.display()), "fclab"], target.path());
}
