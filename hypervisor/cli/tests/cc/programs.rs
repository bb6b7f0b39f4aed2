// SPDX-License-Identifier: MIT OR Apache-2.0

//! The programs in `programs/` check themselves.

use crate::support::{Folder, INSIDE, in_guest};

fn build(folder: &Folder, name: &str, flags: &str) {
    let source = format!("\"$CRATE/tests/cc/programs/{name}.c\"");
    folder.shell(&format!("fclab cc -Wall -Wextra -Werror {flags} {source} -lm -o {name}"));
}

#[test]
fn arguments_and_results_are_copied() {
    let folder = Folder::new();
    for flags in ["-O0 -g", "-O2 -static", "-O2 -flto -no-pie -s"] {
        build(&folder, "calls", flags);
        assert_eq!(folder.run("./calls"), "ok\n", "{flags}");
    }
}

#[test]
fn arguments_alias_as_in_a_plain_call() {
    let folder = Folder::new();
    for flags in ["-O2", "-O0 -static"] {
        build(&folder, "aliasing", flags);
        assert_eq!(folder.run("./aliasing"), "ok\n", "{flags}");
    }
}

#[test]
fn errno_floating_point_streams_and_fork_work_as_in_a_plain_call() {
    let folder = Folder::new();
    build(&folder, "state", "-O2 -frounding-math");
    assert_eq!(folder.run("seq 3000 >in; ./state <in; cat in | ./state"), "ok\nok\n");
}

#[test]
fn large_frames_and_corruption_end_the_call() {
    let folder = Folder::new();
    let library = "int fill_frame(unsigned long n) { volatile char a[n]; return a[0] = 1; }";
    folder.write("fill.c", library).shell("gcc -fno-stack-clash-protection -c fill.c");
    build(&folder, "corruption", "-O1 -fstack-protector-strong fill.o");
    assert_eq!(folder.run("./corruption"), "ok\n");
}

#[test]
fn a_call_sees_nothing_of_earlier_calls_or_the_host() {
    let folder = Folder::new();
    build(&folder, "isolation", "-O2");
    assert_eq!(folder.run("./isolation"), "ok\n");
}

#[test]
fn each_fault_has_its_own_error() {
    let folder = Folder::new();
    build(&folder, "faults", "-O1");
    assert_eq!(folder.run("./faults"), "ok\n");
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
