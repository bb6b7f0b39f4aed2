# SPDX-License-Identifier: GPL-2.0-only
# shellcheck shell=bash
#
# The cases of ../blob-checker for x86-64.

# shellcheck disable=SC2016  # A $ is for the assembler.
c_case table_and_helper '' \
	'static const char t[] = "abcdefgh"; static noinline long g(long x) { return t[x & 7]; }' \
	'return g(x) + g(x + 1);'
c_case frame_that_fits '' '' 'volatile char b[900]; b[x] = 1; return b[0];'
asm_case non_temporal '' 'endbr64; movnti %rsi, (%rdi); sfence'

# What gcc makes of ordinary C, and assembly that keeps the convention.
helper='static noinline long g(volatile long *p, long a, long b, long c, long d, long e, long f, long h)
	{ return *p += a * b + c * d + e * f + h; }'
c_case stack_arguments '' "$helper" \
	'if (!x) return 0; long s = x; while (x--) s += g(c, s, x, s ^ x, *(long *)c, 1 + s, x * s, s); return s;'
c_case aligned_local '' "$helper" 'volatile long b[9] __aligned(128); b[x] = 1; return g(b, x, x, x, x, x, x, b[1]);'
c_case barrier '' '' '__sync_synchronize(); return x;'
c_case cpuid '' '' 'int a = 0, b; asm("cpuid" : "+a" (a), "=b" (b) : : "rcx", "rdx"); return b;'
c_case recursion '' 'static long g(long x) { return x < 2 ? x : g(x - 1) * g(x - 2) + 1; }' 'return g(x & 7);'
c_case no_return '' 'static noinline __noreturn void g(void) { __builtin_trap(); }' 'if (x) g(); return 0;'
c_case unreachable '' '' \
	'switch (x) { case 1: return *(int *)c; case 2: return *(long *)c; case 9: return 3; } __builtin_unreachable();'
c_case inserted_ud2 '' '' 'if (x > 100) asm volatile("ud2"); return x;'
asm_case saved_by_mov '' 'endbr64; mov %rbx, %r8; xor %eax, %eax; cpuid; mov %r8, %rbx'
asm_case saved_in_frame '' 'endbr64; enter $16, $0; mov %r12, -8(%rbp); inc %r12; mov -8(%rbp), %r12; leave'
asm_case own_convention '' 'endbr64; push %rbx; call 1f; pop %rbx; ret; 1: inc %rbx'
asm_case backward_copy '' 'endbr64; std; rep movsb; cld'
asm_case exempt '' '.set f.unchecked, 1; endbr64; rdmsr; push %rax'

asm_case lost_register 'rbp is not restored.*: mov \(%rdi\),%rbp \(lost_register.fc.S:4\); push' 'endbr64; mov (%rdi), %rbp'
asm_case lost_byte 'rbx is not restored.*: sete %bh' 'endbr64; sete %bh'
asm_case lost_unnamed 'rbx is not restored.*: cpuid' 'endbr64; cpuid'
asm_case lost_by_exchange 'r13 is not restored' 'endbr64; lock xadd %r13, (%rdi)'
asm_case lost_on_one_path 'r15 is not restored' \
	'endbr64; push %r15; inc %r15; test %esi, %esi; jz 1f; pop %r15; ret; 1: add $8, %rsp'
asm_case lost_in_loop 'r14 is not restored' 'endbr64; mov %r14, %r8; 1: mov %r8, %r14; inc %r8; loop 1b'
asm_case lost_in_callee 'r12 is not restored.*: inc %r12' 'endbr64; call 1f; ret; 1: inc %r12'
asm_case popped_in_wrong_order 'rbx is not restored' 'endbr64; push %rbx; push %rbp; pop %rbx; pop %rbp'
asm_case saved_copy_overwritten 'rbx is not restored' 'endbr64; push %rbx; movl $0, 4(%rsp); pop %rbx'
asm_case saved_below_a_call 'rbx is not restored' \
	'endbr64; mov %rbx, -8(%rsp); call 1f; mov -8(%rsp), %rbx; 1: nop'
c_case missing_clobber 'rbx is not restored' '' 'asm volatile("xor %ebx, %ebx"); return 0;'

