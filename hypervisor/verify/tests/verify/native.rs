// SPDX-License-Identifier: MIT OR Apache-2.0

//! Runs compiled code in this process, laid out as the kernel would, between guard pages.

use std::arch::asm;
use std::cell::Cell;
use std::{mem, ptr, slice};

use fclab_verify::Verified;
use iced_x86::{Decoder, Instruction, Mnemonic, Register};

use crate::random::Random;

const SLOT_SIZE: usize = 16 << 20;
const TRAP_FLAG: u64 = 0x100;

thread_local! {
    /// The start of the slot, and the steps taken in it.
    static STEPS: Cell<(usize, usize)> = const { Cell::new((0, 0)) };
}

pub struct Instance<'a> {
    function: &'a Verified,
    slot: *mut u8,
}

extern "C" fn count_step(_: i32, _: *mut libc::siginfo_t, context: *mut libc::ucontext_t) {
    // SAFETY: the kernel passes the interrupted context.
    let rip =
        unsafe { (*context).uc_mcontext.gregs[libc::REG_RIP as usize] }.cast_unsigned() as usize;
    let (slot, steps) = STEPS.get();
    STEPS.set((slot, steps + usize::from(rip.wrapping_sub(slot) < SLOT_SIZE)));
}

impl<'a> Instance<'a> {
    pub fn new(function: &'a Verified) -> Self {
        Self::with_code(function, function.code())
    }

    fn with_code(function: &'a Verified, code: &[u8]) -> Self {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        // SAFETY: all of this is inside the new mapping. The handler touches only a `Cell`.
        unsafe {
            let slot = libc::mmap(ptr::null_mut(), SLOT_SIZE, libc::PROT_NONE, flags, -1, 0);
            let fill = |offset: u64, size: usize, contents: &[u8]| {
                let start = slot.add(offset as usize);
                assert_eq!(libc::mprotect(start, size, libc::PROT_READ | libc::PROT_WRITE), 0);
                ptr::copy(contents.as_ptr(), start.cast(), contents.len());
            };
            fill(0, code.len(), code);
            assert_eq!(libc::mprotect(slot, code.len(), libc::PROT_READ | libc::PROT_EXEC), 0);
            for region in &function.regions {
                fill(region.offset, region.mapped_bytes as usize, &region.contents);
            }
            let mut action: libc::sigaction = mem::zeroed();
            (action.sa_sigaction, action.sa_flags) =
                (count_step as *const () as _, libc::SA_SIGINFO);
            libc::sigaction(libc::SIGTRAP, &action, ptr::null_mut());
            Self { function, slot: slot.cast() }
        }
    }

    pub fn region(&mut self, name: &str) -> &mut [u8] {
        let region = self.function.regions.iter().find(|it| it.name == name).unwrap();
        // SAFETY: it is mapped, and no call can run while it is borrowed.
        unsafe {
            slice::from_raw_parts_mut(self.slot.add(region.offset as usize), region.size_bytes)
        }
    }

    /// Checks that the registers of the caller are kept.
    pub fn call(&mut self, arguments: [u64; 4]) -> u64 {
        self.call_with_flags(arguments, 0)
    }

    /// Also counts its instructions, and holds them to the bound.
    pub fn step_through(&mut self, arguments: [u64; 4]) -> (u64, usize) {
        STEPS.set((self.slot as usize, 0));
        let result = self.call_with_flags(arguments, TRAP_FLAG);
        let steps = STEPS.get().1;
        assert!((2..=self.function.max_instructions).contains(&steps), "{steps} steps");
        (result, steps)
    }

    fn call_with_flags(&mut self, [a, b, c, d]: [u64; 4], flags: u64) -> u64 {
        let (mut result, mut changed, mut kept) = (0, flags, [12u64, 13, 14, 15]);
        // SAFETY: the function follows the C ABI and stays in its slot, which is what is being tested.
        unsafe {
            asm!(
                "push rbx", "push rbp", "mov ebx, 3", "mov ebp, 5",
                "pushfq", "or [rsp], r9", "popfq",
                "call r10",
                "pushfq", "and qword ptr [rsp], ~0x100", "popfq",
                "xor rbx, 3", "xor rbp, 5", "or rbx, rbp", "mov r9, rbx", "pop rbp", "pop rbx",
                in("r10") self.slot, inout("r9") changed, inout("rax") result,
                in("rsi") a, in("rdx") b, in("rcx") c, in("r8") d,
                inout("r12") kept[0], inout("r13") kept[1], inout("r14") kept[2], inout("r15") kept[3],
                clobber_abi("C"),
            );
        }
        assert_eq!((changed, kept), (0, [12, 13, 14, 15]));
        result
    }
}

impl Drop for Instance<'_> {
    fn drop(&mut self) {
        // SAFETY: this value owns the mapping.
        unsafe { libc::munmap(self.slot.cast(), SLOT_SIZE) };
    }
}

/// Runs it with each branch going a fixed, random way. An access without a mask would fault.
pub fn mispredict(function: &Verified, random: &mut Random) {
    let all: Vec<Instruction> = Decoder::new(64, function.code(), 0).into_iter().collect();
    let bytes = |it: &Instruction| it.ip() as usize..it.next_ip() as usize;
    // Without its jumps back, it can run off its end.
    let ret = all.iter().position(|it| it.mnemonic() == Mnemonic::Ret).unwrap();
    let undoes =
        |it: &&Instruction| it.mnemonic() == Mnemonic::Pop || it.op0_register() == Register::RSP;
    let first = all[..ret].iter().rev().take_while(undoes).last().unwrap_or(&all[ret]);
    let epilogue = &function.code()[bytes(first).start..bytes(&all[ret]).end];
    for _ in 0..4 {
        let mut code = [&function.code()[..function.code().len() - 1], epilogue].concat();
        for it in &all {
            let (is_branch, place) = (it.is_jcc_short_or_near(), bytes(it));
            let goes_back = (1..=it.ip()).contains(&it.near_branch_target());
            let divides = matches!(it.mnemonic(), Mnemonic::Div | Mnemonic::Idiv);
            if goes_back || divides || is_branch && random.below(4) > 0 {
                code[place].fill(0x90);
            } else if is_branch {
                let jump: &[u8] = if it.len() == 2 { &[0xeb] } else { &[0x90, 0xe9] };
                code[place][..jump.len()].copy_from_slice(jump);
            }
        }
        let mut wild = Instance::with_code(function, &code);
        for _ in 0..4 {
            wild.call(random.arguments());
        }
    }
}
