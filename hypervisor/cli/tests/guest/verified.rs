// SPDX-License-Identifier: MIT OR Apache-2.0

//! Verified fastcalls, from the command line to ring 0. `hypervisor/verify` tests the checks.

#[allow(dead_code, reason = "the checks' own tests use the rest")]
#[path = "../../../verify/tests/verify/random.rs"]
mod random;

use std::fmt::Write;
use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use fclab_verify::{Terms, Verified};
use rustix::fs::{CWD, Mode, OFlags, mkfifoat};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tempfile::TempDir;

use self::random::{MEMORY_SIZE, Program, Random};
use crate::detached::Detached;
use crate::inject::injections;
use crate::support::*;

/// The upper half of an address in fastcall space, with four and with five levels of paging.
const SPACES: [&str; 2] = ["0xffff8780", "0xff0f0000"];

/// A folder with the examples, which any user of the guest can enter.
struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::set_permissions(&folder, PermissionsExt::from_mode(0o755)).unwrap();
        for file in fs::read_dir(checkout("guest-user/examples/verified")).unwrap().flatten() {
            fs::copy(file.path(), folder.path().join(file.file_name())).unwrap();
        }
        Self(folder)
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.0.path().join(name), contents).unwrap();
    }

    fn fclab(&self, arguments: &str) -> Command {
        let mut command = fclab(arguments);
        command.current_dir(&self.0);
        command
    }

    fn run(&self, engine: &str, options: &str) -> Command {
        let mut command = run(engine, options);
        command.current_dir(&self.0);
        command
    }
}

#[test]
fn verify_gives_a_bound_or_a_line_and_a_status() {
    let folder = Folder::new();
    folder.write("add.c", "\u{feff}long add(long a, long b)\r\n{\r\n\treturn a + b;\r\n}\r\n");
    folder.write("-peek.c", "long peek(long p)\n{\n\treturn *(long *)p; /* \x1b[2J */\n}\n");
    let verify = |arguments: &str| folder.fclab(&format!("verify {arguments}")).finish();
    assert_contains(
        &verify("add.c -o add.o").expect(0),
        "add.c: accepted: add takes at most 3 instructions",
    );
    assert_contains(&verify("add.o --asm").expect(0), "lea (%rsi,%rdx),%rax");
    assert_contains(&verify("add.c -o add.c").stderr(), "must end in .o");
    assert_contains(&verify("add.c --max-instructions 2").expect(1), "over the limit of 2");

    let text = verify("-- -peek.c").expect(1);
    assert_contains(&text, "-peek.c:3: rejected: it may use a number as a pointer");
    assert_contains(&text, "    3 | return *(long *)p; /* \\u{1b}[2J */");
    let rejection = &verify("--json -- -peek.c").json(1)["rejections"][0];
    assert_eq!(json!([rejection["line"], rejection["rule"]]), json!([3, "forged-pointer"]));
    let report = verify("policy.toml --json").json(0);
    let names: Vec<_> =
        report["functions"].as_array().unwrap().iter().map(|it| &it["name"]).collect();
    assert_eq!(json!(names), json!(["counter", "bucket", "bucket", "net_policy"]));
    verify("bucket.c --set capacity=0x10").expect(0);
    verify("bucket.c --set capcity=1").expect(2);
    verify("missing.c").expect(2);

    let no_clang = folder.fclab("verify add.c").env("FCLAB_CLANG", "/nowhere").finish();
    no_clang.expect(125);
    assert_contains(&no_clang.stderr(), "install Debian's package clang");
    let early = folder
        .run("qemu", "--verified=-peek.c -- true")
        .env("FCLAB_BOOT_TIMEOUT", "0.001")
        .finish();
    early.expect(125);
    assert_contains(&early.stderr(), "-peek.c:3: rejected");
}

