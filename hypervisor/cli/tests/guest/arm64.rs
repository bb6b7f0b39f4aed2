// SPDX-License-Identifier: MIT OR Apache-2.0

//! `--arch arm64`. All but the refusals need its tools and its kernel, and so are for `--full`.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::process::Command;

use fclab_probe::{Core, Damage, Kernel, PhysAddr, PhysicalMemory, VirtAddr};
use serde_json::Value;

use crate::detached::Detached;
use crate::holders::{address, list, mapping};
use crate::selftests::all_pass;
use crate::support::*;

const FRAME: u64 = 0x0000_ffff_ffff_f000;

fn cross_compile(source: &str, vm: &Detached, options: &[&str]) {
    let mut gcc = Command::new("aarch64-linux-gnu-gcc");
    gcc.args(options);
    compile_with(gcc, &checkout(source), &vm.path(""));
}

/// A guest in which `./caller` keeps calling the example `private`.
fn with_caller(options: &str) -> Detached {
    let vm = Detached::new();
    cross_compile("hypervisor/cli/tests/guest/fixtures/caller.c", &vm, &["-static"]);
    vm.run("qemu", &format!("--arch arm64 {options} -- ./caller")).finish().expect(0);
    vm.await_log("ready");
    vm
}

#[test]
fn what_does_not_work_is_refused_before_anything_is_built() {
    let folder = Detached::new();
    for (command, status, cause) in [
        ("run --arch arm64 --engine kvm -- x", 125, "--engine kvm does not work on arm64"),
        ("run --arch aarch64 --grant wake -- x", 125, "--grant does not work on arm64"),
        ("run --arch ARM64 --wait-gdb -- x", 125, "--wait-gdb does not work on arm64"),
        ("run --arch arm64 --full-kernel -- x", 125, "--full-kernel does not work on arm64"),
        ("run --arch arm64", 125, "the host's shell is not for arm64"),
        ("run --arch riscv -- x", 125, "give x86_64 or arm64"),
        ("trace --arch arm64 -- x", 125, "trace does not work on arm64"),
        ("inject --arch arm64 --fault nmi -- x", 125, "inject does not work on arm64"),
        ("fuzz --arch arm64 -- x", 2, "fuzz does not work on arm64"),
        ("bench run vmm --arch arm64 -o out", 2, "the suite vmm works only with x86-64"),
        ("kernel build --arch arm64 --debug", 2, "only for x86-64"),
    ] {
        let output = folder.fclab(command).env("FCLAB_CACHE", folder.path("cache")).finish();
        output.expect(status);
        assert_contains(&output.stderr(), cause);
        assert!(!folder.path("cache/work").exists(), "{command}");
    }
}

#[test]
#[ignore = "needs the tools for arm64"]
fn full_the_demo_makes_real_fastcalls() {
    for (options, has_kpti) in [("", false), ("-a pti=on", true), ("-a fastcall=on", true)] {
        let report = fclab(&format!("demo --arch arm64 --json {options}")).finish().json(0);
        assert_eq!(report["page_table_isolation"], has_kpti);
        assert_eq!(report["inspect"]["kernel"]["kpti"], has_kpti);
        assert_eq!(report["audit"]["verdict"], "passed");
    }
}

#[test]
#[ignore = "needs the tools for arm64"]
fn full_the_selftests_pass_with_kpti_on_and_off() {
    for options in ["-a kpti=on", "-a kpti=off", "--full --outer-cpus 2 -a kpti=on"] {
        all_pass(&format!("--arch arm64 {options}"));
    }
    fclab("selftest --arch arm64 boot_switch -a fastcall=off").finish().expect(0);
}

#[test]
#[ignore = "needs the tools for arm64"]
fn full_linuxs_selftests_give_the_same_results_on_and_off() {
    let mut script = Command::new(checkout("scripts/arm64-selftests"));
    print!("{}", script.env("FCLAB", FCLAB).finish().expect(0));
}

#[test]
#[ignore = "needs the tools for arm64"]
fn full_the_counts_meet_their_targets() {
    let folder = Detached::new();
    let results =
        folder.output("bench run --arch arm64 --icount --quick --check --json -o out").json(0);
    let has_target = |name: &str| {
        list(&results["results"]).iter().any(|it| it["name"] == name && !it["target"].is_null())
    };
    assert!(
        ["noop/fastcall", "noop/fastcall-to-syscall", "overhead/getppid"].map(has_target)
            == [true; 3]
    );
}