asm_case extra_push 'unbalanced stack: ret' 'endbr64; test %esi, %esi; jz 1f; pushfq; 1: nop'
asm_case extra_pop 'unbalanced stack: pop' 'endbr64; pop %rax'
asm_case ret_that_pops 'unbalanced stack: ret \$0x8' 'endbr64; ret $8'
asm_case push_in_loop 'stack frame of 1032 bytes' 'endbr64; mov %rsp, %r8; 1: push %rax; loop 1b; mov %r8, %rsp'
asm_case frame_by_enter 'stack frame of 2056 bytes' 'endbr64; enter $2048, $0; leave'
asm_case deep_calls 'calls need 5048 bytes' \
	'endbr64; .rept 5; sub $1000, %rsp; call 1f; add $1000, %rsp; ret; 1: ; .endr'
asm_case other_stack 'RSP is loaded' 'endbr64; xchg %rsi, %rsp; xchg %rsi, %rsp'
asm_case half_of_rsp 'RSP is loaded' 'endbr64; sub $8, %esp; add $8, %esp'
asm_case leave_without_frame 'RSP is loaded' 'endbr64; leave'
asm_case return_address 'return address is overwritten' 'endbr64; mov %rsi, (%rsp)'
asm_case direction_flag 'direction flag is left set: std' 'endbr64; std'

asm_case off_the_end 'runs off its end: nop' 'endbr64; jmp 1f; ret; 1: nop; SYM_FUNC_END(f); .type g, @function; g: endbr64'
asm_case into_data 'into data or an instruction' 'endbr64; jz 1f; .pushsection .rodata; 1: ret; .popsection'
asm_case into_instruction 'into data or an instruction' 'endbr64; jz 1f + 1; 1: mov $0xc3fb, %eax'
asm_case through_data 'no instruction' 'endbr64; .byte 0x06'

forbidden=(cli clac 'mov %si, %ds' 'pop %fs' 'wrfsbase %rsi' 'lss (%rdi), %eax' 'mov %rsi, %cr4' 'mov %rsi, %dr7'
	wrmsr xsetbv 'lidt (%rdi)' 'ltr %si' wbinvd 'out %al, $0x80' vmcall)
for i in "${!forbidden[@]}"; do
	asm_case "forbidden_$i" "forbidden instruction: ${forbidden[i]%% *}" "endbr64; ${forbidden[i]}"
done

c_case pointer_table 'relocation R_X86_64_64' \
	'static const char *const t[] = { "a", "b", "c" };' 'return t[x][0];'
c_case kernel_variable 'relocation .* against jiffies' 'extern long jiffies;' 'return jiffies;'
asm_case absolute_address 'relocation R_X86_64_32S' 'endbr64; movq f, %rax'

c_case kernel_call 'call out of the blob, to schedule' 'void schedule(void);' 'schedule(); return 0;'
c_case hidden_memcpy 'call out of the blob, to memcpy' '' '__builtin_memcpy(c, c + 512, x); return 0;'
c_case function_pointer 'indirect branch' '' 'return ((long (*)(void))x)() + 1;'
asm_case relative_call 'call out of the blob, to 0x' 'endbr64; call . + 0x10000'

c_case sse 'vector register.*xmm0' '' 'asm volatile("pxor %xmm0, %xmm0"); return 0;'
asm_case avx 'vector register.*ymm1' 'endbr64; vmovntdq %ymm1, (%rdi)'
asm_case x87 'vector register.*fld1' 'endbr64; fld1'

c_case large_frame 'stack frame of 2[0-9]{3} bytes' '' 'volatile char b[2048]; b[x] = 1; return b[0];'
c_case variable_frame 'stack frame of variable size' '' 'volatile char b[x]; b[0] = 1; return b[0];'
asm_case frame_by_lea 'stack frame of 4096 bytes' 'endbr64; leaq -4096(%rsp), %rsp'

c_case static_variable 'writable data in .bss' 'static long n;' 'return n++;'
asm_case per_cpu 'FS or GS' 'endbr64; movq %gs:8, %rax'
asm_case interrupts_on 'forbidden instruction: sti' 'endbr64; sti'
asm_case no_endbr 'does not start with endbr64' 'nop'
