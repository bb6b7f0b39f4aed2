// SPDX-License-Identifier: MIT OR Apache-2.0

//! `bench function`, and what `bench report`, `bench compare` and `model` make of its results.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{CommandExt, OutputExt, assert_contains, checkout, fclab};

/// Has each kind of variable and four arguments, and names that the kernel and the C library use.
const EVERYTHING: &str = r#"
#include <fastcall_function.h>
#include <string.h>
#include "a header.h"

FASTCALL_CONSTANT uint16_t weights[3] = { 1, 1, 1 };
static FASTCALL_INPUT struct { char text[8]; signed char bias; } input;
FASTCALL_OUTPUT long out[600];
FASTCALL_SHARED long unix_time;
long jiffies = START;

long read(long a, int b, unsigned long c, long d)
{
	char text[9] = { 0 };

	for (int i = 0; i < 8; i++)
		text[i] = input.text[i];
	out[599] = unix_time++;
	return jiffies++ + a * weights[0] + b * weights[1] + weights[2] + __builtin_popcountl(c) + d +
	       input.bias + strcmp(text, "a");
}
"#;

struct Folder(TempDir);

impl Folder {
    fn with(files: &[(&str, &str)]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        files.iter().for_each(|(name, text)| fs::write(folder.path().join(name), text).unwrap());
        Self(folder)
    }

    fn fclab(&self, arguments: &str) -> Command {
        let mut command = fclab(arguments);
        command.current_dir(&self.0).env_remove("FCLAB_CONTAINER_RUNTIME");
        command
    }

    /// `bench function` with counts alone, and without the slow containers.
    fn count(&self, arguments: &str) -> Command {
        let mut command = self.fclab(&format!("bench function --icount -o out {arguments}"));
        command.env("FCLAB_CONTAINER_RUNTIME", "no-such-runtime");
        command
    }
}

fn ways(report: &Value) -> &[Value] {
    report["ways"].as_array().unwrap()
}

fn way<'a>(report: &'a Value, name: &str) -> &'a Value {
    ways(report).iter().find(|it| it["way"] == name).unwrap()
}

fn cost(way: &Value, unit: &str) -> Option<f64> {
    way["costs"].as_array().unwrap().iter().find(|it| it["unit"] == unit)?["median"].as_f64()
}

fn reason<'a>(report: &'a Value, name: &str) -> &'a str {
    way(report, name)["left_out"][0]["reason"].as_str().unwrap_or_else(|| panic!("{report:#}"))
}

#[test]
fn all_ways_give_the_same_and_the_other_commands_take_the_results() {
    let files = [
        ("-my f.c", EVERYTHING),
        ("a header.h", "#define START 1000"),
        ("text", "z"),
        ("time", "\x05"),
    ];
    let folder = Folder::with(&files);
    let mut run = folder.fclab("bench function --icount --json -o out --set weights=10,100");
    run.args("--input input=text --input unix_time=time --label <b> --args".split(' '));
    let report = run.args(["-2, -3,0xff,7", "./-my f.c"]).finish().json(0);
    assert_eq!(
        (&report["kind"], &report["call"]),
        (&json!("bench-function"), &json!("read(-2, -3, 255, 7)"))
    );
    assert_eq!(ways(&report).len(), 9);
    for way in ways(&report) {
        assert_eq!(way["result"], 1000 - 20 - 300 + 8 + 7 + 25, "{way:#}");
        assert_eq!((&way["difference"], &way["left_out"]), (&Value::Null, &json!([])));
    }
    let rising =
        "native fastcall ioctl virtine-pooled process virtine-cold container-cold".split(' ');
    let counts: Vec<_> = rising.map(|it| cost(way(&report, it), "instructions").unwrap()).collect();
    assert!(counts[0] < counts[2] && counts[1..].is_sorted(), "{counts:?}");
    assert_eq!(report["verdicts"][0]["pays"], true);
    assert_contains(report["remarks"][0].as_str().unwrap(), "changes from call to call");

    let page = folder.fclab("bench report out --format html").finish().expect(0);
    assert_contains(&page, "a fastcall pays for this function");
    assert!(page.contains("&lt;b&gt;/ioctl") && !page.contains("<b>/"));
    let comparison = folder.fclab("bench compare out out --json").finish().json(0);
    assert_eq!(comparison["changes"].as_array().unwrap().len(), 9);
    let model = folder.fclab("model out --json").finish().json(0);
    assert_eq!(model["windows"][0]["syscall"], counts[2] - counts[0]);
    assert_eq!(model["work"][0]["work"], counts[0]);
}

#[test]
fn a_difference_fails_the_run_and_a_missing_runtime_does_not() {
    let source = "#include <fastcall_function.h>\nFASTCALL_OUTPUT long out;\nlong f(long differs) {\n\
        #ifdef __clang__\nout = differs;\n#endif\nreturn 4; }";
    let folder = Folder::with(&[("f.c", source)]);
    let text = folder.count("f.c --args 1").finish().expect(1).replace('\n', " ");
    assert_contains(&text, "In fastcall, call 1 leaves other bytes");
    assert_contains(&text, "Whether a fastcall pays is left open");

    let report = folder.count("f.c --json").finish().json(0);
    assert_eq!(
        (&report["same_result"], &way(&report, "ioctl")["result"]),
        (&json!(true), &json!(4))
    );
    assert_contains(reason(&report, "container-cold"), "\"no-such-runtime\", which is no program");
}

