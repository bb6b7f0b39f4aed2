// SPDX-License-Identifier: MIT OR Apache-2.0
/* Which descriptors are UDP sockets, from socket() to close(), and across fork(). */
#include <pthread.h>
#include <stdarg.h>

#include "udp.h"

/* A socket with a higher number is left to the kernel. */
#define DESCRIPTORS_MAX 65536

struct udp *sockets;
static struct udp *table[DESCRIPTORS_MAX];
/* A child of vfork() shares this memory, but not the descriptors. */
static pid_t owner;

/* Recursive, since a signal handler may close a socket. */
static pthread_mutex_t mutex = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static int depth, cancel_state;

void lock(void)
{
	pthread_mutex_lock(&mutex);
	if (!depth++)
		pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
}

void unlock(void)
{
	if (!--depth)
		pthread_setcancelstate(cancel_state, NULL);
	pthread_mutex_unlock(&mutex);
}

bool is_udp(int fd)
{
	return fd >= 0 && fd < DESCRIPTORS_MAX && __atomic_load_n(&table[fd], __ATOMIC_RELAXED);
}

struct udp *hold(int fd)
{
	struct udp *udp;

	if (!is_udp(fd))
		return NULL;

	lock();
	udp = table[fd];
	if (udp)
		udp->users++;
	unlock();
	return udp;
}

void drop(struct udp *udp)
{
	int error = errno;

	lock();
	if (!--udp->users) {
		struct udp **link = &sockets;

		while (*link != udp)
			link = &(*link)->next;
		*link = udp->next;
		while (udp->first)
			discard_first(udp);
		if (udp->bell >= 0)
			REAL(close)(udp->bell);
		free(udp);
	}
	unlock();
	errno = error;
}

/* For descriptors that are about to be closed, the library's own included. */
static void forget(unsigned int first, unsigned int last)
{
	if (!__atomic_load_n(&owner, __ATOMIC_RELAXED) || owner != getpid())
		return;

	lock();
	for (unsigned int fd = first; fd <= last && fd < DESCRIPTORS_MAX; fd++) {
		struct udp *udp = table[fd];

		if (udp) {
			__atomic_store_n(&table[fd], NULL, __ATOMIC_RELAXED);
			drop(udp);
		}
	}
	for (struct udp *udp = sockets; udp; udp = udp->next) {
		if (udp->bell >= 0 && udp->bell - first <= last - first) {
			udp->bell = -1;
			udp->is_rung = false;
		}
	}
	if (node >= 0 && node - first <= last - first)
		grant_close();
	unlock();
}

static int note_copy(int fd, int copy)
{
	if (copy >= 0 && copy != fd && copy < DESCRIPTORS_MAX && is_udp(fd) && owner == getpid())
		__atomic_store_n(&table[copy], hold(fd), __ATOMIC_RELAXED);
	return copy;
}

/* A child has no fastcalls. They go to whichever of the two uses a socket next. */
static void before_fork(void)
{
	lock();
	grant_remove_fastcalls();
}

static void in_child(void)
{
	owner = getpid();
	totals = (struct totals) { 0 };
	for (struct udp *udp = sockets; udp; udp = udp->next) {
		while (udp->first)
			discard_first(udp);
	}
	mutex = (pthread_mutex_t)PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
	depth = 0;
	pthread_setcancelstate(cancel_state, NULL);
}

static void track(int fd, int family)
{
	struct udp *udp;

	if (!owner) {
		__atomic_store_n(&owner, getpid(), __ATOMIC_RELAXED);
		pthread_atfork(before_fork, unlock, in_child);
	}
	if (!grant_open() || !(udp = calloc(1, sizeof(*udp))))
		return;

	udp->next = sockets;
	udp->users = 1;
	udp->family = family;
	udp->bell = -1;
	sockets = udp;
	__atomic_store_n(&table[fd], udp, __ATOMIC_RELAXED);
}

EXPORT int socket(int family, int type, int protocol)
{
	int fd = REAL(socket)(family, type, protocol);

	/* The number was closed in a way that the library does not see. */
	if (is_udp(fd))
		forget(fd, fd);

	if (fd >= 0 && fd < DESCRIPTORS_MAX && (family == AF_INET || family == AF_INET6) &&
	    (type & ~(SOCK_NONBLOCK | SOCK_CLOEXEC)) == SOCK_DGRAM &&
	    (!protocol || protocol == IPPROTO_UDP)) {
		lock();
		track(fd, family);
		unlock();
	}
	return fd;
}

EXPORT int close(int fd)
{
	forget(fd, fd);
	return REAL(close)(fd);
}

EXPORT int fclose(FILE *file)
{
	if (__atomic_load_n(&owner, __ATOMIC_RELAXED)) {
		int error = errno, fd = fileno(file);

		errno = error;
		if (is_udp(fd))
			forget(fd, fd);
	}
	return REAL(fclose)(file);
}

#if __GLIBC_PREREQ(2, 34)
EXPORT int close_range(unsigned int first, unsigned int last, int flags)
{
	if (first <= last && !(flags & CLOSE_RANGE_CLOEXEC))
		forget(first, last);
	return REAL(close_range)(first, last, flags);
}

EXPORT void closefrom(int first)
{
	forget(first < 0 ? 0 : first, INT32_MAX);
	REAL(closefrom)(first);
}
#endif

EXPORT int dup(int fd)
{
	return note_copy(fd, REAL(dup)(fd));
}

EXPORT int dup3(int fd, int copy, int flags)
{
	if (fd != copy && REAL(fcntl)(fd, F_GETFD) >= 0)
		forget(copy, copy);
	return note_copy(fd, REAL(dup3)(fd, copy, flags));
}

EXPORT int dup2(int fd, int copy)
{
	return fd == copy ? REAL(dup2)(fd, copy) : dup3(fd, copy, 0);
}

/* As in the C library, an argument that was not passed is fetched, and then not used. */
EXPORT int fcntl(int fd, int command, ...)
{
	va_list arguments;
	int result;

	va_start(arguments, command);
	result = REAL(fcntl)(fd, command, va_arg(arguments, void *));
	va_end(arguments);
	return command == F_DUPFD || command == F_DUPFD_CLOEXEC ? note_copy(fd, result) : result;
}

EXPORT int fcntl64(int fd, int command, ...) __attribute__((alias("fcntl")));
