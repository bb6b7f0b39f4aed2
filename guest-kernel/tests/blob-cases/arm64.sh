# SPDX-License-Identifier: GPL-2.0-only
# shellcheck shell=bash
#
# The cases of ../blob-checker for arm64.

# What gcc makes of ordinary C, and assembly that keeps the convention.
helper='static noinline long g(volatile long *p, long a, long b, long c, long d, long e, long f, long h, long i)
	{ return *p += a * b + c * d + e * f + h * i; }'
c_case table_and_helper '' \
	'static const char t[] = "abcdefgh"; static noinline long g(long x) { return t[x & 7]; }' \
	'return g(x) + g(x + 1);'
c_case frame_that_fits '' '' 'volatile char b[900]; b[x] = 1; return b[0];'
c_case stack_arguments '' "$helper" \
	'if (!x) return 0; long s = x; while (x--) s += g(c, s, x, s ^ x, *(long *)c, 1 + s, x * s, s, x); return s;'
c_case aligned_local '' "$helper" 'volatile long b[9] __aligned(128); b[x] = 1; return g(b, x, x, x, x, x, x, x, b[1]);'
c_case atomics '' '' '__sync_synchronize(); return __atomic_fetch_add((long *)c, x, __ATOMIC_SEQ_CST);'
c_case recursion '' 'static long g(long x) { return x < 2 ? x : g(x - 1) * g(x - 2) + 1; }' 'return g(x & 7);'
c_case no_return '' 'static noinline __noreturn void g(void) { __builtin_trap(); }' 'if (x) g(); return 0;'
asm_case saved_by_mov '' 'mov x9, x19; add x19, x19, #1; mov x19, x9'
asm_case saved_in_frame '' 'stp x19, x30, [sp, #-16]!; bl 1f; ldp x19, x30, [sp], #16; ret; 1: mov x19, #0'
asm_case counter_and_flags '' 'mrs x0, cntvct_el0; msr nzcv, xzr'
asm_case exempt '' '.set f.unchecked, 1; msr daifclr, #2; sub sp, sp, #16'

asm_case lost_register 'x19 is not restored.*: ldr x19, \[x0\] \(lost_register.fc.S:4\)' 'ldr x19, [x0]'
asm_case lost_half 'x20 is not restored' 'mov w20, w20'
asm_case lost_platform_register 'x18 is not restored' 'mov x18, x0'
asm_case lost_in_a_pair 'x21 is not restored' 'ldp x0, x21, [x1]'
asm_case lost_by_write_back 'x22 is not restored' 'ldr x0, [x22], #8'
asm_case lost_by_exclusive 'x23 is not restored' 'stxr w23, x0, [x1]'
asm_case lost_on_one_path 'x24 is not restored' \
	'str x24, [sp, #-16]!; mov x24, #1; cbz x1, 1f; ldr x24, [sp]; 1: add sp, sp, #16'
asm_case restored_in_wrong_order 'x(19|20) is not restored' 'stp x19, x20, [sp, #-16]!; ldp x20, x19, [sp], #16'
asm_case saved_copy_overwritten 'x19 is not restored' 'str x19, [sp, #-16]!; str wzr, [sp, #4]; ldr x19, [sp], #16'
asm_case lost_return_address 'return' 'bl 1f; ret; 1: nop'
asm_case unbalanced_stack 'stack' 'sub sp, sp, #16'

asm_case neon 'vector register.*v0' 'movi v0.16b, #0'
asm_case float 'vector register.*d8' 'fmov d8, x0'
asm_case fp_control 'vector register.*fpcr' 'mrs x0, fpcr'
asm_case sve 'vector register.*cntb' '.arch_extension sve; cntb x0'
asm_case current_task 'thread register' 'mrs x0, sp_el0'
asm_case per_cpu 'thread register' 'mrs x0, tpidr_el1'
asm_case interrupts_on 'forbidden instruction: msr daifclr' 'msr daifclr, #2'
asm_case pan_off 'forbidden instruction: msr pan' '.arch_extension pan; msr pan, #0'
asm_case return_address_register 'forbidden instruction: msr elr_el1' 'msr elr_el1, x0'
asm_case system_call 'forbidden instruction: svc' 'svc #0'
asm_case many_registers 'forbidden instruction: ld64b' '.arch armv8.7-a+ls64; ld64b x16, [x0]'
asm_case user_access 'access to user memory' 'ldtr x0, [x1]'
asm_case signed_return 'pointer authentication' 'paciasp; autiasp'
c_case function_pointer 'indirect branch' '' 'return ((long (*)(void))x)() + 1;'

c_case large_frame 'stack frame of 2[0-9]{3} bytes' '' 'volatile char b[2048]; b[x] = 1; return b[0];'
c_case variable_frame 'stack frame of variable size' '' 'volatile char b[x]; b[0] = 1; return b[0];'
c_case static_variable 'writable data in .bss' 'static long n;' 'return n++;'
c_case kernel_function 'printk' 'int _printk(const char *, ...);' 'return _printk("x");'
