// SPDX-License-Identifier: MIT OR Apache-2.0
/* The user's flags do not reach a function, and come back as they were. */
#include <asm/processor-flags.h>
#include <ucontext.h>

#include "selftest.h"

#define ARITHMETIC \
	(X86_EFLAGS_CF | X86_EFLAGS_PF | X86_EFLAGS_AF | X86_EFLAGS_ZF | X86_EFLAGS_SF | \
	 X86_EFLAGS_OF)
#define DANGEROUS (X86_EFLAGS_TF | X86_EFLAGS_AC | X86_EFLAGS_DF | X86_EFLAGS_NT)

static _Atomic int traps, kernel_traps;

static void on_trap(int signal, siginfo_t *info, void *context)
{
	(void)signal;
	(void)info;

	/* The handler inherits AC, and the compiler does not expect that. */
	__builtin_ia32_writeeflags_u64(__builtin_ia32_readeflags_u64() & ~X86_EFLAGS_AC);
	traps++;
	kernel_traps += ((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP] < 0;
}

/* Returns the result, and puts the flags that came back in `*flags`. */
static long call_with_flags(unsigned long index, unsigned long *flags)
{
	unsigned long value = *flags;
	long result = nr;

	__asm__ volatile("pushfq; push %%rbx; popfq; syscall; pushfq; pop %%rbx; popfq"
			 : "+a"(result), "+b"(value), "+D"(index)
			 :
			 : "rcx", "rdx", "rsi", "r8", "r9", "r10", "r11", "memory", "cc");
	*flags = value;
	return result;
}

static void fault_with_flags(void *flags)
{
	call_with_flags(add_function("pf"), flags);
}

static void test(unsigned int index, unsigned long set)
{
	unsigned long before = set | X86_EFLAGS_IF | X86_EFLAGS_FIXED;
	unsigned long good = before, bad = before;
	long inside = call_with_flags(index, &good);

	if (!check(inside > 0 && !(inside & (DANGEROUS | X86_EFLAGS_IF)) && good == before &&
		   call_with_flags(-1, &bad) == -EINVAL && bad == before, "flags %#lx", before))
		note("inside %#lx, after %#lx, after a bad index %#lx", inside, good, bad);
}

int main(void)
{
	struct sigaction action = { .sa_sigaction = on_trap, .sa_flags = SA_SIGINFO };
	unsigned long set = 0, all = DANGEROUS;
	unsigned int index;

	begin();
	index = add_function("flags");
	require(sigaction(SIGTRAP, &action, NULL) == 0);

	/* Steps through every subset. */
	do {
		test(index, set);
		set = (set - DANGEROUS) & DANGEROUS;
	} while (set);
	test(index, ARITHMETIC | X86_EFLAGS_ID);

	check(traps && !kernel_traps, "TF traps in user code only");
	check(killed_by(in_child(fault_with_flags, &all), SIGKILL), "a fault with all of them set");
	return tap_end();
}