#[test]
fn a_function_that_nobody_would_get_is_reported() {
    let folder = Folder::new();
    folder.write("one.c", "long f(void) { return 1; }");
    folder.write("two.c", "long f(void) { return 2; }");
    let both = folder.run("qemu", "--verified one.c --verified two.c -- true").finish();
    both.expect(125);
    assert_contains(
        &both.stderr(),
        "two.c: no client could get its function `f`, because one.c has",
    );

    let entry = |file, user| format!("[[function]]\nfile = '{file}'\nusers = ['{user}']\n");
    folder
        .write("p.toml", format!("version = 1\n{}{}", entry("one.c", "*"), entry("two.c", "root")));
    let policy = folder.fclab("verify p.toml").finish();
    policy.expect(0);
    assert_contains(
        &policy.stderr(),
        "no client can get function 2, because function 1 is also called `f`",
    );
}

#[test]
fn a_clang_that_blocks_is_ended_and_leaves_nothing_behind() {
    let (folder, temporary) = (Folder::new(), tempfile::tempdir().unwrap());
    let fifo = folder.0.path().join("fifo");
    mkfifoat(CWD, &fifo, Mode::RWXU).unwrap();
    folder.write("f.c", "#include \"fifo\"\nlong f(void) { return 0; }");
    let verify = |seconds| {
        let mut command = folder.fclab("verify f.c");
        command.env("FCLAB_VERIFY_TIMEOUT", seconds).env("TMPDIR", temporary.path());
        command
    };
    assert_contains(&verify("0.5").finish().expect(1), "on this file clang takes over 0.5 s");
    verify("soon").finish().expect(2);

    // A FIFO opens for writing only while somebody has it open for reading.
    let open = || rustix::fs::open(&fifo, OFlags::WRONLY | OFlags::NONBLOCK, Mode::empty());
    let (mut fclab, mut writer) = (verify("600").spawn().unwrap(), open());
    eventually("clang to read the FIFO", || {
        writer = open();
        writer.is_ok()
    });
    kill_process(Pid::from_child(&fclab), Signal::TERM).unwrap();
    fclab.wait().unwrap();
    eventually("clang to end", || open().is_err());
    assert_eq!(fs::read_dir(&temporary).unwrap().count(), 0);
}

#[test]
fn no_user_can_hold_up_the_provider_for_another() {
    let folder = Folder::new();
    compile(&fixture("verified_stall.c"), folder.0.path());
    let output = folder.run("qemu", "--verified counter.c -- ./verified_stall").finish();
    assert_contains(&output.expect(0), "a flood: served\nits own past: served\n");
}

#[test]
fn only_the_process_that_the_policy_names_gets_a_fastcall() {
    let folder = Folder::new();
    compile(&fixture("verified_access.c"), folder.0.path());
    folder.write("only.toml", "version = 1\n[[function]]\nfile = 'counter.c'\nusers = [1000]");
    let output = folder.run("qemu", "--verified only.toml -- ./verified_access").finish();
    assert_eq!(output.expect(0), "all as expected\n");
}

#[test]
fn an_unprivileged_user_gets_the_examples_with_their_own_constants() {
    let folder = Folder::new();
    compile(&checkout("guest-user/examples/verified_client.c"), folder.0.path());
    fs::copy(FCLAB, folder.0.path().join("fclab")).unwrap();
    let script = "./verified_client; ./fclab call bucket 1 --times 4; ./fclab call net_policy 64
        ./fclab call net_policy 2>&1 --socket /nowhere
        ./fclab call bucket 1 2>&1 >/dev/full; echo status $?; ./fclab provide /dev/null 2>&1";
    let output =
        folder.run("qemu", "--verified policy.toml --user nobody").sh(script).finish().expect(2);
    assert_contains(&output, "count 1\ncount 2\ncount 3\ncounts[7] is 3\n0\n0\n0\n-11\n-22\n");
    assert_contains(&output, "cannot ask /nowhere");
    assert_contains(
        &output,
        "fclab: cannot write to stdout: No space left on device (os error 28)\nstatus 125",
    );
}

