// SPDX-License-Identifier: MIT OR Apache-2.0

//! `fclab gdb`, with a real gdb. A boot is dear, so each guest serves several sessions.

use std::fs::{self, File};
use std::process::{Child, Command};

use rustix::process::{Pid, Signal, kill_process};

use crate::detached::Detached;
use crate::support::*;

/// No command of gdb's, and no XML, could hold this name.
const TMPDIR: &str = "a \"b\": <c>\n$d";
const CALLER: &str = "./known_calls forever & echo $! >/tmp/caller";
/// Ends when the file `done` appears in the guest.
const IDLE: &str = "until [ -e /tmp/done ]; do sleep 0.2; done";

fn boot(engine: &str, options: &str, script: &str) -> Detached {
    let vm = Detached::with_known_calls();
    compile(&fixture("private_call.c"), &vm.path(""));
    vm.run(engine, options).sh(script).finish().expect(0);
    vm
}

fn await_state(vm: &Detached, state: &str) {
    eventually(state, || vm.listing()["state"].as_str().unwrap() == state);
}

/// A gdb that runs in batch mode, with all its output in one file.
struct Session<'a> {
    vm: &'a Detached,
    fclab: Child,
}

impl<'a> Session<'a> {
    fn start(vm: &'a Detached, commands: &[&str]) -> Self {
        let mut command: Command = vm.fclab("gdb vm -- -nx -batch");
        command.args(["-ex", "shell echo $PPID >gdb.pid"]);
        command.args(commands.iter().flat_map(|command| ["-ex", command]));
        let awkward = vm.path(TMPDIR);
        fs::create_dir_all(&awkward).unwrap();
        let log = File::create(vm.path("gdb.log")).unwrap();
        command.env("TMPDIR", awkward).stdout(log.try_clone().unwrap()).stderr(log);
        Self { vm, fclab: command.spawn().unwrap() }
    }

    fn log(&self) -> String {
        fs::read_to_string(self.vm.path("gdb.log")).unwrap()
    }

    /// Waits until gdb has said `text`, and has let the guest go on.
    fn await_running(&mut self, text: &str) {
        eventually(text, || {
            assert!(self.fclab.try_wait().unwrap().is_none(), "{}", self.log());
            self.log().contains(text)
        });
        await_state(self.vm, "running");
    }

    fn gdb(&self) -> Pid {
        let pid = fs::read_to_string(self.vm.path("gdb.pid")).unwrap();
        Pid::from_raw(pid.trim().parse().unwrap()).unwrap()
    }

    fn signal_gdb(&self, signal: Signal) {
        kill_process(self.gdb(), signal).unwrap();
    }

    /// Signals fclab, and waits until neither gdb nor a temporary file is left.
    fn end_by(&mut self, signal: Signal) {
        kill_process(Pid::from_child(&self.fclab), signal).unwrap();
        self.fclab.wait().unwrap();
        // A zombie has no executable.
        let executable = format!("/proc/{}/exe", self.gdb().as_raw_nonzero());
        eventually("gdb's end", || fs::read_link(&executable).is_err());
        eventually("no folder", || fs::read_dir(self.vm.path(TMPDIR)).unwrap().count() == 0);
    }

    /// Checks the status, and that the output has `parts` in this order.
    #[track_caller]
    fn expect(mut self, status: i32, parts: &[&str]) -> String {
        eventually("gdb's end", || self.fclab.try_wait().unwrap().is_some());
        let log = self.log();
        assert_eq!(self.fclab.wait().unwrap().code(), Some(status), "{log}");
        let mut rest = log.as_str();
        for part in parts {
            let found = rest.split_once(part);
            rest = found.unwrap_or_else(|| panic!("no {part:?} in its place in:\n{log}")).1;
        }
        log
    }
}

#[track_caller]
fn assert_works(vm: &Detached) {
    assert_eq!(vm.listing()["state"], "running");
    assert_eq!(vm.fclab("exec vm -- ./private_call").finish().expect(0), "42 1001\n");
}

