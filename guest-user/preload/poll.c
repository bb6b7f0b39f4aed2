// SPDX-License-Identifier: MIT OR Apache-2.0
/* poll() and select(), for sockets whose datagrams may also come by the grant. */
#include <signal.h>
#include <sys/select.h>

#include "udp.h"

/* The C library declares that poll() only writes its array. */
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"

#define READABLE	(POLLIN | POLLRDNORM)
/* How often a sleeper asks for a receiver that another process has. */
#define RETRY_NS	(100 * NS_PER_MS)

int64_t deadline_after(const struct timespec *timeout)
{
	if (!timeout || timeout->tv_sec > INT32_MAX)
		return NEVER;
	return now_ns() + timeout->tv_sec * NS_PER_S + timeout->tv_nsec;
}

int64_t deadline_after_ms(int timeout)
{
	return timeout < 0 ? NEVER : now_ns() + timeout * NS_PER_MS;
}

struct timespec time_until(int64_t deadline)
{
	int64_t left = deadline - now_ns();

	return left > 0 ? (struct timespec) { left / NS_PER_S, left % NS_PER_S } : (struct timespec) { 0 };
}

bool may_block(int fd, int flags)
{
	return !(flags & MSG_DONTWAIT) && !(REAL(fcntl)(fd, F_GETFL) & O_NONBLOCK);
}

int64_t socket_deadline(int fd, int option)
{
	struct timeval time = { 0 };
	socklen_t size = sizeof(time);

	getsockopt(fd, SOL_SOCKET, option, &time, &size);
	return deadline_after(timerisset(&time) ? &(struct timespec) { time.tv_sec, time.tv_usec * 1000 } : NULL);
}

/*
 * The kernel gets the caller's descriptors, then a bell for each that is one of
 * `udps`, and last the grant's node. poll() ignores those that are -1.
 */
struct wait {
	nfds_t count;
	struct udp **udps;
	struct pollfd *all;
};

static bool is_any_queued(const struct wait *wait)
{
	for (nfds_t n = 0; n < wait->count; n++) {
		if (wait->udps[n] && wait->udps[n]->first)
			return true;
	}
	return false;
}

static int poll_once(const struct wait *wait, int64_t deadline, const sigset_t *mask)
{
	struct pollfd *end = wait->all + wait->count, *grant;
	struct timespec left;
	bool sleeps, has_queue;
	int result, error;

	lock();
	has_queue = fetch_frames(!is_any_queued(wait)) >= 0;
	sleeps = !is_any_queued(wait);
	for (nfds_t n = 0; sleeps && n < wait->count; n++) {
		if (wait->udps[n]) {
			watch(wait->udps[n]);
			wait->udps[n]->sleepers++;
			*end++ = (struct pollfd) { wait->udps[n]->bell, POLLIN, 0 };
		}
	}
	grant = end++;
	*grant = (struct pollfd) { sleeps && has_queue ? node : -1, POLLIN, 0 };
	if (grant_is_busy())
		deadline = MIN(deadline, now_ns() + RETRY_NS);
	unlock();

	left = time_until(sleeps ? deadline : 0);
	result = REAL(ppoll)(wait->all, end - wait->all, sleeps && deadline == NEVER ? NULL : &left, mask);
	error = errno;

	lock();
	for (nfds_t n = 0; sleeps && n < wait->count; n++) {
		if (wait->udps[n]) {
			wait->udps[n]->watchers--;
			wait->udps[n]->sleepers--;
			silence_if_empty(wait->udps[n]);
		}
	}
	if (result > 0 && grant->revents)
		fetch_frames(true);
	for (nfds_t n = 0; n < wait->count; n++) {
		if (wait->udps[n] && wait->udps[n]->first)
			wait->all[n].revents |= wait->all[n].events & READABLE;
	}
	unlock();
	return result < 0 ? fail(error) : 0;
}

int poll_until(struct pollfd *fds, nfds_t count, int64_t deadline, const sigset_t *mask)
{
	struct wait wait = { count, calloc(count, sizeof(*wait.udps)), calloc(2 * count + 1, sizeof(*fds)) };
	int result = wait.udps && wait.all ? 0 : fail(ENOMEM);

	for (nfds_t n = 0; !result && n < count; n++) {
		wait.all[n] = fds[n];
		wait.udps[n] = fds[n].events & READABLE ? hold(fds[n].fd) : NULL;
	}
	while (!result && !(result = poll_once(&wait, deadline, mask))) {
		for (nfds_t n = 0; n < count; n++) {
			fds[n].revents = wait.all[n].revents;
			result += !!fds[n].revents;
		}
		if (now_ns() >= deadline)
			break;
	}
	for (nfds_t n = 0; wait.udps && n < count; n++) {
		if (wait.udps[n])
			drop(wait.udps[n]);
	}
	free(wait.udps);
	free(wait.all);
	return result;
}

