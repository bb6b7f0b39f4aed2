// SPDX-License-Identifier: MIT OR Apache-2.0

//! The programs in `programs/` check themselves.

use crate::support::{COMPILERS, Folder, INSIDE, in_guest};

fn build(folder: &Folder, name: &str, flags: &str) {
    folder.build("fclab cc", name, flags);
}

/// Has each compiler build the program with each set of flags, and runs `script` on it.
fn check_with(folder: &Folder, name: &str, all_flags: &[&str], script: &str) {
    for (compiler, flags) in
        COMPILERS.iter().flat_map(|it| all_flags.iter().map(move |to| (it, to)))
    {
        folder.build(compiler, name, flags);
        assert_eq!(folder.run(script), "ok\n", "{compiler} {flags}");
    }
}

fn check(name: &str, all_flags: &[&str]) {
    check_with(&Folder::new(), name, all_flags, &format!("./{name}"));
}

#[test]
fn arguments_and_results_are_copied() {
    check("calls", &["-O0 -g", "-O2 -static", "-O2 -flto -no-pie -s"]);
}

#[test]
fn arguments_alias_as_in_a_plain_call() {
    check("aliasing", &["-O2", "-O0 -static"]);
}

#[test]
fn errno_floating_point_streams_and_fork_work_as_in_a_plain_call() {
    let script = "seq 3000 >in; ./state <in >out && cat in | ./state";
    check_with(&Folder::new(), "state", &["-O2 -frounding-math"], script);
}

#[test]
fn large_frames_and_corruption_end_the_call() {
    let folder = Folder::new();
    let library = "int fill_frame(unsigned long n) { volatile char a[n]; return a[0] = 1; }";
    folder.write("fill.c", library).shell("gcc -fno-stack-clash-protection -c fill.c");
    check_with(&folder, "corruption", &["-O1 -fstack-protector-strong fill.o"], "./corruption");
}

#[test]
fn a_call_sees_nothing_of_earlier_calls_or_the_host() {
    check("isolation", &["-O2"]);
}

#[test]
fn each_fault_has_its_own_error() {
    check("faults", &["-O1"]);
}

#[test]
fn a_policy_keeps_state_and_is_cancelled_and_a_failure_has_source_lines() {
    check_with(&Folder::new(), "sessions", &["-O2 -g"], "echo abcd | ./sessions");
}

#[test]
fn only_granted_hypercalls_work_and_an_unasked_failure_is_loud() {
    let folder = Folder::new();
    build(&folder, "hypercalls", "-O2");
    let output = folder.run("ulimit -c 0; ./hypercalls; echo status $?");
    let expected = "1 2 3 4 5 6 a b c: Numerical argument out of domain\n\
                    7say: the virtine asked for write on descriptor 1, which was not granted";
    assert!(output.starts_with(expected) && output.ends_with("status 134\n"), "{output}");
}

#[test]
fn the_examples_work() {
    let folder = Folder::new();
    for name in ["fib", "echo"] {
        let source = format!("\"$CRATE/../virtine/c/examples/{name}.c\"");
        folder.shell(&format!("fclab cc -O2 -Wall -Wextra -Werror {source} -o {name}"));
    }
    let output = folder.run("printf '2 hello\\n900000000 x\\n0 again\\n' | ./echo; ./fib");
    assert!(output.starts_with("llo\nanswer: the virtine followed a wild pointer"), "{output}");
    assert!(output.contains("\nagain\n") && output.contains(" 30  832040 "), "{output}");
}

#[test]
fn aes_matches_openssl() {
    let (key, iv) = ("000102030405060708090a0b0c0d0e0f", "f0e0d0c0b0a090807060504030201000");
    let folder = Folder::new();
    folder
        .shell("fclab cc -O2 -Wall -Werror \"$CRATE/../virtine/c/examples/aes.c\" -lcrypto -o aes");
    for (mode, count) in [("", 30_000), ("--each-block", 100)] {
        let openssl = format!("openssl enc -aes-128-cbc -K {key} -iv {iv}");
        let expected = folder.shell(&format!("seq {count} | {openssl} | cksum"));
        assert_eq!(folder.run(&format!("seq {count} | ./aes {mode} {key} {iv} | cksum")), expected);
    }
}

#[test]
fn curl_fetches_files_from_the_server() {
    let folder = Folder::new();
    folder.write("site/large", "0123456789".repeat(20_000)).write("private", "x");
    folder.shell("fclab cc -O2 -Wall -Werror \"$CRATE/../virtine/c/examples/http.c\" -o http");
    let output = folder.run(
        "sh -c 'echo $$; exec ./http site 0' | { read -r server; read -r url; \
         get() { curl -s -m 60 --noproxy '*' --path-as-is \"$@\"; }; \
         get $url/large | cmp - site/large && echo same; \
         get -w '%{http_code} ' $url/none $url/../private; kill $server; }",
    );
    assert!(output.starts_with("same\n404 404 "), "{output}");
}

#[test]
fn a_guest_has_kvm_and_without_one_the_program_points_there() {
    let folder = Folder::new();
    folder.write("inside.c", INSIDE).shell("fclab cc inside.c -o inside");
    build(&folder, "isolation", "-O2");
    build(&folder, "faults", "-O1");
    folder.shell("rm -r cache");
    let script = "./isolation; ./faults; ./inside; \
                  unshare -m sh -c 'mount -t tmpfs none /dev && ./inside'";
    let output = in_guest(&folder.path(""), script);
    assert!(output.starts_with("ok\nok\n1\ninside: virtines need KVM"), "{output}");
    assert!(output.contains("fclab run --engine qemu"), "{output}");
}
