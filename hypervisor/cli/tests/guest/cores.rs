// SPDX-License-Identifier: MIT OR Apache-2.0

//! Core files: what is in them, who can read them, and what happens when they are damaged.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::Read;
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::process::Command;

use fclab_probe::{
    Control, Core, Cpus, Damage, DebugInfo, Kernel, PhysAddr, PhysicalMemory, Query, Target,
    TargetError, Verdict, audit, cpu_statuses, inspect,
};
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, TestRunner};
use serde_json::{Value, json};

use crate::detached::Detached;
use crate::support::*;

/// Holds the headers, and the notes up to the start of the debug information.
const HEAD_BYTES: u64 = 8192;

#[test]
fn a_core_serves_every_reader() {
    let vm = Detached::boot(&vmm_engine(), "-m 256M -a pti=on");
    let pids = vm.hold(2, 5);
    let control = vm.freeze();
    let files = control.info().debug_files();
    let inspect = format!("inspect --pid {} --disassemble 3 --range 0-", pids[0]);
    let reports = |target| {
        ["inspect", "audit", &inspect].map(|command| {
            let mut command = vm.fclab(&format!("{command} {target} --json"));
            let mut report = command.env("FCLAB_CACHE", vm.path("empty")).finish().json(0);
            report["cost"].take();
            report
        })
    };
    let live = reports("vm");
    assert_contains(&live[2].to_string(), "examples.fc.c");

    fs::write(vm.path("core"), "replaced").unwrap();
    let written = vm.report("dump vm core", 0);
    vm.refuses("dump vm missing/core", "cannot write missing/core");
    vm.refuses("dump vm .", "not a regular file");
    let metadata = fs::metadata(vm.path("core")).unwrap();
    assert_eq!(
        (metadata.mode() & 0o777, json!(metadata.len())),
        (0o600, written["size_bytes"].clone())
    );
    assert!(metadata.blocks() * 512 < metadata.len() / 2);

    let core = Core::open(&vm.path("core")).unwrap();
    assert_eq!(
        (core.ram(), core.registers().unwrap()),
        (control.ram(), control.registers().unwrap())
    );
    control.resume().unwrap();
    vm.output("stop vm").expect(0);
    assert_eq!(reports("core"), live);

    let vmlinux = files.vmlinux.as_deref().unwrap();
    drgn_lists_the_tasks(&vm, &core, &pids);
    each_vcpu_has_a_note_for_crash(&vm, &core);
    kallsyms_agrees_with_the_file(&core, vmlinux);
    any_damage_is_survived(&core, pids[0]);
    btf_agrees_with_dwarf(&vm, vmlinux, &live);
    another_kernel_is_refused(&vm, core.build_id().unwrap());
    // The files that the core names are gone.
    spoil(&vm.path("core"), vmlinux.as_os_str().as_encoded_bytes(), HEAD_BYTES);
    assert_eq!(reports("core"), live);
    without_its_own_debug_information(&vm, &live[0]);
    cut_off(&vm, &core);
}

/// crash reads `QEMUCPUState`, in which RIP, the IDT's base and CR3 are at these offsets.
fn each_vcpu_has_a_note_for_crash(vm: &Detached, core: &Core) {
    let mut head = Vec::new();
    fs::File::open(vm.path("core")).unwrap().take(HEAD_BYTES).read_to_end(&mut head).unwrap();
    let starts = (0..head.len()).filter(|&at| head[at..].starts_with(b"QEMU\0\0\0\0\x01\0\0\0"));
    let word = |at: usize| u64::from_le_bytes(*head[at..].first_chunk().unwrap());
    let found: Vec<_> = starts.map(|at| [136, 384, 416].map(|it| word(at + 8 + it))).collect();
    let registers = core.registers().unwrap();
    assert_eq!(found, registers.iter().map(|it| [it.rip, it.idt_base, it.cr3]).collect::<Vec<_>>());
}

fn drgn_lists_the_tasks(vm: &Detached, core: &Core, holders: &[u32]) {
    let script = "
for task in for_each_task():
    if task.pid == task.tgid:
        print(task.pid.value_(), task.comm.string_().decode())
for cpu in for_each_online_cpu():
    frame = prog.stack_trace(cpu_curr(cpu))[0]
    print(cpu, hex(frame.pc), hex(frame.sp))";
    let mut command = vm.fclab("drgn core -- -q -e");
    let listing = command.arg(script).env("FCLAB_DRGN", python_tool("drgn")).finish().expect(0);

    let kernel = Kernel::open(core, core.files()).unwrap();
    let tasks = kernel.processes(&mut Damage::default()).unwrap();
    let tasks = tasks.iter().map(|task| format!("{} {}\n", task.pid, task.comm));
    let cpus = core.registers().unwrap().into_iter().enumerate();
    let cpus = cpus.map(|(cpu, it)| {
        format!("{cpu} {:#x} {:#x}\n", it.rip, it.get(fclab_probe::Register::Rsp))
    });
    assert_eq!(listing, tasks.chain(cpus).collect::<String>());
    holders.iter().for_each(|pid| assert_contains(&listing, &format!("\n{pid} holders\n")));
}

