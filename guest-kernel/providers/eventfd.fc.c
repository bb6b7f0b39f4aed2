// SPDX-License-Identifier: GPL-2.0-only
/* The functions of an event, as <linux/fastcall_eventfd.h> describes them. */
#include "eventfd.h"

FASTCALL_DEFINE(signal_counter, const struct event_constants *c, u64 amount)
{
	struct event_page *page = c->page;

	return event_add(page, amount) ?: READ_ONCE(page->has_sleepers);
}

FASTCALL_DEFINE(wait_counter, const struct event_constants *c, unsigned long flags)
{
	struct event_page *page = c->page;

	if (unlikely(flags & ~FASTCALL_EVENTFD_MWAIT))
		return -EINVAL;

	if (flags && c->monitor.is_usable) {
		monitor_arm(&c->monitor, &page->count);
		if (!READ_ONCE(page->count))
			monitor_wait(&c->monitor);
	}
	return event_take(page) ?: -EAGAIN;
}
