/* SPDX-License-Identifier: MIT OR Apache-2.0 */
/*
 * A counter that threads can wait on: by the wake-up fastcall if there is one,
 * and else by futex. Read the count, test your condition, and then wait.
 */
#ifndef FCLAB_FASTCALL_EVENT_H
#define FCLAB_FASTCALL_EVENT_H

#include <limits.h>
#include <sys/syscall.h>

#include <fastcall_grant.h>
#include <linux/futex.h>

/* Each ends at an interrupt. After these, the waker may well need this CPU. */
#define FASTCALL_EVENT_WAITS_BEFORE_SLEEP 4

struct fastcall_event {
	const struct fastcall_client *client;
	unsigned int slot;
	uint32_t *count;
	uint32_t own_count;
	uint32_t sleepers;
};

/* `client` is an open wake-up grant, or NULL. Each event needs its own slot, and must not move. */
static inline void fastcall_event_init(struct fastcall_event *event,
				       const struct fastcall_client *client, unsigned int slot)
{
	memset(event, 0, sizeof(*event));
	event->count = &event->own_count;
	if (client && client->instance.terms.kind == FASTCALL_KIND_WAKE &&
	    slot < FASTCALL_WAKE_SLOTS) {
		event->client = client;
		event->slot = slot;
		event->count = (uint32_t *)(client->buffer + slot * FASTCALL_WAKE_SLOT_SIZE);
	}
}

static inline uint32_t fastcall_event_count(const struct fastcall_event *event)
{
	return __atomic_load_n(event->count, __ATOMIC_SEQ_CST);
}

/* Returns once the count is no longer `seen`: 1 if the fastcall saw that, and else 0. */
static inline int fastcall_event_wait(struct fastcall_event *event, uint32_t seen)
{
	for (int n = 0; event->client && n < FASTCALL_EVENT_WAITS_BEFORE_SLEEP; n++) {
		if (!fastcall_grant_call(event->client, event->slot, seen, 0, 0))
			return 1;
	}

	__atomic_add_fetch(&event->sleepers, 1, __ATOMIC_SEQ_CST);
	while (fastcall_event_count(event) == seen)
		syscall(SYS_futex, event->count, FUTEX_WAIT_PRIVATE, seen, NULL);
	__atomic_sub_fetch(&event->sleepers, 1, __ATOMIC_SEQ_CST);
	return 0;
}

/* Wakes all who wait. For those in the fastcall, the store is enough. */
static inline void fastcall_event_signal(struct fastcall_event *event)
{
	__atomic_add_fetch(event->count, 1, __ATOMIC_SEQ_CST);
	if (__atomic_load_n(&event->sleepers, __ATOMIC_SEQ_CST))
		syscall(SYS_futex, event->count, FUTEX_WAKE_PRIVATE, INT_MAX, NULL);
}

#endif /* FCLAB_FASTCALL_EVENT_H */
