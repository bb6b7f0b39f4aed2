// SPDX-License-Identifier: GPL-2.0-only
/* The example functions, as <linux/fastcall_examples.h> describes them. */
#include <linux/errno.h>
#include <linux/fastcall.h>
#include <asm/fastcall_examples.h>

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
	if (slot >= FASTCALL_EXAMPLES_SLOTS || size > FASTCALL_EXAMPLES_SLOT_SIZE)
		return -EINVAL;

	fastcall_example_copy(array_slot(constants, slot)->words, constants->shared->words, size);
	return 0;
}

FASTCALL_DEFINE(array_nt, const struct array_constants *constants, unsigned long slot)
{
	if (slot >= FASTCALL_EXAMPLES_SLOTS)
		return -EINVAL;

	fastcall_example_copy_nt(array_slot(constants, slot)->words, constants->shared->words);
	return 0;
}

FASTCALL_DEFINE(cs, const void *constants)
{
	return fastcall_example_privilege();
}

FASTCALL_DEFINE(work, const void *constants, u64 state, unsigned long rounds)
{
	if (rounds > FASTCALL_EXAMPLES_MAX_ROUNDS)
		return -EINVAL;

	return fastcall_example_work(state, rounds);
}
