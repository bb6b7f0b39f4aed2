// SPDX-License-Identifier: MIT OR Apache-2.0
/* Which descriptors are UDP sockets, from socket() to close(), and across fork(). */
#include <pthread.h>
#include <stdarg.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "udp.h"

/* A socket with a higher number is left to the kernel. */
#define DESCRIPTORS_MAX 65536

struct udp *sockets;
static struct udp *table[DESCRIPTORS_MAX];
/* A child of vfork() shares this memory, but not the descriptors. */
static pid_t owner;

/* Whether a signal handler has closed a socket, and left the rest to the next holder of the lock. */
static bool has_closes;

static bool is_listed(int fd)
{
	return fd >= 0 && fd < DESCRIPTORS_MAX && __atomic_load_n(&table[fd], __ATOMIC_RELAXED);
}

bool is_udp(int fd)
{
	return is_listed(fd) && !is_in_library();
}

struct udp *hold(int fd)
{
	struct udp *udp;

	if (!is_udp(fd))
		return NULL;

	lock();
	udp = __atomic_load_n(&table[fd], __ATOMIC_RELAXED);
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

void finish_closing(void)
{
	if (!__atomic_exchange_n(&has_closes, false, __ATOMIC_ACQUIRE))
		return;

	for (struct udp *udp = sockets, *next; udp; udp = next) {
		next = udp->next;
		for (int n = __atomic_exchange_n(&udp->closes, 0, __ATOMIC_RELAXED); n; n--)
			drop(udp);
	}
}

/* For descriptors that are about to be closed, the library's own included. */
static void forget(unsigned int first, unsigned int last)
{
	if (!__atomic_load_n(&owner, __ATOMIC_RELAXED) || owner != getpid())
		return;

	for (unsigned int fd = first; fd <= last && fd < DESCRIPTORS_MAX; fd++) {
		struct udp *udp = is_listed(fd) ? __atomic_exchange_n(&table[fd], NULL, __ATOMIC_RELAXED) : NULL;

		if (udp) {
			__atomic_add_fetch(&udp->closes, 1, __ATOMIC_RELAXED);
			__atomic_store_n(&has_closes, true, __ATOMIC_RELEASE);
		}
	}
	if (is_in_library())
		return;

	lock();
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

static ino_t inode_of(int fd)
{
	struct stat status;

	return !fstat(fd, &status) && S_ISSOCK(status.st_mode) ? status.st_ino : 0;
}

bool is_still_udp(int fd)
{
	struct udp *udp = hold(fd);
	bool is_same = udp && udp->inode == inode_of(fd);

	if (udp && !is_same)
		forget(fd, fd);
	if (udp)
		drop(udp);
	return is_same;
}

/* If the number is listed, it was closed in a way that the library does not see. */
static int note_new(int fd)
{
	if (is_listed(fd))
		forget(fd, fd);
	return fd;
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
		/* The bell is the parent's too, and rings for the parent's queue. */
		udp->is_rung = false;
		while (udp->first)
			discard_first(udp);
	}
	unlock();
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
	udp->inode = inode_of(fd);
	udp->bell = -1;
	sockets = udp;
	__atomic_store_n(&table[fd], udp, __ATOMIC_RELAXED);
}

EXPORT int socket(int family, int type, int protocol)
{
	int fd = note_new(REAL(socket)(family, type, protocol));

	if (fd >= 0 && fd < DESCRIPTORS_MAX && !is_in_library() && (family == AF_INET || family == AF_INET6) &&
	    (type & ~(SOCK_NONBLOCK | SOCK_CLOEXEC)) == SOCK_DGRAM &&
	    (!protocol || protocol == IPPROTO_UDP)) {
		lock();
		track(fd, family);
		unlock();
	}
	return fd;
}

EXPORT int accept4(int fd, __SOCKADDR_ARG peer, socklen_t *size, int flags)
{
	return note_new(REAL(accept4)(fd, peer, size, flags));
}

EXPORT int accept(int fd, __SOCKADDR_ARG peer, socklen_t *size)
{
	return accept4(fd, peer, size, 0);
}

/* libuv, and so Node.js, closes this way. Arguments that were not passed are not used. */
EXPORT long syscall(long number, ...)
{
	va_list arguments;
	long it[6];

	va_start(arguments, number);
	for (int n = 0; n < 6; n++)
		it[n] = va_arg(arguments, long);
	va_end(arguments);

	if (number == SYS_close)
		forget(it[0], it[0]);
	return REAL(syscall)(number, it[0], it[1], it[2], it[3], it[4], it[5]);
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
		if (is_listed(fd))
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
