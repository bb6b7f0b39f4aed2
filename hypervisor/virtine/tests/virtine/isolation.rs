// SPDX-License-Identifier: MIT OR Apache-2.0

//! A call sees nothing of an earlier one, or of the host.
//!
//! Each test has options of its own, and so a pool of its own with one VM that all its calls use.

use std::arch::x86_64::{__cpuid_count, _xgetbv};
use std::arch::{asm, naked_asm};
use std::cell::Cell;
use std::hint::black_box;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::{env, slice};

use virtine::{Arg, Error, Grants, Hypercall, Image, Options, Pool, Reset, virtine};

const SECRET: u8 = 0xa5;

/// Counts the secret in `bytes` without regard for whether they are initialised.
fn count(start: *const u8, length: usize) -> usize {
    // SAFETY: in a virtine, the stack and the heap are mapped throughout.
    let bytes = unsafe { slice::from_raw_parts(black_box(start), length) };
    bytes.chunks(64).filter(|chunk| **chunk == [SECRET; 64]).count()
}

/// Counts secrets in its statics, stack and heap, and then leaves `pages` of them.
fn look_then_leave(pages: usize, fail: bool) -> usize {
    static STATIC: AtomicU64 = AtomicU64::new(0);
    thread_local!(static LOCAL: Cell<usize> = const { Cell::new(0) });
    #[inline(never)]
    fn on_stack() {
        black_box([SECRET; 20_000]);
    }
    let mut heap = Vec::<u8>::with_capacity(pages * 4096);
    let below = (&raw const heap).cast::<u8>().wrapping_sub(40_000);
    let found = usize::from(STATIC.swap(1, Relaxed) != 0) + LOCAL.replace(1);
    let found = found + count(below, 40_000) + count(heap.as_ptr(), heap.capacity());
    heap.resize(pages * 4096, SECRET);
    black_box(heap).leak();
    on_stack();
    assert!(!fail);
    found
}

#[test]
fn memory_is_reset() {
    #[virtine(keep = 1)]
    fn visit(pages: usize, fail: bool) -> usize {
        look_then_leave(pages, fail)
    }
    #[virtine(keep = 1)]
    fn visit_twice() -> usize {
        look_then_leave(1, false) + look_then_leave(1, false)
    }
    needs_kvm!();
    assert!(visit_twice().unwrap() > 100, "the probe finds nothing even without a reset");
    // 5,000 pages overflow KVM's ring, and the run of small calls has the list of pages dropped.
    for pages in [1, 1, 300, 300, 5000, 5000].into_iter().chain([1; 12]).chain([300, 300, 1]) {
        assert_eq!(visit(pages, false).unwrap(), 0, "with {pages} pages");
    }
    visit(10, true).unwrap_err();
    assert_eq!(visit(10, false).unwrap(), 0);
}

#[test]
fn memory_is_reset_in_the_background() {
    #[virtine(reset = Reset::Background)]
    fn visit() -> usize {
        look_then_leave(70, false)
    }
    needs_kvm!();
    assert!((0..200).all(|_| visit().unwrap() == 0));
}

fn own_pool<const N: usize>(functions: [*const (); N]) -> (Pool, [virtine::Function; N]) {
    let image = Image::own().unwrap();
    let functions = functions.map(|function| image.function_at(function).unwrap());
    (Pool::new(&image, Options::new()).unwrap(), functions)
}

