// SPDX-License-Identifier: GPL-2.0-only
/* The example fastcalls as system calls, for benchmarks. */
#include <linux/export.h>
#include <linux/fastcall_twins.h>
#include <linux/syscalls.h>

u64 fastcall_twin_slots[FASTCALL_EXAMPLES_SLOTS][FASTCALL_EXAMPLE_WORDS] __aligned(PAGE_SIZE);
EXPORT_SYMBOL_GPL(fastcall_twin_slots);

SYSCALL_DEFINE0(fastcall_twin_noop)
{
	return 0;
}

SYSCALL_DEFINE3(fastcall_twin_array, unsigned long, slot, unsigned long, size,
		const void __user *, from)
{
	return fastcall_twin_array(slot, size, from);
}

SYSCALL_DEFINE2(fastcall_twin_array_nt, unsigned long, slot, const void __user *, from)
{
	return fastcall_twin_array_nt(slot, from);
}

SYSCALL_DEFINE2(fastcall_twin_work, u64, state, unsigned long, rounds)
{
	if (rounds > FASTCALL_EXAMPLES_MAX_ROUNDS)
		return -EINVAL;

	return fastcall_example_work(state, rounds);
}
