// SPDX-License-Identifier: GPL-2.0-only
/* The example functions, as <linux/fastcall_examples.h> describes them. */
#include <linux/errno.h>
#include <linux/fastcall.h>

#include "examples.h"

FASTCALL_DEFINE(noop, const void *constants)
{
	return 0;
}

FASTCALL_DEFINE(stack, const void *constants, unsigned long value)
{
	unsigned long local;

	WRITE_ONCE(local, value);
	return READ_ONCE(local);
}

/* A word for each CPU keeps threads apart without a lock. */
FASTCALL_DEFINE(private, const struct private_constants *constants, unsigned long value)
{
	unsigned long *word = &constants->per_cpu[fastcall_cpu()];

	WRITE_ONCE(*word, value);
	return READ_ONCE(*word) + 1;
}

/* The mask holds even while the CPU speculates past the caller's check. */
static struct array_slot *array_slot(const struct array_constants *constants,
				     unsigned long slot)
{
	OPTIMIZER_HIDE_VAR(slot);
	return &constants->slots[slot % FASTCALL_EXAMPLES_SLOTS];
}

FASTCALL_DEFINE(array, const struct array_constants *constants, unsigned long slot,
		unsigned long size)
{
	const u64 *from = constants->shared->words;
	unsigned long i;
	u64 *to;

	if (slot >= FASTCALL_EXAMPLES_SLOTS || size > FASTCALL_EXAMPLES_SLOT_SIZE)
		return -EINVAL;

	to = array_slot(constants, slot)->words;
	for (i = 0; i < size / sizeof(u64); i++)
		to[i] = READ_ONCE(from[i]);
	for (i *= sizeof(u64); i < size; i++)
		((u8 *)to)[i] = READ_ONCE(((const u8 *)from)[i]);

	return 0;
}

/* MOVNTI needs no vector register, so the caller's are left alone. */
FASTCALL_DEFINE(array_nt, const struct array_constants *constants, unsigned long slot)
{
	const u64 *from = constants->shared->words;
	unsigned long i;
	u64 *to;

	if (slot >= FASTCALL_EXAMPLES_SLOTS)
		return -EINVAL;

	to = array_slot(constants, slot)->words;
	for (i = 0; i < FASTCALL_EXAMPLES_SLOT_SIZE / sizeof(u64); i++)
		asm volatile("movnti %1, %0" : "=m" (to[i]) : "r" (READ_ONCE(from[i])));
	asm volatile("sfence" : : : "memory");

	return 0;
}

FASTCALL_DEFINE(cs, const void *constants)
{
	u16 selector;

	asm("movw %%cs, %0" : "=r" (selector));
	return selector;
}
