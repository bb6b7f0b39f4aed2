// SPDX-License-Identifier: MIT OR Apache-2.0

//! Records in persistent memory, with the backing file as the judge.

use std::fs;

use serde_json::Value;

use super::{boot, folder_with};
use crate::support::*;

const PAGE: usize = 4096;
const CELL: usize = 128;

on_both_engines! { owners_share_a_page_and_nothing_else }

/// A record's count of updates and its text, by the documented format.
fn record(memory: &[u8], number: usize) -> (u64, String) {
    let cell = &memory[(1 + number) * CELL..][..CELL];
    let updates = u64::from_le_bytes(cell[..8].try_into().unwrap());
    let copy = &cell[if updates % 2 == 1 { 72 } else { 8 }..][..56];
    (updates, String::from_utf8_lossy(copy).trim_end_matches('\0').into())
}

fn owners_share_a_page_and_nothing_else(engine: &str) {
    let folder = folder_with(&["record"]);
    let options = "--pmem pmem,size=4K --user 65534 --grant pmem,name=mine,records=3-4 \
        --grant pmem,name=theirs,records=5,uid=1 --grant pmem,name=ro,records=2,ro";
    let script = "exec 2>&1; ./record mine 0 one; ./record mine 1 two; ./record mine 1 three
        for number in 2 4294967296 -1; do ./record mine $number no; done
        ./record theirs 0 no; ./record ro 0 no; ./record ro 0";
    let range = "of the grant mine: Numerical result out of range";
    assert_eq!(
        boot(&folder, "run", engine, options).sh(script).finish().expect(0),
        format!(
            "update 1: one\nupdate 1: two\nupdate 2: three\n\
             record 2 {range}\nrecord 4294967296 {range}\nrecord 18446744073709551615 {range}\n\
             record 0 of the grant theirs: Permission denied\n\
             record 0 of the grant ro: Read-only file system\nupdate 0: \n"
        )
    );
    let memory = fs::read(folder.path("pmem")).unwrap();
    assert_eq!(&memory[..16], b"fcrecord\x01\0\0\0\0\0\0\0");
    assert_eq!([record(&memory, 3), record(&memory, 4)], [(1, "one".into()), (2, "three".into())]);
    assert!(memory[16..4 * CELL].iter().chain(&memory[6 * CELL..]).all(|&byte| byte == 0));

    let options = "--pmem pmem --grant pmem -- ./record pmem 4";
    let mut next_boot = boot(&folder, "run", &vmm_engine(), options);
    assert_eq!(next_boot.finish().expect(0), "update 2: three\n");
}

/// Commit 05ab9d7 wrote "first" to record 0 of the fixture, and "one" and then "two" to record 4.
#[test]
fn records_of_the_first_release_open_whole() {
    let folder = folder_with(&["record"]);
    fs::copy(fixture("first-release.pmem"), folder.path("pmem")).unwrap();
    let script = "./record pmem 0; ./record pmem 4; ./record pmem 4 three";
    let output = boot(&folder, "run", "qemu", "--pmem pmem --grant pmem").sh(script).finish();
    assert_eq!(output.expect(0), "update 1: first\nupdate 2: two\nupdate 3: three\n");
}

#[test]
fn a_file_with_data_anywhere_is_not_taken_for_blank() {
    let folder = folder_with(&["record"]);
    let mut data = vec![0; 4 << 20];
    data[(4 << 20) - 1] = 1;
    fs::write(folder.path("pmem"), &data).unwrap();
    let options = "--pmem pmem --grant pmem -- ./record pmem 0 text";
    assert_contains(&boot(&folder, "run", "qemu", options).finish().stderr(), "use a blank file");
    assert!(fs::read(folder.path("pmem")).unwrap() == data);
}

fn mnemonic(instruction: &str) -> &str {
    match instruction.split_whitespace().next().unwrap() {
        "clwb" | "clflush" => "flush",
        other => other,
    }
}

