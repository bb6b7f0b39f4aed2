// SPDX-License-Identifier: MIT OR Apache-2.0

//! `audit` and `inspect` on a real guest that is broken from the host, one thing at a time.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;

use fclab_lab::Connection;
use fclab_probe::{
    Control, Damage, Kernel, PAGE_SIZE, PageTables, PhysAddr, PhysicalMemory, Task, VirtAddr,
};
use serde_json::{Value, json};

use crate::detached::Detached;
use crate::holders::*;
use crate::support::*;

const PRESENT: u64 = 1;
const WRITABLE: u64 = 1 << 1;
const USER: u64 = 1 << 2;
const DIRTY: u64 = 1 << 6;
const GLOBAL: u64 = 1 << 8;
const NO_EXECUTE: u64 = 1 << 63;
const FRAME: u64 = 0x000f_ffff_ffff_f000;
const BOTH: &[&str] = &["kernel", "user"];

/// A word of the guest's memory, and its new value.
type Change = (PhysAddr, u64);

struct Holder {
    task: Task,
    tables: PageTables,
    report: Value,
}

impl Holder {
    fn start(&self, role: &str, index: Option<u64>) -> VirtAddr {
        address(&mapping(&self.report, role, index)["start"])
    }
}

/// A guest that stands still, and so never runs on what is broken.
struct Scene<'a> {
    vm: &'a Detached,
    control: &'a Connection,
    kernel: Kernel<'a>,
    victim: Holder,
    other: Holder,
}

#[test]
fn each_rule_and_each_kind_of_damage() {
    let vm = Detached::boot(&vmm_engine(), "-a pti=on");
    assert_eq!(vm.report("audit vm", 1)["verdict"], "nothing-to-check");
    let pids = vm.hold(2, 4);
    assert_contains(&vm.output("audit vm --pid 1").expect(1), "nothing to check");
    let clean = vm.report("audit vm", 0);
    for rule in list(&clean["rules"]) {
        assert!(rule["checked"].as_u64().unwrap() > 0 && rule["violations"] == json!([]), "{rule}");
    }

    let control = vm.freeze();
    let kernel = Kernel::open(&control, &control.info().debug_files()).unwrap();
    let tasks = kernel.processes(&mut Damage::default()).unwrap();
    let [victim, other] = [pids[0], pids[1]].map(|pid| {
        let task = tasks.iter().find(|task| task.pid == pid).unwrap().clone();
        let report = vm.report(&format!("inspect vm --pid {pid}"), 0)["processes"][0].take();
        Holder { tables: kernel.tables_of(task.mm.unwrap()).unwrap(), task, report }
    });
    let scene = Scene { vm: &vm, control: &control, kernel, victim, other };
    scene.permissions();
    scene.layout();
    scene.frames();
    scene.entries();
    scene.pointers();
    scene.a_change_under_way();
    scene.breakpoints();
    scene.looping_tables();
    scene.broken_task_list();
    scene.hostile_name();
    assert_eq!(vm.report("audit vm", 0)["rules"], clean["rules"]);

    let symbol = scene.kernel.symbol("init_task").unwrap();
    control.resume().unwrap();
    no_process_can_fail_the_audit(&vm, symbol);
}

fn no_process_can_fail_the_audit(vm: &Detached, symbol: VirtAddr) {
    compile(&fixture("own_numbers.c"), &vm.path(""));
    std::fs::set_permissions(vm.path(""), Permissions::from_mode(0o755)).unwrap();
    let script = format!("(./own_numbers {symbol} &) | cat");
    assert_eq!(vm.fclab("exec vm --user nobody").sh(&script).finish().expect(0), "ready\n");

    let _still = vm.freeze();
    let report = vm.report("audit vm", 0);
    let words = report["possible_pointers"].to_string();
    for page in [
        "caller page",
        "private page of fastcall 0",
        "private page of fastcall 3",
        "shared page of fastcall 3",
    ] {
        assert_contains(&words, &format!("a {page} holds {symbol} (init_task)"));
    }
    assert_contains(&vm.output("audit vm").expect(0), "may be a process's own data");
    vm.output("dump vm core").expect(0);
    assert_eq!(vm.report("audit core", 0), report);
}