/// Another process calls other code at the same address all the while.
fn break_in_a_fastcall_that_is_not_yet_registered(vm: &Detached) {
    let source = fs::read_to_string(checkout("guest-kernel/providers/examples.fc.c")).unwrap();
    let line = |text| 1 + source.lines().position(|line| line.contains(text)).unwrap();
    let (first, last) = (line("*word = &constants"), line("READ_ONCE(*word)"));
    let commands = [
        "break private",
        "continue",
        "print value",
        "set $entry = $pc",
        // The compiler chooses which lines come first.
        "step",
        "next",
        "print $pc > $entry && jiffies > 0",
        "finish",
        "continue",
        "set var $rsi = 7",
        &format!("advance {last}"),
        "print *word",
        "detach",
    ];
    let mut gdb = Session::start(vm, &commands);
    gdb.await_running("Breakpoint 1 (private) pending");
    let output = vm.fclab("exec vm -- ./private_call").finish().expect(0);
    assert_eq!(output, "42 8\n", "{}", gdb.log());
    let parts = [
        "value=41) at ",
        &format!("examples.fc.c:{}", first - 1),
        "$1 = 41",
        "$2 = 1",
        "fastcall_dispatch ()",
        "value=1000) at ",
        &format!("\n{last}\t"),
        "$4 = 7",
        "detached",
    ];
    assert_eq!(gdb.expect(0, &parts).matches("hit Breakpoint 1").count(), 2);
    assert_works(vm);
}

/// Both vCPUs trap at nearly the same time, again and again.
fn count_the_calls_of_two_threads(vm: &Detached) {
    let commands = ["break mix if b == 1", "break mix", "ignore 1 99", "ignore 2 99"];
    let commands = [&commands[..], &["break private", "continue", "info breakpoints"]].concat();
    let mut gdb = Session::start(vm, &commands);
    gdb.await_running("(private) pending");
    vm.fclab("exec vm").sh("./known_calls threads 20 && ./private_call").finish().expect(0);
    gdb.expect(0, &["already hit 20 times", "already hit 40 times"]);
}

#[test]
fn from_the_first_system_call_to_the_end_with_kpti() {
    let vm = boot(&vmm_engine(), "-a pti=on --wait-gdb", &format!("{CALLER}; {IDLE}"));
    let commands = [
        "break entry_SYSCALL_64",
        "continue",
        "print $rax",
        "info threads",
        "delete",
        "break examples_device_init",
        "break mix",
        "continue",
        "continue",
        "info registers cr3 xmm0",
    ];
    // The C library starts with brk(), which is number 12.
    let parts = [
        "entry_SYSCALL_64 ()",
        "$1 = 12",
        "(vCPU 0: ",
        "(vCPU 1: ",
        "examples_device_init () at ",
        "a=0, b=0, c=32, d=3) at ",
        "<unavailable>",
    ];
    assert_contains(&Session::start(&vm, &commands).expect(0, &parts), "[1])");

    break_in_a_fastcall_that_is_not_yet_registered(&vm);
    vm.fclab("exec vm").sh("kill $(cat /tmp/caller)").finish().expect(0);
    count_the_calls_of_two_threads(&vm);

    let mut gdb = Session::start(&vm, &["echo attached\\n", "continue"]);
    gdb.await_running("attached");
    vm.fclab("exec vm -- touch /tmp/done").finish();
    gdb.expect(0, &["exited normally"]);
}

#[test]
fn from_a_break_to_a_crash_without_kpti() {
    let options = "-a pti=off --break mix --on-crash pause";
    let vm = boot(&vmm_engine(), options, &format!("{CALLER}; {IDLE}"));
    await_state(&vm, "paused");
    let commands = [
        "break *0x401000",
        "continue",
        "delete",
        "break *&jiffies",
        "continue",
        "delete",
        "break fastcall_dispatch",
        "continue",
        "print $rsi",
        "stepi",
        "delete",
        "tbreak fastcall_dispatch_sysret",
        "continue",
        // The program's next instruction is `pushf`, and it ends if it sees the trap flag.
        "stepi 3",
        "print $cs",
        "break mix",
        "continue",
        "quit 7",
    ];
    let parts = [
        "a=0, b=0, c=32, d=3) at ",
        "Cannot insert breakpoint 1",
        "Cannot insert breakpoint 2",
        "hit Breakpoint 3, ",
        "$1 = 1",
        "\tcmpq",
        "$2 = 51",
        "a=2, b=0, c=32, d=3) at ",
    ];
    Session::start(&vm, &commands).expect(7, &parts);

    break_in_a_fastcall_that_is_not_yet_registered(&vm);
    interrupt_and_kill(&vm);

    let mut gdb = Session::start(&vm, &["echo attached\\n", "continue", "backtrace"]);
    gdb.await_running("attached");
    vm.fclab("exec vm").sh("echo c >/proc/sysrq-trigger").finish().expect(123);
    gdb.expect(0, &["panicked", "SIGABRT", " panic (", " sysrq_handle_crash ("]);
    let parts = ["can only read", " panic (", " sysrq_handle_crash (", "cannot go on"];
    Session::start(&vm, &["backtrace", "continue"]).expect(0, &parts);
}

