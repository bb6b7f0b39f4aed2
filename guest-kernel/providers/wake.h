/* SPDX-License-Identifier: GPL-2.0-only */
/* Waiting for a store to a shared word. */
#ifndef FASTCALL_PROVIDER_WAKE_H
#define FASTCALL_PROVIDER_WAKE_H

#include "call.h"
#include "monitor.h"

struct wake_constants {
	struct grant_state *state;
	const u32 (*slots)[FASTCALL_WAKE_SLOT_SIZE / 4];
	struct monitor monitor;
};

static __always_inline long wake_wait(const struct wake_constants *c, unsigned long slot, u32 value)
{
	const u32 *word;

	if (unlikely(READ_ONCE(c->state->revoked)))
		return -ENODEV;
	if (unlikely(slot >= FASTCALL_WAKE_SLOTS))
		return -EINVAL;

	word = c->slots[call_mask(slot, FASTCALL_WAKE_SLOTS)];
	monitor_arm(&c->monitor, word);
	if (READ_ONCE(*word) != value)
		return 0;

	monitor_wait(&c->monitor);
	return READ_ONCE(*word) != value ? 0 : -EINTR;
}

#endif /* FASTCALL_PROVIDER_WAKE_H */