#[test]
#[ignore = "needs the tools for arm64"]
fn full_the_build_checks_functions_and_the_linters_pass() {
    let kernel = fclab("kernel build --arch arm64 --json").finish().json(0);
    let folders =
        ["source_dir", "build_dir", "providers_dir"].map(|it| kernel[it].as_str().unwrap());
    let tap = Command::new(checkout("guest-kernel/tests/blob-checker")).arg(folders[1]).finish();
    assert_contains(&tap.expect(0), "\nok 40 ");
    Command::new(checkout("scripts/lint-kernel")).args(folders).finish().expect(0);
}

#[test]
#[ignore = "needs the tools for arm64"]
fn full_the_template_builds_from_the_same_source() {
    let folder = Detached::new();
    folder.output("provider new counter").expect(0);
    let mut make = Command::new("make");
    make.arg("-C").arg(folder.path("counter")).args(["run", "ARCH=arm64"]);
    make.arg(format!("FCLAB={FCLAB}")).finish().expect(0);
}

#[test]
#[ignore = "needs the tools for arm64"]
fn full_a_program_is_static_or_comes_with_its_root() {
    let vm = Detached::new();
    cross_compile("guest-user/examples/fallback.c", &vm, &["-D_GNU_SOURCE"]);
    for (program, status) in [("./fallback", 127), ("true", 126)] {
        let output = vm.output(&format!("run --arch arm64 -- {program}"));
        output.expect(status);
        assert_contains(&output.stderr(), "this guest runs only arm64 programs");
    }
    for folder in ["bin", "etc"] {
        fs::create_dir_all(vm.path("root").join(folder)).unwrap();
    }
    Command::new("cp")
        .args(["-r", "/usr/aarch64-linux-gnu/lib"])
        .arg(vm.path("root"))
        .finish()
        .expect(0);
    fs::rename(vm.path("fallback"), vm.path("root/bin/fallback")).unwrap();
    let on = vm.output("run --arch arm64 --root root -- fallback").expect(0);
    let off = vm.output("run --arch arm64 --root root -a fastcall=off -- fallback").expect(0);
    assert_ne!(on, off);
}

#[test]
#[ignore = "needs the tools for arm64"]
fn full_disks_keep_their_order_and_a_panic_is_a_crash() {
    let vm = Detached::new();
    cross_compile("hypervisor/cli/tests/guest/fixtures/copy_word.c", &vm, &["-static"]);
    for name in ["a", "b"] {
        fs::write(vm.path(name), name.repeat(4096)).unwrap();
    }
    let copy = |from: &str, to: &str| {
        vm.output(&format!(
            "run --arch arm64 --disk a --disk b --net user -- ./copy_word {from} {to}"
        ))
    };
    assert_eq!(
        ["/dev/vda", "/dev/vdb"].map(|it| copy(it, "/dev/stdout").expect(0)),
        ["aaaa", "bbbb"]
    );
    fs::write(vm.path("crash"), "c").unwrap();
    let crash = copy("crash", "/proc/sysrq-trigger");
    crash.expect(123);
    assert_contains(&crash.stderr(), "sysrq triggered crash");
    assert_contains(&crash.stderr(), "running copy_word");
}

/// The place of the last entry on the way to `page`, in a core.
fn leaf_entry(core: &Core, pid: u64, page: VirtAddr) -> PhysAddr {
    let kernel = Kernel::open(core, core.files()).unwrap();
    let tasks = kernel.processes(&mut Damage::default()).unwrap();
    let mm = tasks.iter().find(|task| u64::from(task.pid) == pid).unwrap().mm.unwrap();
    let entry = |table: PhysAddr, shift: u64| table.plus((page.0 >> shift) % 512 * 8);
    let below = |table, shift| PhysAddr(core.read_word(entry(table, shift)).unwrap() & FRAME);
    entry([39, 30, 21].into_iter().fold(kernel.tables_of(mm).unwrap().root(), below), 12)
}

fn broken_rules(report: &Value) -> Vec<&str> {
    let broken = list(&report["rules"]).iter().filter(|rule| rule["violation_count"] != 0);
    broken.map(|rule| rule["name"].as_str().unwrap()).collect()
}