fn interrupt_and_kill(vm: &Detached) {
    let commands = ["break examples_ioctl", "continue", "continue", "backtrace 1", "detach"];
    let mut gdb = Session::start(vm, &commands);
    gdb.await_running("Breakpoint 1 at");
    // As a terminal would, to both.
    kill_process(Pid::from_child(&gdb.fclab), Signal::INT).unwrap();
    gdb.signal_gdb(Signal::INT);
    gdb.await_running("SIGINT");
    assert_eq!(vm.fclab("exec vm -- ./private_call").finish().expect(0), "42 1001\n");
    gdb.expect(0, &["hit Breakpoint 1, examples_ioctl (", "examples.c:", "detached"]);

    let commands = ["break examples_ioctl", "break private", "continue"];
    let mut gdb = Session::start(vm, &commands);
    gdb.await_running("pending");
    gdb.signal_gdb(Signal::KILL);
    gdb.expect(128 + 9, &[]);
    assert_works(vm);

    let mut gdb = Session::start(vm, &commands);
    gdb.await_running("pending");
    gdb.end_by(Signal::KILL);
    await_state(vm, "running");
    assert_works(vm);
}

#[test]
fn qemu_can_be_read_but_not_run() {
    let vm = boot("qemu", "", IDLE);
    let output = vm.fclab("gdb vm").env("FCLAB_GDB", "/missing/gdb").finish();
    output.expect(125);
    assert_eq!(output.stderr().lines().count(), 1);
    assert_contains(&output.stderr(), "set FCLAB_GDB");

    let parts = ["can only read", "\"swapper/0", "use emulated-kvm or kvm", "stopped"];
    Session::start(&vm, &["print init_task.comm", "stepi"]).expect(0, &parts);
    assert_works(&vm);

    // This gdb does not heed SIGTERM. The folder is as if all of a session had been killed.
    let abandoned = vm.path(TMPDIR).join("fclab-gdb-earlier");
    fs::create_dir(&abandoned).and_then(|()| fs::write(abandoned.join("locked"), "")).unwrap();
    let busy = "shell echo busy; while kill -0 $PPID; do sleep 0.1; done";
    let mut gdb = Session::start(&vm, &[busy]);
    eventually("the shell", || gdb.log().contains("busy"));
    gdb.end_by(Signal::TERM);
    gdb.expect(143, &[]);
    assert_works(&vm);
}

#[test]
fn it_stops_at_a_fault_and_has_linuxs_commands() {
    let vm = Detached::new();
    vm.output("provider new p").expect(0);
    Command::new("make").arg("-sC").arg(vm.path("p")).finish().expect(0);
    let source = fs::read_to_string(vm.path("p/functions.fc.c")).unwrap();
    let line = 1 + source.lines().position(|it| it.contains("return -ERANGE;")).unwrap();
    let faulty = source.replace("return -ERANGE;", "return *(long *)amount + *counter->total;");
    fs::write(vm.path("p/functions.fc.c"), faulty).unwrap();
    let script = format!("for i in 1 2 3; do p/test; done; {IDLE}");
    vm.run(&vmm_engine(), "-a pti=on --wait-gdb --module p").sh(&script).finish().expect(0);

    let place = format!("functions.fc.c:{line}");
    let fault = ["a page fault at 0x65", "SIGSEGV", "amount=101) at ", &place];
    // The first fault comes while calls run freely, the second while one is stepped for a breakpoint
    // that it never reaches, and the third while fclab does not watch calls at all.
    let commands = [
        "continue",
        "print *counter->total",
        "print $lx_current().comm",
        "set $rax = 1",
        "break functions.fc.c:18 if amount == 101",
        "continue",
        "delete",
        "monitor fastcalls off",
        "continue",
        "watch jiffies",
        "info watchpoints",
        "lx-lsmod",
        "lx-symbols",
        "lx-ps",
    ];
    let between = ["$1 = 42", "$2 = \"test", "never goes on"];
    let after =
        ["no hardware watchpoints", "No watchpoints", " p ", "loaded the symbols", "kthreadd"];
    Session::start(&vm, &commands)
        .expect(0, &[&fault[..], &between, &fault, &fault, &after].concat());
    eventually("three kills", || vm.report("logs vm", 0)["kernel_event_count"] == 3);
    assert_eq!(vm.listing()["state"], "running");
}
