/* SPDX-License-Identifier: MIT OR Apache-2.0 */
/* An event of <fastcall_eventfd.h> in a loop of libevent 2. Link with -levent_core. */
#ifndef FCLAB_FASTCALL_LIBEVENT_H
#define FCLAB_FASTCALL_LIBEVENT_H

#include <event2/event.h>

#include <fastcall_eventfd.h>

/* It gets the sum of the signals since its last call, which is never 0. */
typedef void fastcall_watch_callback(uint64_t count, void *argument);

struct fastcall_watch {
	const struct fastcall_eventfd *source;
	fastcall_watch_callback *callback;
	void *argument;
	struct event *event;
	/* Taken from the counter, but not yet passed on. */
	uint64_t taken;
};

static inline void fastcall_watch_run(evutil_socket_t fd, short what, void *argument)
{
	struct fastcall_watch *watch = (struct fastcall_watch *)argument;
	long count = watch->taken ? (long)watch->taken : fastcall_eventfd_take(watch->source);

	(void)fd;
	(void)what;
	watch->taken = 0;
	/* Another process may have taken the count. */
	if (count > 0)
		watch->callback(count, watch->argument);
}

static inline void fastcall_watch_stop(struct fastcall_watch *watch)
{
	if (watch->event)
		event_free(watch->event);
	watch->event = NULL;
}

/* `source` is attached with FASTCALL_EVENTFD_WAITS. Neither struct may move. Returns 0 or -1. */
static inline int fastcall_watch_start(struct fastcall_watch *watch, struct event_base *base,
				       const struct fastcall_eventfd *source,
				       fastcall_watch_callback *callback, void *argument)
{
	watch->source = source;
	watch->callback = callback;
	watch->argument = argument;
	watch->taken = 0;
	watch->event = event_new(base, source->fd, EV_READ | EV_PERSIST, fastcall_watch_run, watch);
	if (watch->event && !event_add(watch->event, NULL))
		return 0;

	fastcall_watch_stop(watch);
	return -1;
}

/*
 * Like event_base_dispatch(), but it waits for this event with MWAIT, if the CPU
 * can, before it sleeps. The loop's other events can then be a timer tick late.
 */
static inline int fastcall_watch_dispatch(struct fastcall_watch *watch)
{
	const struct fastcall_eventfd *source = watch->source;
	struct event_base *base = event_get_base(watch->event);
	int result;

	do {
		long count = !watch->event || watch->taken ? 0 :
			     fastcall_invoke(source->nr, source->wait.index, FASTCALL_EVENTFD_MWAIT, 0, 0, 0);

		if (count > 0) {
			watch->taken = count;
			event_active(watch->event, EV_READ, 0);
		}
		/* With an active event, this does not sleep. */
		result = event_base_loop(base, EVLOOP_ONCE);
	} while (!result && !event_base_got_break(base) && !event_base_got_exit(base));
	return result;
}

#endif /* FCLAB_FASTCALL_LIBEVENT_H */