fn kallsyms_agrees_with_the_file(core: &Core, vmlinux: &Path) {
    let (own, file) =
        (DebugInfo::from_memory(core, &[]).unwrap(), DebugInfo::open(vmlinux, &[]).unwrap());
    assert_eq!(own.build_id(), file.build_id());
    for name in
        ["_text", "_end", "init_task", "cpu_tss_rw", "fastcall_empty_tree", "fastcall_dispatch"]
    {
        assert_eq!(own.symbol(name).unwrap(), file.symbol(name).unwrap(), "{name}");
    }
    let offset = |debug| Kernel::attach(core, debug).unwrap().kaslr_offset();
    assert_eq!(offset(own), offset(file));
}

/// A core with some words changed. It notes which words that are not 0 get read.
struct Mangled<'a> {
    core: &'a Core,
    changes: RefCell<Vec<(u64, u64)>>,
    used: RefCell<Option<BTreeSet<(u64, u64)>>>,
}

impl PhysicalMemory for Mangled<'_> {
    fn ram(&self) -> Vec<Range<u64>> {
        self.core.ram()
    }

    fn read(&self, address: PhysAddr, buffer: &mut [u8]) -> Result<(), TargetError> {
        self.core.read(address, buffer)?;
        let skipped = address.0.next_multiple_of(8) - address.0;
        let aligned = buffer.get_mut(usize::try_from(skipped).unwrap()..).unwrap_or_default();
        let words = aligned.as_chunks_mut::<8>().0;
        for (at, value) in self.changes.borrow().iter() {
            let index = usize::try_from(at.wrapping_sub(address.0 + skipped) / 8).unwrap();
            words.get_mut(index).into_iter().for_each(|word| *word = value.to_le_bytes());
        }
        // Long reads are of page contents and of the shared page tables, which would drown the rest.
        let words =
            (address.0 + skipped..).step_by(8).zip(words.iter().map(|it| u64::from_le_bytes(*it)));
        let words: Vec<_> = words.filter(|(_, value)| *value != 0).take(20).collect();
        self.used
            .borrow_mut()
            .iter_mut()
            .filter(|_| words.len() < 20)
            .for_each(|used| used.extend(&words));
        Ok(())
    }
}

impl Target for Mangled<'_> {
    fn cpus(&self) -> Result<Cpus, TargetError> {
        self.core.cpus()
    }
}

/// Changes the very words that the walkers follow: to each other's values, by one bit, or at random.
fn any_damage_is_survived(core: &Core, pid: u32) {
    let target = Mangled { core, changes: RefCell::default(), used: RefCell::default() };
    let kernel = Kernel::open(&target, core.files()).unwrap();
    let query =
        Query { pid: Some(pid), disassemble: Some(3), range: Some(0..=u64::MAX), read: None };
    let examine = || {
        assert_eq!(cpu_statuses(&kernel).unwrap().len(), 2);
        if let Ok(inspection) = inspect(&kernel, &query, Damage::default()) {
            assert_eq!(inspection.partial, !inspection.damage.is_empty());
        }
        audit(&kernel, None, Damage::default()).unwrap()
    };
    target.used.replace(Some(BTreeSet::new()));
    assert_eq!(examine().verdict, Verdict::Passed);
    let used: Vec<_> = target.used.take().unwrap().into_iter().collect();

    let failed = RefCell::new(0);
    let change = (any::<Index>(), any::<Index>(), any::<u64>(), 0..3).prop_map(
        |(word, other, random, how)| {
            let (at, value) = *word.get(&used);
            (
                at,
                [other.get(&used).1, value ^ 1 << (random % 64), random]
                    [usize::try_from(how).unwrap()],
            )
        },
    );
    let mut runner = TestRunner::new(Config { failure_persistence: None, ..Config::default() });
    let outcome = runner.run(&prop::collection::vec(change, 1..30), |changes| {
        target.changes.replace(changes);
        let audit = examine();
        prop_assert!(audit.damage.is_empty() || audit.verdict != Verdict::Passed);
        *failed.borrow_mut() += u32::from(audit.verdict != Verdict::Passed);
        Ok(())
    });
    outcome.unwrap();
    assert!(failed.take() > runner.config().cases / 2, "the changes miss what matters");
}

