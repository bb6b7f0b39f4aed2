// SPDX-License-Identifier: MIT OR Apache-2.0

//! Each way to fail has its own error, and the next call works.

use std::arch::asm;
use std::hint::black_box;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use virtine::{Error, virtine};

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
enum Act {
    Behave,
    Read(u64),
    Jump(u64),
    WriteCode,
    WriteConstant,
    RunStack,
    Recurse,
    /// Makes a frame of this size without probing it, and writes to its bottom.
    Leap(u64),
    Undefined,
    Halt,
    DisableInterrupts,
    ReadCr3,
    In(u16),
    Out(u16),
    Kill,
    CreateFile,
    Spawn,
    Int80,
    Divide,
    Breakpoint,
    SingleStep,
    Spin,
    SpinOnRequests,
    Allocate(usize),
    Hoard,
    Abort,
    Exit,
}

fn recurse(depth: u64) -> u64 {
    if black_box(depth) == u64::MAX { 0 } else { black_box([recurse(depth + 1); 16])[3] }
}

const LIMIT: Duration = Duration::from_secs(2);

#[virtine(memory = 1 << 20, stack = 1 << 16, time_limit = LIMIT)]
fn misbehave(act: Act) -> u8 {
    static CONSTANT: [&str; 1] = ["relocated, then protected"];
    // SAFETY: none of it is safe, and the VM is there to contain it.
    unsafe {
        match act {
            Act::Behave => {}
            Act::Read(address) => asm!("cmp byte ptr [{}], 0", in(reg) address),
            Act::Jump(address) => asm!("jmp {}", in(reg) address),
            Act::WriteCode => asm!("mov byte ptr [rip], 0"),
            Act::WriteConstant => asm!("mov byte ptr [{}], 0", in(reg) &raw const CONSTANT),
            Act::RunStack => asm!("push 0xffffffffffffffc3", "call rsp", "add rsp, 8"),
            Act::Recurse => drop(recurse(0)),
            Act::Leap(size) => {
                asm!("sub rsp, {0}", "push 1", "lea rsp, [rsp + {0} + 8]", in(reg) size)
            }
            Act::Undefined => asm!("ud2"),
            Act::Halt => asm!("hlt"),
            Act::DisableInterrupts => asm!("cli"),
            Act::ReadCr3 => asm!("mov {}, cr3", out(reg) _),
            Act::In(port) => asm!("in al, dx", in("dx") port, out("al") _),
            Act::Out(port) => asm!("out dx, al", in("dx") port),
            Act::Kill => drop(libc::kill(1, 0)),
            Act::CreateFile => drop(std::fs::File::create("/dev/null")),
            Act::Spawn => drop(std::thread::spawn(|| ())),
            Act::Int80 => asm!("int 0x80", inout("eax") 20 => _),
            Act::Divide => asm!("div {}", in(reg) 0u64, out("rax") _, out("rdx") _),
            Act::Breakpoint => asm!("int3"),
            Act::SingleStep => asm!("push 0x102", "popfq", "nop", "nop"),
            Act::Spin => asm!("2: jmp 2b"),
            Act::SpinOnRequests => loop {
                libc::gettid();
            },
            Act::Allocate(bytes) => drop(black_box(Vec::<u8>::with_capacity(bytes))),
            Act::Hoard => loop {
                black_box(vec![1u8; 1000]).leak();
            },
            Act::Abort => std::process::abort(),
            Act::Exit => std::process::exit(3),
        }
    }
    7
}

macro_rules! gives {
    ($($test:ident { $($act:expr => $error:pat,)* })*) => {$(
        #[test]
        fn $test() {
            use {Act::*, Error::*};
            needs_kvm!();
            $(
                let result = misbehave($act);
                assert!(matches!(result, Err($error)), "{:?} gave {result:?}", $act);
                assert_eq!(misbehave(Behave).unwrap(), 7);
            )*
        }
    )*};
}