#[test]
#[ignore = "needs the tools for arm64"]
fn full_audit_catches_each_wrong_permission() {
    let vm = with_caller("-a kpti=on");
    assert_eq!(vm.report("audit vm", 0)["verdict"], "passed");
    vm.output("dump vm core").expect(0);
    let process = vm.report("inspect core --disassemble 0", 0)["processes"][0].take();
    assert_eq!(list(&process["disassembly"]).last().unwrap()["text"], "ret");

    let core = Core::open(&vm.path("core")).unwrap();
    let file = File::options().write(true).open(vm.path("core")).unwrap();
    // RAM is the end of the file.
    let ram_offset = file.metadata().unwrap().len().wrapping_sub(core.ram()[0].end);
    for (role, index, flipped, rules) in [
        ("private", Some(0), 1_u64 << 6, &["not-user-accessible"][..]),
        ("text", Some(0), 1 << 54, &["not-user-accessible"]),
        ("text", Some(0), 1 << 7, &["not-writable-and-executable", "table-and-text-read-only"]),
        ("table", None, 1 << 51, &["table-and-text-read-only"]),
        ("private", Some(0), 1 << 53, &["not-writable-and-executable"]),
        ("private", Some(0), 1 << 11, &["not-global"]),
        ("private", Some(0), 1, &["regions-present"]),
    ] {
        let page = address(&mapping(&process, role, index)["start"]);
        let entry = leaf_entry(&core, process["pid"].as_u64().unwrap(), page);
        let write = |value: u64| file.write_all_at(&value.to_le_bytes(), entry.plus(ram_offset).0);
        let healthy = core.read_word(entry).unwrap();
        write(healthy ^ flipped).unwrap();
        assert_eq!(broken_rules(&vm.report("audit core", 1)), rules, "{role} {flipped:#x}");
        write(healthy).unwrap();
    }
    assert_eq!(vm.report("audit core", 0)["verdict"], "passed");
}

#[test]
#[ignore = "needs the tools for arm64"]
fn full_gdb_stops_in_a_fastcall_and_in_the_kernel() {
    for kpti in ["on", "off"] {
        let vm = with_caller(&format!("-a kpti={kpti}"));
        let commands = [
            "break private",
            "continue",
            "print $pc",
            "delete",
            "break __arm64_sys_clock_nanosleep",
            "continue",
            "backtrace",
            "print $lx_current().comm",
            "info address examples_ioctl",
        ];
        let mut gdb = vm.fclab("gdb vm -- -batch");
        let text = gdb.args(commands.iter().flat_map(|it| ["-ex", it])).finish().expect(0);
        for part in [
            "hit Breakpoint 1, private (constants=",
            "examples.fc.c:",
            "el0t_64_sync",
            "= \"caller",
        ] {
            assert_contains(&text, part);
        }
        // A second gdb gets the stub, and the guest goes on after each.
        vm.output("gdb vm -- -batch").expect(0);
        assert_eq!(vm.listing()["state"], "running");
    }
}

#[test]
#[ignore = "needs the tools for arm64"]
fn full_gdb_waits_for_a_fastcall_that_is_registered_later() {
    let vm = Detached::boot("qemu", "--arch arm64");
    cross_compile("hypervisor/cli/tests/guest/fixtures/caller.c", &vm, &["-static"]);
    let start = format!("shell '{FCLAB}' exec vm -- ./caller >/dev/null 2>&1 &");
    let mut gdb = vm.fclab("gdb vm -- -batch");
    gdb.args(["break private", &start, "continue"].iter().flat_map(|it| ["-ex", it]));
    assert_contains(&gdb.finish().expect(0), "hit Breakpoint 1, private (constants=");
}

#[test]
#[ignore = "needs the tools for arm64"]
fn full_a_checkout_builds_and_boots_with_an_edit() {
    let folder = Detached::new();
    folder.output("kernel checkout --arch arm64 linux").expect(0);
    let hooks = folder.path("linux/arch/arm64/fastcall/hooks.S");
    let count = || {
        let report = folder.output("demo --arch arm64 --icount --json -k linux").json(0);
        report["costs"][0]["tsc_ticks"].as_u64().unwrap()
    };
    let before = count();
    let text = fs::read_to_string(&hooks).unwrap();
    fs::write(&hooks, text.replacen("\tmsr\tspsel, #0\n", "\tmsr\tspsel, #0\n\tnop\n", 1)).unwrap();
    assert_eq!(count(), before + 1);
}
