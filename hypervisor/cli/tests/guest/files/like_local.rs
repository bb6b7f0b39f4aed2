// SPDX-License-Identifier: MIT OR Apache-2.0

//! Both kinds of folder behave as one on a local disk.

use std::ops::Range;
use std::process::Command;

use tempfile::tempdir;

use super::on_host;
use crate::kernels::debian;
use crate::support::*;

on_both_engines! {
    random_operations_agree_with_a_local_folder,
    #[ignore = "many seeds"]
    full_random_operations_agree_with_a_local_folder,
}

fn random_operations_agree_with_a_local_folder(engine: &str) {
    agree(run(engine, "--rwdir rw"), if engine == "qemu" { 0..8 } else { 8..10 });
}

fn full_random_operations_agree_with_a_local_folder(engine: &str) {
    agree(
        run(engine, "--rwdir rw --timeout 1h"),
        if engine == "qemu" { 100..300 } else { 300..330 },
    );
}

/// Its FUSE passes nothing through, and cannot map a file that it does not cache.
#[test]
fn they_agree_on_debians_kernel_too() {
    let Some((root, release)) = debian() else { return };
    let mut command = run("qemu", "--rwdir rw --cpus 1 -k");
    command.arg(root.join(format!("boot/vmlinuz-{release}")));
    agree(command, 10..14);
}

fn agree(mut guest: Command, seeds: Range<u32>) {
    let folder = tempdir().unwrap();
    compile(&fixture("file_operations.c"), folder.path());
    let each = |script: &str| {
        format!("for seed in $(seq {} {}); do {script}; done", seeds.start, seeds.end - 1)
    };
    let fill = "for kind in local overlay rw; do mkdir -p $kind/$seed; (cd $kind/$seed
        mkdir a a/a b; seq 60000 >c; seq 9 >d; seq 40000 >a/b; ln a/b b/c; : >a/a/a; ln -s ../c a/c); done";
    on_host(&folder, &each(fill));
    let operate =
        |kind, count| each(&format!("(cd {kind}/$seed; ../../file_operations $seed {count})"));
    let expected = on_host(&folder, &operate("local", 500));

    let script = ["overlay", "rw"].map(|kind| operate(kind, 500)).join("\n");
    let found = guest.sh(&script).current_dir(&folder).finish().expect(0);
    let mut context = Vec::new();
    for (expected, found) in expected.lines().cycle().zip(found.lines()) {
        assert_eq!(found, expected, "after {:#?}", &context[context.len().saturating_sub(30)..]);
        context.push(found);
    }
    assert_eq!(context.len(), 2 * expected.lines().count());
    assert_eq!(on_host(&folder, &operate("rw", 0)), on_host(&folder, &operate("local", 0)));
}

#[test]
fn ordinary_tools_work_in_both_kinds_of_folder() {
    let folder = tempdir().unwrap();
    let git = "git() { command git -c user.name=a -c user.email=a@example.invalid \"$@\"; }";
    let fill = r#"for kind in overlay rw; do mkdir -p $kind/source; (cd $kind/source
        echo 'int main(void) { return 0; }' >main.c; echo 'main: main.c' >Makefile
        git init -q; git add .; git commit -qm first; truncate -s 1G ../image); done"#;
    on_host(&folder, &format!("{git}; {fill}"));
    let work = r#"set -e; for kind in overlay rw; do (cd $kind
        git clone -q source copy; cd copy; make -s; ./main; make -q; sleep .1; touch main.c
        if make -q; then exit 1; fi
        git mv main.c other.c; git commit -qam second; git gc -q; git fsck; ln other.c twin; cd ..
        rsync -aH --sparse copy/ synced; rsync -aHni copy/ synced
        mkdir unpacked; tar cf - -C copy . | tar xf - -C unpacked; tar cf - -C copy . | tar df - -C unpacked
        sqlite3 db 'pragma journal_mode=wal; create table t(x)'
        for job in 1 2; do for n in 1 2 3 4 5; do echo 'insert into t values (1);'; done |
            sqlite3 -cmd '.timeout 200000' db & done; wait
        sqlite3 db 'select count(*) from t; pragma integrity_check'
        touch image; chmod 600 image; echo end >>image; mv image moved; tail -c 4 moved
        mv source renamed; git -C renamed status -s; rm -r renamed copy); done"#;
    let mut guest = run("qemu", "--rwdir rw");
    let output = guest.sh(&format!("{git}; {work}")).current_dir(&folder).finish();
    assert_eq!(output.expect(0), "wal\n10\nok\nend\n".repeat(2));
    assert_eq!(
        on_host(&folder, "ls overlay; git -C rw/synced log --format=%s"),
        "image\nsource\nsecond\nfirst\n"
    );
}

/// More files than the agent keeps, with the least memory.
#[test]
fn a_large_tree_does_not_use_up_the_guests_memory() {
    let folder = tempdir().unwrap();
    on_host(&folder, "for d in $(seq 60); do mkdir $d; (cd $d; seq 1000 | xargs touch); done");
    let script = "for pass in 1 2; do find . -type f -size 0 | wc -l; done";
    let output = run("qemu", "--memory 128M --cpus 1").sh(script).current_dir(&folder).finish();
    assert_eq!((output.expect(0), output.stderr()), ("60000\n60000\n".into(), String::new()));
}
