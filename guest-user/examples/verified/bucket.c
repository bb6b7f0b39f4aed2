// SPDX-License-Identifier: MIT OR Apache-2.0
/* A token bucket. Its whole state is one word, so it needs no lock. */
#include <fastcall_function.h>

FASTCALL_CONSTANT unsigned long ticks_per_token = 1000000;
FASTCALL_CONSTANT unsigned long capacity = 8;

/* When the bucket will be full again. */
volatile unsigned long full_at;

/* Takes that many tokens, and returns 0. */
long bucket(unsigned long tokens)
{
	unsigned long now, before, after;

	if (tokens > capacity)
		return -EINVAL;

	before = full_at;
	now = fastcall_clock();
	after = (before > now ? before : now) + tokens * ticks_per_token;
	if (after - now > capacity * ticks_per_token)
		return -EAGAIN;

	/* Another thread may be here too. Never wait for it. */
	return __sync_bool_compare_and_swap(&full_at, before, after) ? 0 : -EBUSY;
}
