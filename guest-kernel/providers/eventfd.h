/* SPDX-License-Identifier: GPL-2.0-only */
/* The counter of an event, as both the fastcalls and the kernel use it. */
#ifndef FASTCALL_PROVIDER_EVENTFD_H
#define FASTCALL_PROVIDER_EVENTFD_H

#include <linux/errno.h>
#include <linux/fastcall.h>
#include <linux/fastcall_eventfd.h>

#include "monitor.h"

/**
 * struct event_page - what all the fastcalls of an event map
 * @count: the sum of the signals that nobody has taken
 * @has_sleepers: someone has polled since the last wake-up
 *
 * A signal changes @count and then reads @has_sleepers, and a sleeper does the
 * reverse. Both changes are locked instructions, so one side sees the other's.
 * Only the kernel's wake-up clears @has_sleepers: a signaller might never ask
 * for it.
 */
struct event_page {
	u64 count;
	u32 has_sleepers;
};

struct event_constants {
	struct event_page *page;
	struct monitor monitor;
};

/* The kernel's own atomics are patched at load time, and a blob is not. */
static __always_inline long event_add(struct event_page *page, u64 amount)
{
	u64 count = READ_ONCE(page->count);
	bool is_stored;

	if (unlikely(amount > FASTCALL_EVENTFD_MAX - count))
		return -EAGAIN;

	asm volatile("lock cmpxchgq %3, %1"
		     : "=@ccz" (is_stored), "+m" (page->count), "+a" (count) : "r" (count + amount)
		     : "memory");
	return likely(is_stored) ? 0 : -EBUSY;
}

/* Polling an empty counter writes nothing, so it ends nobody's MWAIT. */
static __always_inline u64 event_take(struct event_page *page)
{
	u64 count = 0;

	if (READ_ONCE(page->count))
		asm volatile("xchgq %0, %1" : "+r" (count), "+m" (page->count) : : "memory");
	return count;
}

#endif /* FASTCALL_PROVIDER_EVENTFD_H */
