// SPDX-License-Identifier: MIT OR Apache-2.0
/* Registers that the ABI keeps are kept, and the others give nothing away. */

#include "selftest.h"

struct registers {
	unsigned long kept[6];
	unsigned long scratch[6];
	unsigned long rcx, r11, flags;
};

/*
 * Calls `index` with the kept and scratch registers of `regs`, and updates it.
 * Returns the address after the SYSCALL.
 */
static unsigned long call_with_registers(unsigned long index, struct registers *regs)
{
	unsigned long rax = nr;

	__asm__ volatile(".irp reg, rbx, rbp, r12, r13, r14, r15, rcx; push %%\\reg; .endr\n"
			 ".irp reg, rbx, rbp, r12, r13, r14, r15, rsi, rdx, r8, r9, r10\n"
			 "	mov (%%rcx), %%\\reg; add $8, %%rcx\n"
			 ".endr\n"
			 "syscall\n"
			 "1: pop %%rax; pushfq\n"
			 ".irp reg, rbx,rbp,r12,r13,r14,r15, rsi,rdx,r8,r9,r10,rdi, rcx, r11\n"
			 "	mov %%\\reg, (%%rax); add $8, %%rax\n"
			 ".endr\n"
			 "pop (%%rax)\n"
			 ".irp reg, r15, r14, r13, r12, rbp, rbx; pop %%\\reg; .endr\n"
			 "lea 1b(%%rip), %%rax"
			 : "+a"(rax), "+D"(index), "+c"(regs)
			 :
			 : "rdx", "rsi", "r8", "r9", "r10", "r11", "memory", "cc");
	return rax;
}

static void test_general(unsigned long index, const char *what)
{
	struct registers before = { .kept = { -1, -2, -3, -4, -5, -6 },
				    .scratch = { 5, 8, 3, 4, 5 } };
	struct registers after = before, zero = { 0 };
	unsigned long after_syscall = call_with_registers(index, &after);

	check(!memcmp(after.kept, before.kept, sizeof(after.kept)),
	      "%s keeps rbx, rbp, r12-r15", what);
	check(!memcmp(after.scratch, zero.scratch, sizeof(after.scratch)) &&
	      after.rcx == after_syscall && after.r11 == after.flags,
	      "%s leaves only zeros, RIP and RFLAGS in the others", what);
}

#define XSAVE_SIZE 4096
#define XMM_AREA 160
#define YMM_AREA 576
#define XSAVE_HEADER 512

/* x87, SSE and AVX, as far as the CPU has them; every x86-64 has FXSAVE. */
static void test_vector(unsigned long index, const char *what)
{
	static _Alignas(64) unsigned char set[XSAVE_SIZE], before[XSAVE_SIZE], after[XSAVE_SIZE];
	bool avx = __builtin_cpu_supports("avx");
	unsigned long slot = 1;
	long number = nr;

	if (avx)
		__asm__ volatile("xsave %0" : "+m"(set) : "a"(7), "d"(0));
	else
		__asm__ volatile("fxsave %0" : "+m"(set));
	for (int i = 0; i < 256; i++)
		set[XMM_AREA + i] = set[YMM_AREA + i] = i + 1;
	set[XSAVE_HEADER] |= 7;

#define WITH_STATE(restore, save) ({							\
	__asm__ volatile("mov $7, %%eax; xor %%edx, %%edx;"				\
			 restore " %[set];" save " %[before];"				\
			 "mov %[nr], %%rax; mov $64, %%edx; syscall;"			\
			 "mov $7, %%eax; xor %%edx, %%edx;" save " %[after]"		\
			 : [before] "+m"(before), [after] "+m"(after),			\
			   "+D"(index), "+S"(slot)					\
			 : [set] "m"(set), [nr] "r"(number)				\
			 : "rax", "rcx", "rdx", "r8", "r9", "r10", "r11",		\
			   "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6",	\
			   "xmm7", "xmm8", "xmm9", "xmm10", "xmm11", "xmm12", "xmm13",	\
			   "xmm14", "xmm15");						\
})
	if (avx)
		WITH_STATE("xrstor", "xsave");
	else
		WITH_STATE("fxrstor", "fxsave");

	check(after[XMM_AREA] == 1 && !memcmp(before, after, XSAVE_SIZE),
	      "%s keeps x87, SSE%s state", what, avx ? " and AVX" : "");
}

static void test(unsigned long index, const char *what)
{
	test_general(index, what);
	test_vector(index, what);
}

int main(void)
{
	begin();
	test(0, "a call before any registration");
	test(add_example(FASTCALL_EXAMPLES_NOOP).index, "noop");
	test(add_example(FASTCALL_EXAMPLES_PRIVATE).index, "private");
	test(add_array_example(FASTCALL_EXAMPLES_ARRAY).index, "array");
	test(add_array_example(FASTCALL_EXAMPLES_ARRAY_NT).index, "array_nt");
	test(add_function("clobber"), "a function that spreads a kernel pointer");
	test(add_light("clobber_light").index, "a light one that does");
	test(FASTCALL_MAX - 1, "an empty slot");
	test(-1, "a bad index");
	return tap_end();
}