/// gdb steps through two updates, one for each copy, and keeps the file as it is after each step.
#[test]
fn at_every_instruction_the_file_has_the_old_record_or_the_new() {
    let folder = folder_with(&["record"]);
    let texts = ["a", "b", "c"].map(|letter| letter.repeat(56));
    let setup =
        format!("for n in 0 1 2; do ./record pmem $n {}; done; >/tmp/ready; sleep 900", texts[0]);
    let mut run = folder.run(&vmm_engine(), "--pmem pmem,size=4K --grant pmem");
    run.sh(&setup).finish().expect(0);
    folder.fclab("exec vm").sh("until [ -e /tmp/ready ]; do sleep 0.1; done").finish().expect(0);
    let before = fs::read(folder.path("pmem")).unwrap();

    let update = "continue\nwhile *(unsigned char *)$pc != 0xc3\nx/i $pc\nstepi\n\
        shell cat pmem >>states\nend\n";
    fs::write(folder.path("script"), format!("break access_record\n{update}{update}detach\n"))
        .unwrap();
    let log = fs::File::create(folder.path("log")).unwrap();
    let mut gdb = folder.fclab("gdb vm -- -nx -batch -x script");
    let mut gdb = gdb.stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap();
    let log = || fs::read_to_string(folder.path("log")).unwrap();
    eventually("gdb's breakpoint", || log().contains("Breakpoint 1"));
    eventually("the guest", || folder.listing()["state"] == "running");
    let updates = format!("./record pmem 1 {}; ./record pmem 1 {}", texts[1], texts[2]);
    folder.fclab("exec vm").sh(&updates).finish().expect(0);
    assert!(gdb.wait().unwrap().success(), "{}", log());

    let (log, states) = (log(), fs::read(folder.path("states")).unwrap());
    let steps = log.lines().filter_map(|line| line.split_once("=> ")?.1.split_once('\t'));
    let steps: Vec<_> = steps.map(|(_, instruction)| mnemonic(instruction)).collect();
    assert_eq!(steps.len() * PAGE, states.len(), "{log}");
    let (mut previous, mut story) = (&before[..], Vec::new());
    for (step, state) in steps.iter().zip(states.chunks(PAGE)) {
        let (updates, text) = record(state, 1);
        assert_eq!(text, texts[usize::try_from(updates).unwrap() - 1]);
        assert_eq!(
            (&state[..2 * CELL], &state[3 * CELL..]),
            (&before[..2 * CELL], &before[3 * CELL..])
        );
        story.extend(match *step {
            _ if updates != record(previous, 1).0 => Some("commit"),
            _ if state != previous => Some("store"),
            "flush" | "sfence" => Some(*step),
            _ => None,
        });
        previous = state;
    }
    let once = [&["store"; 7][..], &["flush", "sfence", "commit", "flush", "sfence"]].concat();
    assert_eq!(story, once.repeat(2));
    eprintln!("{} steps", steps.len());
}

#[test]
fn the_step_trace_has_a_flush_and_a_fence_before_the_commit() {
    let folder = folder_with(&["record"]);
    let options =
        "--steps --json -o trace --pmem pmem,size=4K --grant pmem -- ./record pmem 0 text";
    boot(&folder, "trace", &vmm_engine(), options).finish().expect(0);
    let call: Value = read_json(&folder.path("trace"));
    assert_eq!((&call["provider"], &call["name"]), (&"pmem".into(), &"access_record".into()));

    let source = fs::read_to_string(checkout("guest-kernel/providers/pmem.h")).unwrap();
    let commit =
        1 + source.lines().position(|line| line.contains("WRITE_ONCE(cell->updates")).unwrap();
    let mut story: Vec<_> = (call["steps"].as_array().unwrap().iter())
        .filter_map(|step| match mnemonic(step["instruction"].as_str().unwrap()) {
            _ if step["line"] == commit && step["file"].as_str()?.ends_with("pmem.h") => {
                Some("commit")
            }
            name @ ("flush" | "sfence") => Some(name),
            _ => None,
        })
        .collect();
    story.dedup();
    assert_eq!(story, ["flush", "sfence", "commit", "flush", "sfence"]);
}
