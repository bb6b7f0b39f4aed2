// SPDX-License-Identifier: MIT OR Apache-2.0
/*
 * epoll. A socket's bell joins each set that has the socket, with the same data
 * and flags, so the kernel does the triggering. The grant's node joins too, and
 * its events are taken out of the results.
 */
#include <sys/epoll.h>

#include "udp.h"

#define BELL_EVENTS	(EPOLLIN | EPOLLET | EPOLLONESHOT | EPOLLEXCLUSIVE)
/* The node stays readable while another process has the receiver. */
#define RETRY_US	1000

/* No program has a pointer to this. */
static char node_tag;

static void follow(struct udp *udp, int set, int operation, const struct epoll_event *event)
{
	struct epoll_event tagged = { EPOLLIN, { .ptr = &node_tag } }, bell = { 0 };

	if (event) {
		bell = (struct epoll_event) { event->events & BELL_EVENTS, event->data };
		udp->epoll_data = event->data.u64;
	}
	if (operation == EPOLL_CTL_ADD) {
		watch(udp);
		if (grant_open())
			REAL(epoll_ctl)(set, EPOLL_CTL_ADD, node, &tagged);
	} else if (operation == EPOLL_CTL_DEL) {
		udp->watchers--;
	}
	REAL(epoll_ctl)(set, operation, udp->bell, &bell);
}

EXPORT int epoll_ctl(int set, int operation, int fd, struct epoll_event *event)
{
	int result = REAL(epoll_ctl)(set, operation, fd, event);
	struct udp *udp = result ? NULL : hold(fd);

	if (udp) {
		lock();
		follow(udp, set, operation, operation == EPOLL_CTL_DEL ? NULL : event);
		unlock();
		drop(udp);
	}
	return result;
}

static bool is_watched(epoll_data_t data)
{
	struct udp *udp = sockets;

	while (udp && !(udp->watchers && udp->epoll_data == data.u64))
		udp = udp->next;
	return udp;
}

/* A socket and its bell may both have an event. Returns how many are left. */
static int merge_twins(struct epoll_event *events, int count)
{
	int kept = 0;

	if (count < 2)
		return count;

	lock();
	for (int n = 0; n < count; n++) {
		int twin = is_watched(events[n].data) ? 0 : kept;

		while (twin < kept && events[twin].data.u64 != events[n].data.u64)
			twin++;
		if (twin < kept)
			events[twin].events |= events[n].events;
		else
			events[kept++] = events[n];
	}
	unlock();
	return kept;
}

/* Takes the node's event out, and says whether there was one. */
static bool serve_node(int set, struct epoll_event *events, int *count)
{
	int n = 0;
	long fetched;

	while (n < *count && events[n].data.ptr != &node_tag)
		n++;
	if (n >= *count)
		return false;

	lock();
	fetched = fetch_frames(*count == 1);
	/* It has been revoked. */
	if (events[n].events & EPOLLERR)
		REAL(epoll_ctl)(set, EPOLL_CTL_DEL, node, NULL);
	unlock();

	events[n] = events[--*count];
	if (fetched < 0 && !*count)
		usleep(RETRY_US);
	return true;
}

/* For every set, since another thread may add a socket during the wait. */
static int wait_until(int set, struct epoll_event *events, int room, int64_t deadline,
		      const sigset_t *mask)
{
	/* Even with no time left, what the node has brought gets its turn. */
	for (bool is_last = false;;) {
		struct timespec left = time_until(deadline);
		int64_t ms = left.tv_sec * 1000 + (left.tv_nsec + NS_PER_MS - 1) / NS_PER_MS;
		int count = REAL(epoll_pwait)(set, events, room, deadline == NEVER ? -1 : MIN(ms, INT32_MAX), mask);

		if (!serve_node(set, events, &count) || count || is_last)
			return merge_twins(events, count);
		is_last = now_ns() >= deadline;
	}
}

EXPORT int epoll_pwait(int set, struct epoll_event *events, int room, int timeout, const sigset_t *mask)
{
	return wait_until(set, events, room, deadline_after_ms(timeout), mask);
}

EXPORT int epoll_wait(int set, struct epoll_event *events, int room, int timeout)
{
	return epoll_pwait(set, events, room, timeout, NULL);
}

#if __GLIBC_PREREQ(2, 35)
EXPORT int epoll_pwait2(int set, struct epoll_event *events, int room, const struct timespec *timeout,
			const sigset_t *mask)
{
	return wait_until(set, events, room, deadline_after(timeout), mask);
}
#endif