#[test]
fn what_only_the_host_wrote_is_reset() {
    extern "C" fn ignore(buffer: *mut u8) {
        // SAFETY: the handler below writes to the buffer.
        unsafe { libc::syscall(Hypercall::custom(0).number().into(), buffer) };
    }
    extern "C" fn look(buffer: *const u8, length: usize) -> usize {
        count(buffer, length)
    }
    needs_kvm!();
    let (pool, [ignore, look]) = own_pool([ignore as _, look as _]);
    let mut grants = Grants::new();
    grants.handle(Hypercall::custom(0), |request| {
        request.bytes_mut(request.args()[0], 8192).map(|bytes| bytes.fill(SECRET)).map(|()| 0)
    });
    let args = &mut [Arg::Out(&mut [0; 8192]), Arg::In(&[SECRET; 8192])];
    pool.call_with(&mut grants, ignore, args).unwrap();
    assert!(matches!(&args[0], Arg::Out(bytes) if **bytes == [SECRET; 8192]));
    assert_eq!(pool.call(look, &mut [Arg::Out(&mut [0; 16384]), Arg::Int(16384)]).unwrap(), 0);
    // Small buffers lie on the stack.
    assert_eq!(pool.call(look, &mut [Arg::In(&[SECRET; 128]), Arg::Int(128)]).unwrap(), 2);
    assert_eq!(pool.call(look, &mut [Arg::Out(&mut [SECRET; 128]), Arg::Int(128)]).unwrap(), 0);
}

#[test]
fn freed_memory_comes_back_as_zeros() {
    #[virtine]
    fn reuse() -> bool {
        (0..3).all(|_| {
            let mut block = black_box(vec![0u8; 40 << 20]);
            let was_zero = block[1 << 20] == 0;
            block[1 << 20] = SECRET;
            black_box(block);
            was_zero
        })
    }
    needs_kvm!();
    assert!(reuse().unwrap());
}

#[test]
fn a_call_that_returns_in_32_bit_mode_leaves_the_next_one_in_64() {
    /// Returns to Linux's 32-bit code segment, which PVM has whatever the guest's GDT says.
    #[unsafe(naked)]
    extern "C" fn narrow() {
        naked_asm!("pop rax", "push 0x23", "push rax", "retfq")
    }
    #[unsafe(naked)]
    extern "C" fn code_segment() {
        naked_asm!("mov eax, cs", "ret")
    }
    needs_kvm!();
    let (pool, [narrow, code_segment]) = own_pool([narrow as _, code_segment as _]);
    drop(pool.call(narrow, &mut []));
    assert_eq!(pool.call(code_segment, &mut []).unwrap(), 0x33);
}

const XSAVE_AT: usize = 256;

/// Stores every general register, the flags, the segments and the XSAVE state at `rdi`.
#[unsafe(naked)]
extern "C" fn dump(to: *mut u8) {
    naked_asm!(
        ".set .Lat, 0",
        ".irp r, rax,rbx,rcx,rdx,rsi,rdi,rbp,rsp,r8,r9,r10,r11,r12,r13,r14,r15",
        "mov [rdi + .Lat], \\r",
        ".set .Lat, .Lat + 8",
        ".endr",
        ".irp r, cs,ss,ds,es,fs,gs",
        "mov word ptr [rdi + .Lat], \\r",
        ".set .Lat, .Lat + 2",
        ".endr",
        "pushfq",
        "pop qword ptr [rdi + 144]",
        "rdfsbase rax",
        "mov [rdi + 152], rax",
        "rdgsbase rax",
        "mov [rdi + 160], rax",
        "mov eax, -1",
        "mov edx, -1",
        "xsave64 [rdi + {xsave}]",
        "ret",
        xsave = const XSAVE_AT,
    )
}

