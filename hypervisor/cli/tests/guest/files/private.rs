// SPDX-License-Identifier: MIT OR Apache-2.0

//! Private files, owners, and what a system needs in their place.

use std::fs;
use std::os::unix::process::CommandExt as _;
use std::process::{Command, Stdio};

use rustix::process::geteuid;
use tempfile::tempdir;

use super::{cache, on_host};
use crate::support::*;

#[test]
fn private_files_are_closed_until_they_are_named() {
    let home = tempdir().unwrap();
    on_host(
        &home,
        "mkdir -p .ssh .aws .local/bin project; ln -s ../.ssh/id project/link
        for f in .ssh/id .netrc .aws/credentials; do echo key >$f; chmod 600 $f; done
        cp /bin/echo .local/bin/tool; chmod 700 . .ssh .local",
    );
    let attempt = |options: &str| {
        let script = "for f in link ../.netrc ../.aws/credentials; do cat $f 2>&-; done; ../.local/bin/tool ran";
        let mut command = run("qemu", options);
        command.env("HOME", home.path()).env("FCLAB_CACHE", cache());
        let output = command.sh(script).current_dir(home.path().join("project")).finish();
        (output.expect(0), output.stderr())
    };
    for options in ["", "--user nobody --rwdir .."] {
        let (stdout, stderr) = attempt(options);
        assert_eq!((&*stdout, stderr.lines().count()), ("ran\n", 1), "{stderr}");
        assert_contains(
            &stderr,
            "/.ssh/id and 2 more: private files are closed to it; --rodir PATH",
        );
    }
    let opened = attempt("--rodir ../.ssh --rodir ../.netrc --rodir ../.aws");
    assert_eq!(opened, ("key\nkey\nkey\nran\n".into(), String::new()));
    let missing = run("qemu", "--rodir /no/such/path -- true").finish();
    missing.expect(125);
    assert_contains(&missing.stderr(), "cannot share /no/such/path");
}

#[test]
fn nobody_owns_the_project_and_not_the_system() {
    let folder = tempdir().unwrap();
    let script = "stat -c %U . /etc/passwd /usr/bin /bin/sh /; echo >/tmp/allowed
        for f in /etc/passwd /usr/bin/new; do if (echo >>$f) 2>&-; then echo wrote $f; fi; done";
    let output = run("qemu", "--user nobody").sh(script).current_dir(&folder).finish();
    assert_eq!(output.expect(0), "nobody\nroot\nroot\nroot\nroot\n");
}

/// As an ordinary user of the host, who cannot read /etc/shadow.
#[test]
fn su_works_and_gives_files_to_its_user() {
    let folder = tempdir().unwrap();
    let image = KERNEL.parent().unwrap().display();
    on_host(
        &folder,
        &format!("mkdir -p out run cache/images; cp -r '{image}' cache/images; cp '{FCLAB}' ."),
    );
    let mut command = Command::new(folder.path().join("fclab"));
    if geteuid().is_root() {
        on_host(&folder, "chown -R 54321:54321 .; chown -R 0:0 cache; chmod -R a+rX cache");
        command.uid(54321).gid(54321);
    }
    for (name, value) in [("FCLAB_CACHE", "cache"), ("HOME", ""), ("FCLAB_RUNTIME_DIR", "run")] {
        command.env(name, folder.path().join(value));
    }
    let script = "set -e; chmod 755 .; chmod 1777 out; cd out; hostname -f; grep ^root: /etc/shadow
        su -s /bin/sh daemon -c 'set -e; mkdir dir; echo 1 >dir/file; echo 2 >>dir/file; chmod 600 dir/file'
        stat -c %U dir/file; chown bin dir/file; stat -c %U dir/file";
    command.args(["run", "--engine", "qemu", "--name", "guest", "--rwdir", "out"]).sh(script);
    let output = command.current_dir(&folder).stdin(Stdio::null()).finish();
    assert_eq!(output.expect(0), "guest\nroot:*:::::::\ndaemon\nbin\n");
    assert_eq!(fs::read_to_string(folder.path().join("out/dir/file")).unwrap(), "1\n2\n");
    assert_eq!(on_host(&folder, "stat -c %u out out/dir/file | uniq | wc -l"), "1\n");
}
