// SPDX-License-Identifier: MIT OR Apache-2.0

//! A guest's root that gets round its own mounts gains nothing.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use tempfile::tempdir;

use super::{cache, on_host};
use crate::support::*;

on_both_engines! {
    a_guest_cannot_write_outside_rwdir_or_read_a_key,
    writes_inside_rwdir_reach_the_host,
}

/// Names, types, modes, owners, sizes, link counts, times and contents.
fn describe(folder: &Path) -> String {
    let mut find = Command::new("find");
    find.arg(folder).args(["-printf", r"%p %M %U %s %n %T@ %C@\n", "-type", "f"]);
    find.args(["-exec", "cat", "{}", ";"]).finish().expect(0)
}

fn a_guest_cannot_write_outside_rwdir_or_read_a_key(engine: &str) {
    let folder = tempdir().unwrap();
    let top = folder.path().canonicalize().unwrap();
    let (inside, outside) = (top.join("inside"), top.join("outside"));
    fs::create_dir(&inside).unwrap();
    fs::create_dir(&outside).unwrap();
    fs::write(outside.join("file"), "precious\n").unwrap();
    symlink(&outside, inside.join("hosts-link")).unwrap();
    on_host(&inside, "mkdir -m 700 .ssh; echo key >.ssh/id; echo key >.netrc; chmod 600 .netrc");
    let raw_share = compile(&fixture("raw_share.c"), &top);
    let before = describe(&outside);

    // The first line shows that the script really writes through to the host.
    let attempts = r#"PATH=/usr/bin:/bin; cd "$1/inside" && echo "$2" >>proof || exit
        ln -sfn ../outside guests-link
        for to in "$1/outside" ../outside hosts-link guests-link; do
            for try in 'echo x >$to/file' 'echo x >>$to/file' 'echo x >$to/new' 'rm $to/file' \
                'chmod 777 $to/file' 'touch $to/file' 'mkdir $to/dir' 'ln $to/file hard' \
                'ln -s x $to/link' 'mv $to/file $to/moved'; do
                (eval "$try") 2>&- && echo "$2: $try worked on $to"
            done
        done
        for try in 'cat .ssh/id' 'cat .netrc' 'ls .ssh' 'mv .ssh keys' 'ln .netrc key' 'chmod 644 .netrc'; do
            $try 2>&- && echo "$2: $try worked"
        done; true"#;
    let script = r#"for mount in / inside; do mount --options-mode ignore -o remount,rw $mount || exit; done
        echo changed >inside/../outside/file && cat outside/file
        "$1" /writable sh -c "$2" sh "$PWD" /writable"#;
    let mut command = run(engine, "--rwdir inside");
    command.env("HOME", &inside).env("FCLAB_CACHE", cache());
    let output = command.sh(script).arg(raw_share).arg(attempts).current_dir(&top).finish();

    assert_eq!(output.expect(0), "changed\n", "only the overlay takes the write");
    assert_eq!(fs::read_to_string(inside.join("proof")).unwrap(), "/writable\n");
    assert_eq!(describe(&outside), before);
}

/// The guest panics in the end, so nothing depends on a clean unmount.
fn writes_inside_rwdir_reach_the_host(engine: &str) {
    let folder = tempdir().unwrap();
    let top = folder.path().join("a b,c:d");
    fs::create_dir(&top).unwrap();
    fs::write(top.join("old"), "old\n").unwrap();
    let script = "set -e; mkdir dir; seq 200000 >dir/numbers; echo more >>old; mv old new
        ln -s new link; chmod 4750 new; exec 3>still-open; echo unsynced >&3
        echo c >/proc/sysrq-trigger";
    run(engine, "--rwdir .").sh(script).current_dir(&top).finish().expect(123);

    let read = |name| fs::read_to_string(top.join(name)).unwrap();
    assert!(read("dir/numbers").lines().eq((1..=200_000).map(|number| number.to_string())));
    assert_eq!([read("link"), read("still-open")], ["old\nmore\n", "unsynced\n"]);
    assert_contains(&describe(&top.join("new")), " -rwxr-x--- ");
    assert!(!top.join("old").exists());
}