static bool reads_udp(const struct pollfd *fds, nfds_t count)
{
	for (nfds_t n = 0; n < count; n++) {
		if (fds[n].events & READABLE && is_udp(fds[n].fd))
			return true;
	}
	return false;
}

EXPORT int ppoll(struct pollfd *fds, nfds_t count, const struct timespec *timeout, const sigset_t *mask)
{
	return reads_udp(fds, count) ? poll_until(fds, count, deadline_after(timeout), mask) :
				       REAL(ppoll)(fds, count, timeout, mask);
}

EXPORT int poll(struct pollfd *fds, nfds_t count, int timeout)
{
	return reads_udp(fds, count) ? poll_until(fds, count, deadline_after_ms(timeout), NULL) :
				       REAL(poll)(fds, count, timeout);
}

EXPORT int __poll_chk(struct pollfd *fds, nfds_t count, int timeout, size_t room)
{
	check_room(count, room / sizeof(*fds));
	return poll(fds, count, timeout);
}

EXPORT int __ppoll_chk(struct pollfd *fds, nfds_t count, const struct timespec *timeout,
		       const sigset_t *mask, size_t room)
{
	check_room(count, room / sizeof(*fds));
	return ppoll(fds, count, timeout, mask);
}

/* For each of select()'s sets: what to ask poll() for, and what else counts as ready. */
#define SETS 3
static const short asked[SETS] = { POLLIN, POLLOUT, POLLPRI };
static const short implied[SETS] = { POLLHUP | POLLERR, POLLERR, 0 };

static bool selects_udp(int limit, const fd_set *readers)
{
	for (int fd = 0; readers && fd < limit; fd++) {
		if (is_udp(fd) && FD_ISSET(fd, readers))
			return true;
	}
	return false;
}

static int select_until(int limit, fd_set *sets[SETS], int64_t deadline, const sigset_t *mask)
{
	struct pollfd *fds = calloc(limit, sizeof(*fds));
	int count = 0, result;

	if (!fds)
		return fail(ENOMEM);

	for (int fd = 0; fd < limit; fd++) {
		fds[count].fd = fd;
		for (int set = 0; set < SETS; set++)
			fds[count].events |= sets[set] && FD_ISSET(fd, sets[set]) ? asked[set] : 0;
		count += !!fds[count].events;
	}

	result = poll_until(fds, count, deadline, mask) < 0 ? -1 : 0;
	for (int n = 0; !result && n < count; n++) {
		if (fds[n].revents & POLLNVAL)
			result = fail(EBADF);
	}
	for (int n = 0; result >= 0 && n < count; n++) {
		for (int set = 0; set < SETS; set++) {
			if (!(fds[n].events & asked[set]))
				continue;
			if (fds[n].revents & (asked[set] | implied[set]))
				result++;
			else
				FD_CLR(fds[n].fd, sets[set]);
		}
	}
	free(fds);
	return result;
}

EXPORT int pselect(int limit, fd_set *readers, fd_set *writers, fd_set *others,
		   const struct timespec *timeout, const sigset_t *mask)
{
	if (!selects_udp(limit, readers))
		return REAL(pselect)(limit, readers, writers, others, timeout, mask);
	return select_until(limit, (fd_set *[]) { readers, writers, others }, deadline_after(timeout), mask);
}

EXPORT int select(int limit, fd_set *readers, fd_set *writers, fd_set *others, struct timeval *timeout)
{
	int64_t deadline = NEVER;
	struct timespec time;
	int result;

	if (!selects_udp(limit, readers))
		return REAL(select)(limit, readers, writers, others, timeout);

	if (timeout) {
		TIMEVAL_TO_TIMESPEC(timeout, &time);
		deadline = deadline_after(&time);
	}
	result = select_until(limit, (fd_set *[]) { readers, writers, others }, deadline, NULL);
	if (timeout && deadline != NEVER) {
		time = time_until(deadline);
		TIMESPEC_TO_TIMEVAL(timeout, &time);
	}
	return result;
}
