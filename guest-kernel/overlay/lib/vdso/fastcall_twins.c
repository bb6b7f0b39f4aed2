// SPDX-License-Identifier: GPL-2.0-only
/*
 * The example fastcalls as vDSO functions, for benchmarks. The vDSO has no
 * private memory, so the caller lends the slots.
 */
#include <linux/fastcall_examples.h>
#include <asm/errno.h>
#include <asm/fastcall_examples.h>
#include <vdso/fastcall_twins.h>

long __vdso_fastcall_twin_noop(void)
{
	return 0;
}

long __vdso_fastcall_twin_array(unsigned long slot, unsigned long size, const u64 *from,
				u64 *slots)
{
	if (slot >= FASTCALL_EXAMPLES_SLOTS || size > FASTCALL_EXAMPLES_SLOT_SIZE)
		return -EINVAL;

	fastcall_example_copy(slots + slot * FASTCALL_EXAMPLE_WORDS, from, size);
	return 0;
}

long __vdso_fastcall_twin_array_nt(unsigned long slot, const u64 *from, u64 *slots)
{
	if (slot >= FASTCALL_EXAMPLES_SLOTS)
		return -EINVAL;

	fastcall_example_copy_nt(slots + slot * FASTCALL_EXAMPLE_WORDS, from);
	return 0;
}