#[test]
fn a_bad_request_is_refused_with_its_fix_and_replaces_nothing() {
    let folder = Folder::with(&[
        ("add.c", "long add(long a, int b) { return a + b; }"),
        ("two.c", "long a(void) { return 1; }\nlong b(void) { return 2; }"),
        ("unsafe.c", "long table[2];\nlong f(long i) { return table[i]; }"),
        ("long.bin", &"x".repeat(2000)),
        ("results.json", "earlier"),
    ]);
    for name in ["net_policy.c", "bucket.c", "counter.c", "policy.toml"] {
        fs::copy(checkout("guest-user/examples/verified").join(name), folder.0.path().join(name))
            .unwrap();
    }
    folder.fclab("verify add.c -o add.o").finish().expect(0);
    for (arguments, status, message) in [
        ("gone.c", 2, "gone.c: No such file"),
        (".", 2, "not a regular file"),
        ("two.c", 1, "has 2; make the others static"),
        ("unsafe.c", 1, "unsafe.c:2: rejected"),
        ("add.o", 2, "give its C file"),
        ("policy.toml", 2, "has 4 functions"),
        ("add.c --args 1,2,3", 2, "takes 2 arguments, and --args has 3"),
        ("add.c --args 1,0x100000000", 2, "argument 2 of `add` has 32 bits"),
        ("add.c --args one", 2, "such as 42"),
        ("add.c --set limit=1", 2, "no FASTCALL_CONSTANT `limit`"),
        ("add.c --verified counter.c", 2, "--verified would change nothing"),
        ("net_policy.c --input frame", 2, "give NAME=FILE"),
        ("net_policy.c --input packet=long.bin", 2, "it has frame"),
        ("net_policy.c --input frame=long.bin", 2, "has only 1516 bytes"),
        ("net_policy.c --input frame=gone.bin", 2, "gone.bin: No such file"),
    ] {
        let output = folder.fclab(&format!("bench function -o . {arguments}")).finish();
        output.expect(status);
        assert_contains(&output.stderr(), message);
        assert_eq!(fs::read_to_string(folder.0.path().join("results.json")).unwrap(), "earlier");
    }
}

#[test]
#[ignore = "three runs with times"]
fn full_each_bundled_example_is_counted_and_timed() {
    let folder = Folder::with(&[]);
    // UDP from 10.0.0.2 to port 443 of 10.0.1.9.
    let headers =
        [8, 0, 0x45, 0, 0, 50, 0, 0, 0, 0, 64, 17, 0, 0, 10, 0, 0, 2, 10, 0, 1, 9, 4, 0, 1, 0xbb];
    fs::write(folder.0.path().join("udp.bin"), [&[0; 14][..], &headers].concat()).unwrap();
    for (file, options, result) in [
        ("counter.c", "7", 1),
        ("bucket.c", "0", 0),
        ("net_policy.c", "64 --input frame=udp.bin", 443),
    ] {
        let mut run = folder.fclab(&format!("bench function --json -o out --args {options}"));
        let report = run.arg(checkout("guest-user/examples/verified").join(file)).finish().json(0);
        for way in ways(&report) {
            assert!(way["result"] == result && cost(way, "instructions").is_some(), "{way:#}");
            assert_eq!(cost(way, "ns").is_some(), way["left_out"] == json!([]), "{way:#}");
        }
        assert!(cost(way(&report, "process"), "ns").is_some());
    }
}

#[test]
#[ignore = "five boots"]
fn full_what_keeps_a_way_from_running_is_named() {
    let policy = "version = 1\n[[function]]\nfile = 'device.c'\nusers = []\n[function.regions.version]\n\
        address = 0xfec00000\nregisters = [{ offset = 0, width = 4, access = 'r' }]";
    let folder = Folder::with(&[
        ("divide.c", "long divide(long a, long b) { return a / b; }"),
        ("clock.c", "#include <fastcall_function.h>\nlong now(void) { return fastcall_clock(); }"),
        ("clang.c", "long f(long a) { return __builtin_bitreverse64(a); }"),
        (
            "device.c",
            "#include <fastcall_function.h>\nFASTCALL_MMIO int version;\nlong f(void) { return version & 0; }",
        ),
        ("device.toml", policy),
    ]);
    let report = folder.count("divide.c --args 1,0 --json").finish().json(1);
    assert_contains(report["failure"].as_str().unwrap(), "division by 0");
    assert_contains(reason(&report, "ioctl"), "crashes natively");
    assert_eq!(way(&report, "fastcall")["result"], 0);

    let report = folder.count("clock.c --json").finish().json(0);
    assert_eq!((&report["same_result"], &report["reads_clock"]), (&json!(false), &json!(true)));

    for (arguments, left_out, cause, kept) in [
        ("clang.c", "native", "gcc cannot build", "fastcall"),
        ("device.toml", "thread", "`version` is a device's registers", "fastcall"),
        ("divide.c --args 0,1 --no-providers", "fastcall", "bundled providers", "ioctl"),
    ] {
        let report = folder.count(&format!("{arguments} --json")).finish().json(0);
        assert_contains(reason(&report, left_out), cause);
        assert_eq!((&way(&report, kept)["result"], &report["verdicts"]), (&json!(0), &json!([])));
    }
}
