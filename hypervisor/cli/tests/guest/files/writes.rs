// SPDX-License-Identifier: MIT OR Apache-2.0

//! Writes and locks reach the host, or the user is told.

use std::fs::{self, File};
use std::process::{Command, Stdio};

use tempfile::tempdir;

use super::on_host;
use crate::support::*;

#[test]
fn two_guests_and_the_host_share_a_log_a_lock_and_a_database() {
    let folder = tempdir().unwrap();
    on_host(&folder, "echo 0 >count; sqlite3 db 'create table t(x)'");
    let work = r#"until [ -e go ]; do sleep .1; done
        for job in a b; do for n in $(seq 100); do echo "$1 $job $n"; done >>log & done
        for n in $(seq 10); do
            flock lock sh -c 'read n <count; sleep .05; echo $((n + 1)) >count'
            sqlite3 -cmd '.timeout 200000' db 'insert into t select count(*) from t'
        done; wait"#;
    let script = format!("set -e; echo ready; {work}");
    let guests = [vmm_engine(), "qemu".into()].map(|engine| {
        run(&engine, "--rwdir .").sh(&script).arg(&engine).current_dir(&folder).start()
    });
    on_host(&folder, &format!("touch go; set -- host; {work}"));
    guests.into_iter().for_each(|guest| _ = guest.finish().expect(0));
    let totals = "sort -u log | grep -cE '^[a-z-]+ [ab] [0-9]+$'; wc -l <log; cat count
        sqlite3 db 'select count(distinct x) from t; pragma integrity_check'";
    assert_eq!(on_host(&folder, totals), "600\n600\n30\n30\nok\n");
}

#[test]
fn a_wait_for_the_hosts_lock_ends_with_a_signal_or_the_lock() {
    let folder = tempdir().unwrap();
    let lock = File::create(folder.path().join("lock")).unwrap();
    lock.lock().unwrap();
    let script = "flock -n lock true && exit 9; timeout 1 flock lock true; [ $? = 124 ] || exit
        echo ready; exec 3<lock; flock 3; echo locked; read _";
    let mut guest =
        run("qemu", "--rwdir .").sh(script).current_dir(&folder).stdin(Stdio::piped()).start();
    lock.unlock().unwrap();
    assert_eq!(guest.line(), "locked");
    assert!(lock.try_lock().is_err());
    guest.finish().expect(1);
    lock.try_lock().unwrap();
}

#[test]
fn a_write_that_the_host_refuses_is_an_error() {
    let folder = tempdir().unwrap();
    File::create(folder.path().join("large")).unwrap().set_len(1 << 30).unwrap();
    let limited = |script: &str| {
        let mut shell = Command::new("bash");
        shell.args([
            "-c",
            "ulimit -f 600000; exec \"$0\" run --engine qemu --rwdir . \"$@\"",
            FCLAB,
        ]);
        shell.sh(script).current_dir(&folder).stdin(Stdio::null()).finish()
    };
    std::sync::LazyLock::force(&KERNEL);
    let output = limited("echo more >>large");
    assert!(!output.status.success() && output.status.code().is_some(), "{output:?}");

    let output = limited(
        "python3 -Sc \"import mmap; f = open('large', 'r+b'); mmap.mmap(f.fileno(), 0)[-1] = 1\"",
    );
    output.expect(125);
    assert_contains(&output.stderr(), "/large is lost: File too large");
}

#[test]
fn discarded_results_get_one_notice() {
    let folder = tempdir().unwrap();
    fs::create_dir(folder.path().join("kept")).unwrap();
    let stderr = |script| {
        let output = run("qemu", "--rwdir kept").sh(script).current_dir(&folder).finish();
        output.expect(0);
        output.stderr()
    };
    assert_eq!(stderr("echo >kept/a; echo >temporary; rm temporary; echo >/var/tmp/elsewhere"), "");
    let notice = stderr("mkdir dir; echo >dir/b; echo >a");
    assert_contains(&notice, "/a and 1 more, which the host does not get; `--rwdir .`");
    assert_eq!(notice.lines().count(), 1);
}