impl Scene<'_> {
    fn word(&self, at: PhysAddr) -> u64 {
        let mut bytes = [0; 8];
        self.control.read(at, &mut bytes).unwrap();
        u64::from_le_bytes(bytes)
    }

    fn with<T>(&self, changes: &[Change], look: impl FnOnce() -> T) -> T {
        let write = |(at, value): &Change| self.control.write(*at, &value.to_le_bytes()).unwrap();
        let before: Vec<Change> = changes.iter().map(|(at, _)| (*at, self.word(*at))).collect();
        changes.iter().for_each(write);
        let result = look();
        before.iter().for_each(write);
        result
    }

    fn flip(&self, at: PhysAddr, bits: u64) -> Change {
        (at, self.word(at) ^ bits)
    }

    /// The entries that lead to `address` in the kernel's table of `holder`, the highest first.
    fn path(&self, holder: &Holder, address: VirtAddr) -> Vec<PhysAddr> {
        let mut table = holder.tables.root();
        let step = |level| {
            let entry = table.plus((address.0 >> (12 + 9 * level) & 511) * 8);
            table = PhysAddr(self.word(entry) & FRAME);
            entry
        };
        (0..holder.tables.levels()).rev().map(step).collect()
    }

    fn leaf(&self, holder: &Holder, address: VirtAddr) -> PhysAddr {
        self.path(holder, address).pop().unwrap()
    }

    fn frame(&self, holder: &Holder, address: VirtAddr) -> PhysAddr {
        holder.tables.translate(self.control, address).unwrap()
    }

    /// Makes `holder` map at `address` the frame that the victim has at `wanted`.
    fn remap(&self, holder: &Holder, address: VirtAddr, wanted: VirtAddr) -> Change {
        let leaf = self.leaf(holder, address);
        (leaf, self.word(leaf) & !FRAME | self.frame(&self.victim, wanted).0)
    }

    /// The violations, all of which must be of `rule`.
    #[track_caller]
    fn violations(&self, changes: &[Change], rule: &str) -> Vec<Value> {
        let report = self.with(changes, || self.vm.report("audit vm", 1));
        assert_eq!(json!([report["verdict"], report["partial"]]), json!(["violated", false]));
        let rules = list(&report["rules"]).iter();
        let fired: Vec<_> = rules.filter(|it| it["violations"] != json!([])).collect();
        assert_eq!(fired.iter().map(|it| &it["name"]).collect::<Vec<_>>(), [rule], "{fired:#?}");
        list(&fired[0]["violations"]).to_vec()
    }

    /// Checks that there is one violation, in the victim, and gives its detail.
    #[track_caller]
    fn fires(&self, changes: &[Change], rule: &str, address: VirtAddr) -> String {
        let [found] = &self.violations(changes, rule)[..] else { panic!("several of {rule}") };
        let seen = json!([found["rule"], found["pid"], found["address"], found["tables"]]);
        assert_eq!(seen, json!([rule, self.victim.task.pid, address, BOTH]));
        found["detail"].as_str().unwrap().into()
    }

    fn permissions(&self) {
        let victim = &self.victim;
        let (text, stack) = (victim.start("text", Some(1)), victim.start("stack", None));
        let flip = |address, bits| [self.flip(self.leaf(victim, address), bits)];

        let latent = self.fires(&flip(text, USER), "not-user-accessible", text);
        assert_contains(&latent, "only an upper level");
        let mut path = self.path(victim, text);
        path.push(path[0].plus(PAGE_SIZE));
        let open: Vec<_> = path.into_iter().map(|entry| self.flip(entry, USER)).collect();
        assert_contains(&self.fires(&open, "not-user-accessible", text), "is user-accessible");

        self.fires(&flip(stack, GLOBAL), "not-global", stack);
        self.fires(&flip(stack, NO_EXECUTE), "not-writable-and-executable", stack);
        let entries = victim.start("table", None).plus(PAGE_SIZE);
        self.fires(&flip(entries, WRITABLE), "table-and-text-read-only", entries);
        self.fires(&flip(text, WRITABLE | NO_EXECUTE), "table-and-text-read-only", text);

        self.with(&flip(stack, GLOBAL), || {
            let line = format!("not-global: process {} (holders), {stack}", victim.task.pid);
            assert_contains(&self.vm.output("audit vm").expect(1), &line);
            self.vm.output(&format!("audit vm --pid {}", self.other.task.pid)).expect(0);
            let report = self.vm.report("inspect vm", 0);
            assert_eq!(mapping(&report["processes"][0], "stack", None)["global"], true);
        });
    }

    fn layout(&self) {
        let victim = &self.victim;
        let stack = victim.start("stack", None);
        let guard = stack.plus(PAGE_SIZE.wrapping_neg());
        let filled = (self.leaf(victim, guard), self.word(self.leaf(victim, stack)));
        assert_contains(&self.fires(&[filled], "guard-pages-absent", guard), "a guard page");
        self.fires(&[self.flip(self.leaf(victim, stack), PRESENT)], "regions-present", stack);

        // What is wrong in only one of the two tables.
        let in_user_table = self.path(victim, stack)[0].plus(PAGE_SIZE);
        let missing = self.violations(&[(in_user_table, 0)], "regions-present");
        assert_eq!(missing.len(), list(&victim.report["mappings"]).len());
        assert!(missing.iter().all(|found| found["tables"] == json!(["user"])));
        let executable = self.flip(self.leaf(victim, stack), NO_EXECUTE);
        let closed = self.flip(self.path(victim, stack)[0], NO_EXECUTE);
        let found = self.violations(&[executable, closed], "not-writable-and-executable");
        assert_eq!(json!([found.len(), found[0]["tables"]]), json!([1, ["user"]]));
    }

    fn frames(&self) {
        let (victim, other) = (&self.victim, &self.other);
        let view =
            |holder: &Holder| address(&mapping(&holder.report, "shared", Some(0))["user_address"]);
        let secrets = [("text", Some(1)), ("table", None), ("stack", None), ("private", Some(2))];
        for ((role, index), viewer) in secrets.into_iter().zip([victim, other].into_iter().cycle())
        {
            let secret = victim.start(role, index);
            let alias = self.remap(viewer, view(viewer), secret);
            let detail = self.fires(&[alias], "no-user-alias", secret);
            assert_contains(&detail, &format!("process {}, at {}", viewer.task.pid, view(viewer)));
        }
        let read_only = victim.start("shared-ro", Some(0));
        self.fires(&[self.remap(victim, view(victim), read_only)], "no-user-alias", read_only);

        let shared = victim.start("shared", Some(0));
        self.fires(&[self.remap(other, view(other), shared)], "no-shared-frames", shared);
        let private = victim.start("private", Some(2));
        let found = self.violations(&[self.remap(other, private, private)], "no-shared-frames");
        let found: Vec<_> = found.iter().map(|it| json!([it["pid"], it["address"]])).collect();
        assert_eq!(found, [victim, other].map(|holder| json!([holder.task.pid, private])));
    }

    fn entries(&self) {
        let victim = &self.victim;
        let store = |at, value: VirtAddr| [(self.frame(victim, at), value.0)];
        let table = victim.start("table", None);
        let entry =
            table.plus(self.kernel.debug().field("fastcall_table.entries").unwrap().element(1));
        let private = victim.start("private", Some(2));
        for wrong in [VirtAddr(0x40_1000), private, victim.start("text", Some(2))] {
            self.fires(&store(entry, wrong), "entries-in-own-text", entry);
        }
        self.fires(&store(table, VirtAddr(129)), "entries-in-own-text", table);

        for (array, index, wrong, cause) in [
            ("constants", 1, entry.plus(8 + 128), "not to its entry"),
            ("full_limits", 200, VirtAddr(201), "limit is 201"),
            ("full_limits", 1, VirtAddr(0), "without a light function"),
        ] {
            let field = self.kernel.debug().field(&format!("fastcall_table.{array}")).unwrap();
            let at = table.plus(field.element(index));
            assert_contains(&self.fires(&store(at, wrong), "entries-in-own-text", at), cause);
        }
        let tables = list(&victim.report["mappings"]).iter().filter(|it| it["role"] == "table");
        let alias = tables.map(|it| address(&it["start"])).max().unwrap();
        let remapped = self.remap(victim, alias, table.plus(PAGE_SIZE));
        assert_contains(&self.fires(&[remapped], "entries-in-own-text", alias), "another frame");
    }

    fn pointers(&self) {
        let (victim, rule) = (&self.victim, "no-kernel-pointers");
        let store = |at, value: VirtAddr| (self.frame(victim, at), value.0);
        let symbol = |name| self.kernel.symbol(name).unwrap();
        let (private, task) = (victim.start("private", Some(2)), symbol("init_task"));

        // No process can write to the table.
        let entries = self.kernel.debug().field("fastcall_table.entries").unwrap();
        let constant = victim.start("table", None).plus(entries.element(2) + 16);
        assert_contains(&self.fires(&[store(constant, task)], rule, constant), "(init_task)");
        let module = self.kernel.modules(&mut Damage::default()).unwrap()[0].memory[0].0;
        for pointer in [module, symbol("fastcall_dispatch_return")] {
            self.fires(&[store(constant, pointer)], rule, constant);
        }
        let error_number = store(constant, VirtAddr(22_u64.wrapping_neg()));
        self.with(&[error_number], || self.vm.output("audit vm").expect(0));

        // Nor has one reached a page that is clean, or any page before its first call.
        let (at, leaf) = (private.plus(0x18), self.leaf(victim, private));
        let [clean, dirty] = [0, DIRTY].map(|bit| (leaf, self.word(leaf) & !DIRTY | bit));
        self.fires(&[store(at, task), clean], rule, at);
        let callers = list(&victim.report["mappings"]).iter().filter(|it| it["role"] == "caller");
        let saved = callers.flat_map(|it| [0, 8, 16, 24].map(|at| address(&it["start"]).plus(at)));
        let stacks = list(&victim.report["mappings"]).iter().filter(|it| it["role"] == "stack");
        let top = |it: &Value| address(&it["start"]).plus(PAGE_SIZE - 64);
        let saved = saved.chain(stacks.flat_map(|it| (0..8).map(move |n| top(it).plus(8 * n))));
        let uncalled = saved.map(|at| store(at, VirtAddr(0))).chain([store(at, task), dirty]);
        self.fires(&uncalled.collect::<Vec<_>>(), rule, at);
        let report = self.with(&[store(at, task), dirty], || self.vm.report("audit vm", 0));
        assert_eq!(report["possible_pointers"][0]["address"], json!(at));

        // It cannot guess these.
        let direct_map = VirtAddr(self.kernel.word(symbol("page_offset_base")).unwrap());
        for secret in [victim.task.address, direct_map.plus(self.frame(victim, private).0)] {
            self.fires(&[store(at, secret), dirty], rule, at);
        }
        let shared = victim.start("shared", Some(0)).plus(0x100);
        self.fires(&[store(shared, victim.task.mm.unwrap())], rule, shared);
    }

    fn field(&self, base: VirtAddr, path: &str) -> PhysAddr {
        self.kernel.translate(base.plus(self.kernel.debug().field(path).unwrap().offset)).unwrap()
    }

    /// A removal unmaps first, and forgets afterwards.
    fn a_change_under_way(&self) {
        let victim = &self.victim;
        let space = self.word(self.field(victim.task.mm.unwrap(), "mm_struct.context.fastcall"));
        let locked =
            (self.field(VirtAddr(space), "fastcall_space.lock.owner"), victim.task.address.0);
        let unmapped = (self.leaf(victim, victim.start("private", Some(2))), 0);
        let report = self.with(&[locked, unmapped], || self.vm.report("audit vm", 0));
        assert_eq!(report["changing"], json!([victim.task.pid]));
    }

    fn breakpoints(&self) {
        let pid = self.victim.task.pid;
        let dispatcher = self.kernel.symbol("fastcall_dispatch").unwrap();
        let look = |target| {
            let inspect =
                format!("inspect {target} --pid {pid} --disassemble 1 --read {dispatcher}");
            [inspect, format!("audit {target}")].map(|command| self.vm.report(&command, 0))
        };
        let before = look("vm");
        let function = address(&self.victim.report["fastcalls"][1]["function"]);
        let places = [dispatcher, function].map(|place| self.frame(&self.victim, place));
        places.iter().for_each(|place| self.control.set_breakpoint(*place).unwrap());
        self.vm.output("dump vm core").expect(0);
        assert_eq!(look("vm"), before);
        assert_eq!(look("core"), before);
        places.iter().for_each(|place| self.control.clear_breakpoint(*place).unwrap());
    }

    /// Gives what `inspect` still finds.
    #[track_caller]
    fn is_partial(&self, changes: &[Change], cause: &str) -> Value {
        self.with(changes, || {
            let text = self.vm.output("inspect vm").expect(0);
            assert_contains(text.split_once("PARTIAL RESULTS").expect(&text).1, cause);
            let [audit, mut inspection] =
                [self.vm.report("audit vm", 1), self.vm.report("inspect vm", 0)];
            for report in [&audit, &inspection] {
                assert_eq!(report["partial"], true);
                assert_contains(&report["damage"].to_string(), cause);
            }
            inspection["processes"].take()
        })
    }

    fn looping_tables(&self) {
        let path = self.path(&self.victim, self.victim.start("table", None));
        let own = self.word(path[0]);
        let all: Vec<_> =
            (0..512).map(|index| (PhysAddr(own & FRAME).plus(index * 8), own)).collect();
        let processes = self.is_partial(&all, "the page tables loop");
        assert_eq!(processes[1], self.other.report);
    }

    fn broken_task_list(&self) {
        let member = self.kernel.debug().field("task_struct.tasks").unwrap().offset;
        let next = self.field(self.victim.task.address, "task_struct.tasks");
        for wrong in [0, 0xdead_0000_0000_0100, self.victim.task.address.plus(member).0] {
            let processes = self.is_partial(&[(next, wrong)], "the task list is broken");
            assert_eq!(processes, json!([self.victim.report, self.other.report]));
        }
    }

    fn hostile_name(&self) {
        let name = "\x1b[2J\u{9b}\n\0";
        let comm = self.field(self.victim.task.address, "task_struct.comm");
        self.with(&[(comm, u64::from_le_bytes(name.as_bytes().try_into().unwrap()))], || {
            assert_contains(&self.vm.output("inspect vm").expect(0), r"(\u{1b}[2J\u{9b}\n)");
            assert_contains(
                &self.vm.output("inspect vm --json").expect(0),
                r#""\u001b[2J\u009b\n""#,
            );
        });
    }
}