fn tool(vm: &Detached, line: &str, vmlinux: &Path) {
    let mut shell = Command::new("sh");
    shell.current_dir(vm.path("")).args(["-ec", line, "sh"]).arg(vmlinux).finish().expect(0);
}

/// Leaves the files `bare`, which has only symbols, and `with-btf`.
fn btf_agrees_with_dwarf(vm: &Detached, vmlinux: &Path, live: &[Value]) {
    let convert = r#"pahole --btf_encode_detached=btf "$1"
        objcopy --strip-debug "$1" bare
        objcopy --add-section .BTF=btf bare with-btf"#;
    tool(vm, convert, vmlinux);
    assert_eq!(vm.report("inspect core --vmlinux with-btf", 0)["processes"], live[0]["processes"]);
    assert_eq!(vm.report("audit core --vmlinux with-btf", 0)["rules"], live[1]["rules"]);
    vm.refuses("inspect core --vmlinux bare", "neither DWARF nor BTF");
    vm.refuses("inspect core --vmlinux holders", "not a Linux kernel");
    vm.refuses("inspect core --vmlinux btf", "not a whole 64-bit ELF file");
    vm.refuses("inspect holders", "no x86-64 or arm64 core");
    vm.refuses("inspect btf", "not an ELF core file");
}

/// Changes the last byte of the first `part` in the first `limit` bytes of a file.
fn spoil(path: &Path, part: &[u8], limit: u64) {
    let file = File::options().read(true).write(true).open(path).unwrap();
    let mut bytes = Vec::new();
    (&file).take(limit).read_to_end(&mut bytes).unwrap();
    let last = bytes.windows(part.len()).position(|it| it == part).unwrap() + part.len() - 1;
    file.write_all_at(&[bytes[last] ^ 1], last as u64).unwrap();
}

fn another_kernel_is_refused(vm: &Detached, build_id: &str) {
    let byte = |at| u8::from_str_radix(&build_id[at..at + 2], 16).unwrap();
    let build_id: Vec<u8> = (0..build_id.len()).step_by(2).map(byte).collect();
    spoil(&vm.path("with-btf"), &build_id, u64::MAX);
    for command in ["inspect", "audit"] {
        vm.refuses(
            &format!("{command} core --vmlinux with-btf"),
            "is not the kernel that the guest runs",
        );
    }
}

/// First that is damaged. Then its note has another name, which makes this a core without one.
fn without_its_own_debug_information(vm: &Detached, live: &Value) {
    spoil(&vm.path("core"), b"FCLAB-DEBUG\0\x78", HEAD_BYTES);
    assert_contains(&vm.output("inspect core").stderr(), "debug information is damaged");
    assert_eq!(vm.report("inspect core", 0)["processes"], live["processes"]);

    spoil(&vm.path("core"), b"FCLAB-DEBUG", HEAD_BYTES);
    assert_eq!(vm.output("inspect core").stderr(), "");
    assert_eq!(vm.report("inspect core", 0)["processes"], live["processes"]);
    let output = vm.fclab("inspect core").env("FCLAB_CACHE", vm.path("empty")).finish();
    output.expect(2);
    assert_contains(&output.stderr(), "--vmlinux");
}

fn cut_off(vm: &Detached, core: &Core) {
    let file = File::options().write(true).open(vm.path("core")).unwrap();
    let size = file.metadata().unwrap().len();
    file.set_len(size - 1).unwrap();
    assert_eq!(vm.report("inspect core", 0)["partial"], true);
    assert_eq!(vm.report("audit core", 1)["verdict"], "incomplete");
    assert!(core.read(PhysAddr(core.ram().last().unwrap().end - 8), &mut [0; 8]).is_err());

    // Whether the kernel's image is still there depends on KASLR.
    for size in (1..8).rev().map(|eighths| size / 8 * eighths).chain([HEAD_BYTES, 400, 100, 10]) {
        file.set_len(size).unwrap();
        for command in ["inspect core", "audit core"] {
            let output = vm.output(command);
            let stdout = String::from_utf8_lossy(&output.stdout);
            match output.status.code() {
                Some(2) => assert_contains(&output.stderr(), "cut off"),
                _ => assert_contains(stdout.split_once("PARTIAL RESULTS").unwrap().1, "cut off"),
            }
        }
    }
}
