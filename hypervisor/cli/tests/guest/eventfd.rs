// SPDX-License-Identifier: MIT OR Apache-2.0

//! The event between processes, alone and in libevent and Open MPI.

use std::fs;

use crate::detached::Detached;
use crate::grants::{NOBODY, boot, folder_with, make};
use crate::support::*;

on_both_engines! {
    it_behaves_as_an_eventfd_and_loses_no_wake_up,
    #[ignore = "takes minutes"]
    full_no_wake_up_is_lost_between_parallel_cpus,
}

fn check_counter(engine: &str, options: &str, rounds: u32) {
    let options = format!("{options} --user {NOBODY} -- ./counter {rounds}");
    boot(&folder_with(&["counter"]), "run", engine, &options).finish().expect(0);
}

fn it_behaves_as_an_eventfd_and_loses_no_wake_up(engine: &str) {
    check_counter(engine, "", 300);
}

fn full_no_wake_up_is_lost_between_parallel_cpus(engine: &str) {
    check_counter(engine, "--outer-cpus 2", 30_000);
}

/// The second module's wait reads the count and then clears it, which loses a signal between the two.
#[test]
fn race_finds_a_lost_signal_only_where_there_is_one() {
    let folder = folder_with(&["counter"]);
    let race = |options| {
        boot(&folder, "race", &vmm_engine(), &format!("--json {options} -- ./counter 0")).finish()
    };
    let report = race("").json(0);
    assert!(
        report["complete"] == true && report["interleaved_pairs"].as_u64() >= Some(3),
        "{report:#}"
    );

    fs::create_dir(folder.path("lossy")).unwrap();
    for name in [
        "eventfd.c",
        "eventfd.h",
        "eventfd.fc.c",
        "monitor.h",
        "monitor_probe.h",
        "eventfd.mk",
        "Kbuild",
    ] {
        let text = fs::read_to_string(checkout("guest-kernel/providers").join(name)).unwrap();
        let text = text.replace("\"xchgq %0, %1\"", "\"movq %1, %0; movq $0, %1\"");
        fs::write(folder.path("lossy").join(name), text).unwrap();
    }
    assert_eq!(race("--module lossy").json(1)["findings"][0]["kind"], "race");
}

fn with_programs() -> Detached {
    let folder = folder_with(&[]);
    make("wake-ups", &folder);
    folder
}

#[test]
fn libevent_wakes_by_fastcall_by_eventfd_and_by_polling() {
    let script = "for way in fastcall eventfd polling; do bin/libevent_ping_pong $way 200 1000 || exit; done";
    let output = boot(&with_programs(), "run", "qemu", "").sh(script).finish().expect(0);
    assert_eq!(output.matches(": 200 rounds, ").count(), 3, "{output}");
    eprint!("emulated:\n{output}");
}

/// Under `--icount` a nanosecond is an instruction, so the CPU time is a count.
#[test]
fn a_rank_in_mpi_recv_does_not_spin() {
    let script = r#"export HOME=/tmp; set -e
        run() { mpirun --oversubscribe -n 2 --mca pml ob1 --mca btl self,vader "$@"; }
        library="-x LD_PRELOAD=$PWD/bin/libfastcall-mpi.so"
        run bin/mpi_ping_pong 20 2000
        run $library bin/mpi_ping_pong 20 2000
        run $library -x FASTCALL_MPI_EVENTFD=1 bin/mpi_ping_pong 20 2000
        run $library bin/mpi_ping_pong 5 0 1000000"#;
    let options = format!("--icount --user {NOBODY}");
    let output = boot(&with_programs(), "run", "qemu", &options).sh(script).finish();
    assert!(!output.stderr().contains("ranks will spin"), "{output:?}");
    let output = output.expect(0);
    let cpu = |line: &str| line.rsplit(' ').nth(3).unwrap().parse::<f64>().unwrap();
    let [spinning, by_fastcall, by_eventfd, _] = output.lines().map(cpu).collect::<Vec<_>>()[..]
    else {
        panic!("{output}");
    };
    assert!(by_fastcall.max(by_eventfd) < spinning / 10.0, "{output}");
    eprint!("in thousands of instructions:\n{output}");
}
