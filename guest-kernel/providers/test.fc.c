// SPDX-License-Identifier: GPL-2.0-only
/* The well-behaved functions of <linux/fastcall_test.h>. */
#include <linux/errno.h>
#include <linux/fastcall.h>

#include "test.h"
#include "test_cpu.h"

FASTCALL_DEFINE(mix, const void *constants, u64 a, u64 b, u64 c, u64 d)
{
	return a + (b << 8) + (c << 16) + (d << 24);
}

FASTCALL_DEFINE(constant, const struct test_constants *constants)
{
	return constants->constant;
}

FASTCALL_DEFINE(cpu, const void *constants)
{
	return fastcall_cpu();
}

FASTCALL_DEFINE(flags, const void *constants)
{
	return test_flags();
}

/* Only the lower half of @addr counts, so that it cannot name the kernel. */
static void *in_fastcall_space(const void *constants, u32 addr)
{
	return (void *)((unsigned long)constants >> 32 << 32 | addr);
}

FASTCALL_DEFINE(peek, const void *constants, unsigned long addr, unsigned long size)
{
	void *place = in_fastcall_space(constants, addr);

	return size == sizeof(u32) ? READ_ONCE(*(u32 *)place) : READ_ONCE(*(u64 *)place);
}

FASTCALL_DEFINE(poke, const void *constants, unsigned long addr, u64 value)
{
	WRITE_ONCE(*(u64 *)in_fastcall_space(constants, addr), value);
	return 0;
}

FASTCALL_DEFINE(spin, const struct test_constants *constants, u64 deadline)
{
	/* The table has the function pointer right before the constants. */
	const unsigned long *function = (const unsigned long *)constants - 1;
	struct fastcall_test_spin *shared = constants->shared;
	unsigned long self = READ_ONCE(*function);
	u64 *private = constants->private;

	WRITE_ONCE(shared->entered, 1);

	while (!READ_ONCE(shared->go)) {
		if (test_clock() > deadline)
			return -ETIMEDOUT;
		if (READ_ONCE(*function) != self)
			WRITE_ONCE(shared->removing, 1);

		/* A stale TLB entry would hide an unmapping that came too early. */
		test_forget_translation(private);
		WRITE_ONCE(*private, 1);
	}

	return test_clock();
}