gives! {
    wild_pointers {
        Read(0) => WildPointer { address: Some(0), .. },
        Read(0xdead_0000_0000) => WildPointer { address: None, .. },
        Read(0xf000_0000) => WildPointer { address: Some(0xf000_0000), .. },
        Read(0xffff_ffff_8100_0000) => WildPointer { .. },
        Jump(0x1234) => WildPointer { address: Some(0x1234), at: 0x1234 },
        WriteCode => WildPointer { .. },
        WriteConstant => WildPointer { .. },
        RunStack => WildPointer { .. },
    }
    stack_overflow {
        Recurse => StackOverflow(0x10000),
    }
    illegal_instructions {
        Undefined => IllegalInstruction { .. },
    }
    privileged_instructions {
        Halt => PrivilegedInstruction { .. },
        DisableInterrupts => PrivilegedInstruction { .. },
        ReadCr3 => PrivilegedInstruction { .. },
        Out(14) => PrivilegedInstruction { .. },
        Out(0x3f8) => PrivilegedInstruction { .. },
        Out(0xe0) => PrivilegedInstruction { .. },
        In(0xe0) => PrivilegedInstruction { .. },
    }
    system_calls {
        Kill => SystemCall(62),
        CreateFile => SystemCall(257),
        Spawn => SystemCall(_),
        Int80 => SystemCall(20),
    }
    other_exceptions {
        Divide => Exception { vector: 0, .. },
        Breakpoint => Exception { vector: 3, .. },
        SingleStep => Exception { vector: 1, .. },
    }
    endless_loops {
        Spin => TimedOut(LIMIT),
        SpinOnRequests => TimedOut(LIMIT),
    }
    exhausted_heap {
        Allocate(1 << 20) => OutOfMemory { limit: 0x10_0000, .. },
        Allocate(1 << 60) => OutOfMemory { .. },
        Hoard => OutOfMemory { .. },
    }
    endings {
        Abort => Aborted,
        Exit => Exited(3),
    }
}

#[test]
fn no_frame_jumps_from_the_stack_onto_other_memory() {
    needs_kvm!();
    let near = (1..64).map(|step| step << 18);
    let far = (24..64).map(|power| 1 << power);
    let upwards = (1..16).map(|step: u64| (step << 19).wrapping_neg());
    for size in near.chain(far).chain(upwards) {
        let result = misbehave(Act::Leap(size));
        assert!(matches!(result, Err(Error::StackOverflow(_))), "{size:#x}: {result:?}");
    }
    assert_eq!(misbehave(Act::Leap(0x4000)).unwrap(), 7);
}

#[test]
fn a_short_limit_holds_beside_a_long_one_and_with_all_signals_blocked() {
    #[virtine(time_limit = Duration::from_millis(20))]
    fn spin() {
        loop {
            std::hint::spin_loop();
        }
    }
    #[virtine(time_limit = Duration::MAX)]
    fn unlimited() {
        virtine::hypercall(0, &[], &mut []).unwrap();
    }
    needs_kvm!();
    // SAFETY: a signal set is plain data, and the mask is that of this test's thread.
    unsafe {
        let mut all = std::mem::zeroed();
        libc::sigfillset(&raw mut all);
        libc::pthread_sigmask(libc::SIG_BLOCK, &raw const all, std::ptr::null_mut());
    }
    let mut grants = virtine::Grants::new();
    grants.serve(0, |_| {
        assert!(matches!(spin(), Err(Error::TimedOut(_))));
        Ok(Vec::new())
    });
    (0..5).for_each(|_| unlimited::with(&mut grants).unwrap());
}

#[test]
fn a_limit_holds_after_a_burst_of_calls() {
    needs_kvm!();
    // Calls in such a row do not read the clock.
    (0..100).for_each(|_| assert_eq!(misbehave(Act::Behave).unwrap(), 7));
    let start = std::time::Instant::now();
    assert!(matches!(misbehave(Act::Spin), Err(Error::TimedOut(LIMIT))));
    assert!(start.elapsed() >= LIMIT);
}