#[test]
fn a_function_reads_a_real_register_and_a_second_provider_can_start() {
    let folder = Folder::new();
    let source = "#include <fastcall_function.h>\nFASTCALL_MMIO unsigned virtio[2];
        long identify(void) { return (long)virtio[1] << 32 | virtio[0]; }";
    let policy = r#"version = 1
        [[function]]
        file = "identify.o"
        users = ["root"]
        regions.virtio.address = 0xd0000000
        regions.virtio.registers = [
            { offset = 0, width = 4, access = "r" }, { offset = 4, width = 4, access = "r" }
        ]"#;
    folder.write("identify.c", source);
    folder.write("c.toml", policy.replace("identify.o", "identify.c"));
    folder.write("o.toml", policy);
    folder.write("empty.toml", "version = 1");
    folder.fclab("verify c.toml -o identify.o").finish().expect(0);
    let script = "mkfifo /dev/ready; fclab provide o.toml >/dev/ready & read line </dev/ready
        fclab call identify; fclab provide o.toml 2>&1; kill $!";
    let output = folder.run(&vmm_engine(), "--verified empty.toml").sh(script).finish().expect(0);
    let expected = u64::from_le_bytes(*b"virt\x02\0\0\0");
    assert_contains(
        &output,
        &format!("{expected}\nfclab: cannot listen at /run/fastcall-verified.sock"),
    );
}

/// Each call is traced step by step.
fn random_programs_in_ring_0(wanted: usize) {
    let folder = Folder::new();
    compile(&fixture("verified_calls.c"), folder.0.path());
    let [mut calls, mut expected] = [String::new(), String::new()];
    let (mut policy, mut bounds) = (String::from("version = 1\n"), Vec::new());
    let accepted =
        (1 << 32..).map(|seed| (seed, Program::new(seed))).filter_map(|(seed, program)| {
            let function = Verified::new(&program.object(), Path::new(""), &Terms::default());
            Some((seed, program, function.ok()?.max_instructions))
        });
    for (seed, program, bound) in accepted.take(wanted) {
        folder.write(&format!("{seed}.o"), program.object());
        writeln!(policy, "[[function]]\nfile = '{seed}.o'\nname = 'f{seed}'\nusers = [0]").unwrap();
        let (mut random, mut memory) = (Random::new(!seed), [0; MEMORY_SIZE]);
        for arguments @ [a, b, c, d] in [random.arguments(), random.arguments()] {
            let result = program.interpret(arguments, &mut memory);
            let hash = memory
                .iter()
                .fold(0u64, |hash, &it| hash.wrapping_mul(257).wrapping_add(it.into()));
            writeln!(calls, "f{seed} {a} {b} {c} {d}").unwrap();
            writeln!(expected, "{result} {hash}").unwrap();
            bounds.push(bound);
        }
    }
    folder.write("random.toml", policy);
    folder.write("calls", calls);
    let options = "--steps --json -o trace --verified random.toml -- ./verified_calls";
    let mut trace = folder.fclab(&format!("trace --engine {} {options}", vmm_engine()));
    trace.stdin(File::open(folder.0.path().join("calls")).unwrap());
    assert_eq!(trace.finish().expect(0), expected);

    let records = fs::read_to_string(folder.0.path().join("trace")).unwrap();
    assert_eq!(records.lines().count(), bounds.len());
    let mut at_bound = 0;
    for (record, &bound) in records.lines().zip(&bounds) {
        let record: Value = serde_json::from_str(record).unwrap();
        assert_eq!(json!([record["provider"], record["exception"]]), json!(["verified", null]));
        let steps =
            record["steps"].as_array().unwrap().iter().map(|it| it["rip"].as_str().unwrap());
        let steps = steps.filter(|rip| SPACES.iter().any(|space| rip.starts_with(space))).count();
        assert!((2..=bound).contains(&steps), "{steps} steps of {bound} in {}", record["name"]);
        at_bound += usize::from(steps == bound);
    }
    println!("{at_bound} of {} calls took exactly their bound", bounds.len());
    assert!(at_bound > 0);
}

