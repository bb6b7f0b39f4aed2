// SPDX-License-Identifier: MIT OR Apache-2.0

//! The guest sees what the host changes.

use std::io::Write;
use std::process::Stdio;

use super::on_host;
use crate::detached::Detached;
use crate::support::*;

on_both_engines! {
    a_new_command_sees_every_change,
    a_running_command_sees_changes_and_keeps_its_program,
}

fn a_new_command_sees_every_change(engine: &str) {
    let vm = Detached::new();
    let on_both_sides =
        |script| on_host(vm.path(""), &format!("for d in ro rw; do (cd $d; {script}); done"));
    on_host(vm.path(""), "mkdir ro rw");
    on_both_sides(
        "for f in same-size longer replaced gone to-dir mode guests; do echo old >$f; done
        mkdir dir to-link; echo old >dir/a; echo old >to-link/a; ln -s same-size link; ln longer twin",
    );
    vm.run(engine, "--rwdir rw").finish().expect(0);
    let exec = |script: &str| vm.fclab("exec vm").sh(script).finish().expect(0);
    let look = "for d in ro rw; do (cd $d; cat later link to-link/a 2>&1 || :
        find . -mindepth 1 ! -type d -printf '%p %M %n %s %l\\n' | sort; grep -r . | sort); done";
    exec("echo guest >ro/guests; mkdir ro/both; echo guest >ro/both/own; rm ro/both/own");
    exec(look);
    for change in [
        "echo new >same-size; echo more >>longer; echo new >x; mv x replaced; rm gone; echo new >later
        rm to-dir; mkdir to-dir both; echo new >to-dir/a; echo new >both/a; chmod 600 mode
        rm -r dir to-link; mkdir dir; echo new >dir/b; ln -s to-dir to-link; ln -sf longer link
        echo hosts >guests",
        "mv dir moved; mkdir dir; echo again >dir/b; echo again >gone; rm later twin",
    ] {
        on_both_sides(change);
        assert_eq!(exec(look), on_host(vm.path(""), look));
    }

    // Neither folder takes a write in silence while it is missing, and the writable one comes back.
    exec("echo kept >ro/dir/own");
    on_host(vm.path(""), "rm -r ro rw");
    exec("! echo lost >rw/file");
    on_host(vm.path(""), "mkdir rw");
    assert_eq!(exec("ls rw; echo arrived >rw/file; cat ro/dir/*"), "kept\n");
    assert_eq!(on_host(vm.path(""), "cat rw/file"), "arrived\n");
}

#[test]
fn the_hosts_build_shows_through_the_guests_own() {
    let vm = Detached::new();
    let each = "for d in remade removed moved; do mkdir -p $d/deep; echo old | tee $d/left >$d/deep/app; done";
    on_host(vm.path(""), each);
    vm.run("qemu", "").finish().expect(0);
    let exec = |script| vm.fclab("exec vm").sh(script).finish().expect(0);
    exec(
        "set -e; rm -r remade removed; mv moved aside; mkdir -p remade made/deep
        echo guests | tee remade/own made/own made/deep/app aside/deep/app",
    );
    on_host(
        vm.path(""),
        "mkdir -p made/deep; for d in made remade removed moved; do echo hosts >$d/deep/app; done",
    );
    let found = exec("grep -r . aside made remade removed | sort");
    let expected = "aside/deep/app:guests aside/left:old made/deep/app:hosts made/own:guests \
        remade/deep/app:hosts remade/own:guests removed/deep/app:hosts";
    assert_eq!(found.trim_end().replace('\n', " "), expected);
}

fn a_running_command_sees_changes_and_keeps_its_program(engine: &str) {
    let folder = tempfile::tempdir().unwrap();
    let fill = "mkdir ro rw; for d in ro rw; do
        cp /bin/bash $d/renamed; cp /bin/bash $d/rewritten; echo old >$d/open; echo old >$d/log; done";
    on_host(&folder, fill);
    // The four shells load most of their code only after the host has changed their files.
    let script = r#"wait='echo >>/dev/shm/up; until [ -e rw/go ]; do sleep .1; done; printf "%x\n" $((2**8-1))'
        for shell in r?/re*; do $shell -c "$wait" & done
        until [ "$(wc -l </dev/shm/up)" = 4 ]; do sleep .1; done 2>&-
        exec 3<ro/open 4<rw/open 5<ro/log 6<rw/log; read _ <&5; read _ <&6; test ! -e ro/later
        echo ready; wait
        for program in r?/re*; do $program new; done; for n in 3 4 5 6; do cat <&$n; done
        echo waiting; read name; cat $name"#;
    let mut command = run(engine, "--rwdir rw");
    let mut guest = command.sh(script).current_dir(&folder).stdin(Stdio::piped()).start();
    let change = "for d in ro rw; do cp /bin/echo x; mv x $d/renamed; cp /bin/echo $d/rewritten
        echo new >x; mv x $d/open; echo more >>$d/log; done; touch rw/go";
    on_host(&folder, change);
    let lines: Vec<_> = (0..13).map(|_| guest.line()).collect();
    assert_eq!(lines.join(" "), "ff ff ff ff new new new new old old more more waiting");
    on_host(&folder, "echo found >ro/later");
    writeln!(guest.child.stdin.take().unwrap(), "ro/later").unwrap();
    assert_eq!(guest.line(), "found");
    guest.finish().expect(0);
}