/// Changes all that `dump` stores. `rsi` has the bits of XCR0 for AVX and AVX-512, and `rdx` says
/// whether there are protection keys. It ends in a refused hypercall if `rcx` is set.
#[unsafe(naked)]
extern "C" fn soil(to: *mut u8, avx: u64, keys: u64, fail: u64) {
    naked_asm!(
        "mov [rdi + 200], rcx",
        ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15",
        "pcmpeqd xmm\\n, xmm\\n",
        "test esi, esi",
        "jz 2f",
        "vinsertf128 ymm\\n, ymm\\n, xmm\\n, 1",
        "2:",
        ".endr",
        "test sil, 0x80",
        "jz 4f",
        ".irp n, 0,15,16,31",
        "vpternlogd zmm\\n, zmm\\n, zmm\\n, 0xff",
        ".endr",
        "kxnorw k1, k1, k1",
        "4: fldpi",
        "push 0x7fa0",
        "ldmxcsr [rsp]",
        "pop rax",
        "test edx, edx",
        "jz 3f",
        "mov eax, 0xfffffffc",
        "xor ecx, ecx",
        "xor edx, edx",
        "wrpkru",
        "3: mov eax, ss",
        ".irp r, ds,es,fs,gs",
        "mov \\r, eax",
        ".endr",
        "wrfsbase rdi",
        "wrgsbase rdi",
        ".irp r, rbx,rcx,rdx,rsi,rbp,r8,r9,r10,r11,r12,r13,r14,r15",
        "mov \\r, -1",
        ".endr",
        "std",
        "cmp qword ptr [rdi + 200], 0",
        "jz {dump}",
        "xor eax, eax",
        "syscall",
        dump = sym dump,
    )
}

#[test]
fn registers_are_reset() {
    #[allow(unused_unsafe, reason = "older compilers need it")]
    extern "C" fn features() -> u64 {
        // SAFETY: a virtine always has XSAVE.
        unsafe { _xgetbv(0) & 0x84 | u64::from(__cpuid_count(7, 0).ecx & 16) }
    }
    needs_kvm!();
    let (pool, [dump, soil, features]) = own_pool([dump as _, soil as _, features as _]);
    let state = |function, [first, second, third]: [u64; 3]| {
        let mut bytes = vec![0; 16384];
        let mut args = [Arg::Out(&mut bytes), Arg::Int(first), Arg::Int(second), Arg::Int(third)];
        pool.call(function, &mut args)?;
        // A CPU may count a component as in use though it has its initial value. XSAVE stores the
        // value either way.
        bytes[XSAVE_AT + 512..][..8].fill(0);
        Ok::<_, Error>(bytes)
    };
    let fresh = state(dump, [0; 3]).unwrap();
    let features = pool.call(features, &mut []).unwrap();
    for fail in [0, 1] {
        match state(soil, [features & 0x84, features & 16, fail]) {
            Ok(soiled) => {
                // rbp, ds, gs, the flags, both bases, MXCSR, st0 and xmm15.
                let vector = [24, 36, 400].map(|offset| XSAVE_AT + offset);
                for at in [48, 132, 138, 144, 152, 160].into_iter().chain(vector) {
                    let field = at..at + if (128..144).contains(&at) { 2 } else { 4 };
                    assert_ne!(soiled[field.clone()], fresh[field], "{at} was never soiled");
                }
            }
            Err(error) => assert!(fail == 1 && matches!(error, Error::Refused { .. }), "{error}"),
        }
        let after = state(dump, [0; 3]).unwrap();
        let differing: Vec<_> = (0..fresh.len()).filter(|&at| after[at] != fresh[at]).collect();
        assert_eq!(differing, [0usize; 0]);
    }
}

#[test]
fn the_host_is_out_of_sight() {
    static CHANGED: AtomicU64 = AtomicU64::new(1);
    #[virtine]
    fn surroundings() -> (u64, usize, Vec<String>) {
        (CHANGED.swap(3, Relaxed), env::vars_os().count(), env::args().collect())
    }
    #[virtine]
    fn peek(address: usize) -> u8 {
        let byte;
        // SAFETY: it is not, and the VM is there to contain it.
        unsafe { asm!("mov {}, [{}]", out(reg_byte) byte, in(reg) address) };
        byte
    }
    needs_kvm!();
    CHANGED.store(2, Relaxed);
    assert_ne!(env::vars_os().count(), 0);
    assert_eq!(surroundings().unwrap(), (1, 0, vec!["virtine".into()]));
    assert_eq!(CHANGED.load(Relaxed), 2);
    let heap = Box::new(SECRET);
    for address in [(&raw const *heap).addr(), (&raw const heap).addr(), CHANGED.as_ptr().addr()] {
        assert!(matches!(peek(address), Err(Error::WildPointer { .. })));
    }
}
