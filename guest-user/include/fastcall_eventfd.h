/* SPDX-License-Identifier: MIT OR Apache-2.0 */
/*
 * An event between processes: a counter as in eventfd(2), which needs no system
 * call unless someone sleeps. Errors are negative errno values.
 */
#ifndef FCLAB_FASTCALL_EVENTFD_H
#define FCLAB_FASTCALL_EVENTFD_H

#include <fcntl.h>
#include <stdint.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <fastcall.h>
#include <linux/fastcall_eventfd.h>

/* Each ends at an interrupt. After these, the signaller may well need this CPU. */
#define FASTCALL_EVENTFD_WAITS_BEFORE_SLEEP 4

/* What a process wants to do with an event. Each takes one of its fastcall slots. */
#define FASTCALL_EVENTFD_SIGNALS	0x1
#define FASTCALL_EVENTFD_WAITS		0x2

struct fastcall_eventfd {
	/* For poll(), epoll and event loops: it is readable while the count is not 0. */
	int fd;
	long nr;
	struct fastcall_eventfd_instance signal, wait;
};

/* Makes an event with a count of 0, and returns its descriptor. `flags` are as for open(). */
static inline int fastcall_eventfd_create(int flags)
{
	int fd = open(FASTCALL_EVENTFD_PATH, O_RDWR | flags);

	return fd < 0 ? -errno : fd;
}

/* Removes this process's fastcalls, and leaves the descriptor open. */
static inline void fastcall_eventfd_detach(struct fastcall_eventfd *event)
{
	if (event->signal.handle)
		fastcall_remove(event->signal.handle);
	if (event->wait.handle)
		fastcall_remove(event->wait.handle);
	event->signal.handle = event->wait.handle = 0;
}

/* Gives this process the fastcalls for `uses`. A child of fork() must attach again. */
static inline int fastcall_eventfd_attach(struct fastcall_eventfd *event, int fd, int uses)
{
	int err;

	memset(event, 0, sizeof(*event));
	event->fd = fd;
	event->nr = fastcall_nr();
	/* A call that was not asked for then gives -EINVAL, and never runs another fastcall. */
	event->signal.index = event->wait.index = FASTCALL_MAX;
	if (event->nr < 0)
		return event->nr;

	if (!(uses & FASTCALL_EVENTFD_SIGNALS && ioctl(fd, FASTCALL_EVENTFD_SIGNAL, &event->signal)) &&
	    !(uses & FASTCALL_EVENTFD_WAITS && ioctl(fd, FASTCALL_EVENTFD_WAIT, &event->wait)))
		return 0;

	err = -errno;
	fastcall_eventfd_detach(event);
	return err;
}

/* Adds to the count. Returns 1 if it had to enter the kernel to wake someone, and else 0. */
static inline int fastcall_eventfd_signal(const struct fastcall_eventfd *event, uint64_t amount)
{
	const uint64_t nothing = 0;
	long result;

	do
		result = fastcall_invoke(event->nr, event->signal.index, amount, 0, 0, 0);
	while (result == -EBUSY);

	return result > 0 && write(event->fd, &nothing, sizeof(nothing)) < 0 ? -errno : result;
}

/* Takes the whole count and returns it, or -EAGAIN if it is 0. */
static inline long fastcall_eventfd_take(const struct fastcall_eventfd *event)
{
	return fastcall_invoke(event->nr, event->wait.index, 0, 0, 0, 0);
}

/* The same after waiting for a few timer ticks with MWAIT, if the CPU can. It never sleeps. */
static inline long fastcall_eventfd_mwait(const struct fastcall_eventfd *event)
{
	int tries = event->wait.flags ? FASTCALL_EVENTFD_WAITS_BEFORE_SLEEP : 1;
	long result;

	do
		result = fastcall_invoke(event->nr, event->wait.index, FASTCALL_EVENTFD_MWAIT, 0, 0, 0);
	while (result == -EAGAIN && --tries);
	return result;
}

/* The same, but it then sleeps in read(), unless the descriptor has O_NONBLOCK. */
static inline long fastcall_eventfd_wait(const struct fastcall_eventfd *event)
{
	long count = fastcall_eventfd_mwait(event);

	if (count != -EAGAIN)
		return count;
	return read(event->fd, &count, sizeof(count)) < 0 ? -errno : count;
}

#endif /* FCLAB_FASTCALL_EVENTFD_H */
