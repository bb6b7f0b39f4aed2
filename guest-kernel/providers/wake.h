/* SPDX-License-Identifier: GPL-2.0-only */
/* Waiting for a store to a shared word. No CPU has run this past its MWAIT. */
#ifndef FASTCALL_PROVIDER_WAKE_H
#define FASTCALL_PROVIDER_WAKE_H

#include "call.h"

/*
 * Bits of ECX. With the first, a pending interrupt ends the wait although IF is
 * clear. It is then delivered as the call returns, just as after any other.
 */
#define WAKE_ON_INTERRUPT	0x1
#define WAKE_ON_TIMER		0x2

/* Hints in EAX: C1 for MWAIT, and for MWAITX no C-state at all. */
#define WAKE_MWAIT_HINT		0x0
#define WAKE_MWAITX_HINT	0xf0

struct wake_constants {
	struct grant_state *state;
	const u32 (*slots)[FASTCALL_WAKE_SLOT_SIZE / 4];
	/* TSC ticks for the timer of AMD's MWAITX, or 0 for plain MWAIT. */
	u32 timeout;
};

static __always_inline long wake_wait(const struct wake_constants *c, unsigned long slot, u32 value)
{
	const u32 *word;

	if (unlikely(READ_ONCE(c->state->revoked)))
		return -ENODEV;
	if (unlikely(slot >= FASTCALL_WAKE_SLOTS))
		return -EINVAL;

	word = c->slots[call_mask(slot, FASTCALL_WAKE_SLOTS)];
	if (c->timeout)
		asm volatile("monitorx" : : "a" (word), "c" (0), "d" (0) : "memory");
	else
		asm volatile("monitor" : : "a" (word), "c" (0), "d" (0) : "memory");

	/* A store before the monitor was armed shows here. One after it ends the wait. */
	if (READ_ONCE(*word) != value)
		return 0;

	if (c->timeout)
		asm volatile("mwaitx" : : "a" (WAKE_MWAITX_HINT), "b" (c->timeout),
			     "c" (WAKE_ON_INTERRUPT | WAKE_ON_TIMER) : "memory");
	else
		asm volatile("mwait" : : "a" (WAKE_MWAIT_HINT), "c" (WAKE_ON_INTERRUPT) : "memory");

	return READ_ONCE(*word) != value ? 0 : -EINTR;
}

#endif /* FASTCALL_PROVIDER_WAKE_H */