#[test]
fn random_programs_run_in_ring_0_within_their_bound() {
    random_programs_in_ring_0(12);
}

#[test]
#[ignore = "it is long"]
fn full_many_random_programs_run_in_ring_0_within_their_bound() {
    random_programs_in_ring_0(100);
}

#[test]
fn inspect_audit_trace_and_inject_work_on_the_examples() {
    let (vm, names) = (Detached::new(), ["bucket", "counter", "net_policy"]);
    compile(&fixture("verified_calls.c"), &vm.path(""));
    let mut start = vm.run(&vmm_engine(), "--verified");
    start.arg(checkout("guest-user/examples/verified/policy.toml"));
    start.sh("./verified_calls bucket counter net_policy; exec sleep 900").finish().expect(0);
    eventually("three fastcalls", || {
        let report = vm.output("inspect vm --json").json(0);
        let fastcalls = report["processes"][0]["fastcalls"].as_array().into_iter().flatten();
        let found: Vec<_> = fastcalls.map(|it| [&it["provider"], &it["name"]]).collect();
        json!(found) == json!(names.map(|name| ["verified", name]))
    });
    let listing = vm.output("inspect vm --disassemble 1").expect(0);
    assert_contains(&listing, "lock xadd");
    assert_contains(&listing, "counter.c:13");
    assert_eq!(vm.output("audit vm --json").json(0)["verdict"], "passed");
    let trace = vm.output("trace --attach vm --count 3");
    trace.expect(0);
    for (index, name) in names.iter().enumerate() {
        assert_contains(
            &trace.stderr(),
            &format!("fastcall {index} verified/{name}(0, 0, 0, 0) = "),
        );
    }
    for (fault, name, outcome) in [
        ("nmi", "bucket", "masked"),
        // Its frame is empty, so it returns an error with or without the NMI, which changes nothing.
        ("nmi", "net_policy", "masked"),
        ("exception", "counter", "process-killed"),
    ] {
        let inject = format!("inject --attach vm --json --fault {fault},name={name},step=17");
        let report = vm.output(&inject).json(0);
        let injection = &injections(&report)[0];
        let found = json!([injection["outcome"], injection["landing"]["location"]["symbol"]]);
        assert_eq!(found, json!([outcome, name]), "{report:#}");
    }
}

#[test]
fn the_tools_show_source_lines() {
    let (vm, engine) = (Detached::new(), vmm_engine());
    let source = "#include <fastcall_function.h>
        FASTCALL_INPUT long size;
        long twice(void) {
            if (size > 9) return -1;
            return size + 1;
        }";
    fs::write(vm.path("twice.c"), source).unwrap();
    let shown = |command: &str, status| {
        let call = format!("{command} --engine {engine} --verified twice.c -- fclab call twice");
        let output = vm.fclab(&call).finish();
        output.expect(status) + &output.stderr()
    };
    assert_contains(&shown("trace --steps", 0), "twice.c:5");
    let finding = shown("check", 1);
    ["double-fetch", "twice.c:4", "twice.c:5"].iter().for_each(|it| assert_contains(&finding, it));

    vm.run(&engine, "--verified twice.c")
        .sh("until fclab call twice --times 99999999; do :; done >/dev/null")
        .finish()
        .expect(0);
    let mut gdb = vm.fclab("gdb vm -- -nx -batch");
    gdb.args(["break twice.c:5", "continue", "detach"].iter().flat_map(|it| ["-ex", it]));
    assert_contains(&gdb.finish().expect(0), "return size + 1;");
    vm.output("inject --attach vm --fault exception,name=twice,step=15").expect(0);
    eventually("the fault's line", || vm.output("logs vm").stderr().contains("twice.c:4"));
}
