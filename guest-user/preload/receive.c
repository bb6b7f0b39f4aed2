// SPDX-License-Identifier: MIT OR Apache-2.0
/* recvmsg() and its relatives. */
#include <ifaddrs.h>
#include <net/if.h>
#include <signal.h>
#include <stdarg.h>
#include <sys/uio.h>

#include "udp.h"

/* One call in this many asks the kernel first, so that a busy grant starves no other peer. */
#define KERNEL_TURN 64

/* Of the interface on which Linux has the grant's address, or 0. */
static int interface_index(void)
{
	static int index = -1;
	struct ifaddrs *all;

	if (index < 0 && !getifaddrs(&all)) {
		index = 0;
		for (struct ifaddrs *it = all; it; it = it->ifa_next) {
			const struct sockaddr_in *address = (struct sockaddr_in *)it->ifa_addr;

			if (address && address->sin_family == AF_INET &&
			    address->sin_addr.s_addr == policy.source)
				index = if_nametoindex(it->ifa_name);
		}
		freeifaddrs(all);
	}
	return MAX(index, 0);
}

static void put_pktinfo(struct msghdr *message, size_t room)
{
	struct in_pktinfo info = { interface_index(), { policy.source }, { policy.source } };
	struct cmsghdr *header = message->msg_control;

	if (room < CMSG_SPACE(sizeof(info))) {
		message->msg_flags |= MSG_CTRUNC;
		return;
	}
	*header = (struct cmsghdr) { CMSG_LEN(sizeof(info)), IPPROTO_IP, IP_PKTINFO };
	memcpy(CMSG_DATA(header), &info, sizeof(info));
	message->msg_controllen = CMSG_SPACE(sizeof(info));
}

static ssize_t copy_out(const struct udp *udp, struct msghdr *message, int flags)
{
	const struct datagram *datagram = udp->first;
	size_t copied = 0, room = message->msg_controllen;

	for (size_t n = 0; n < message->msg_iovlen && copied < datagram->size; n++) {
		size_t size = MIN(message->msg_iov[n].iov_len, datagram->size - copied);

		if (size)
			memcpy(message->msg_iov[n].iov_base, datagram->data + copied, size);
		copied += size;
	}
	if (message->msg_name)
		from_ipv4(udp, &datagram->from, message->msg_name, &message->msg_namelen);
	message->msg_flags = copied < datagram->size ? MSG_TRUNC : 0;
	message->msg_controllen = 0;
	if (udp->wants_pktinfo)
		put_pktinfo(message, room);
	return flags & MSG_TRUNC ? datagram->size : copied;
}

/* Gives -1 if the grant has nothing for the socket. */
static ssize_t from_grant(struct udp *udp, struct msghdr *message, int flags)
{
	ssize_t result = -1;

	lock();
	if (udp->is_covered && !udp->first)
		fetch_frames(true);
	if (udp->first) {
		result = copy_out(udp, message, flags);
		if (!(flags & MSG_PEEK))
			discard_first(udp);
	}
	unlock();
	return result;
}

/*
 * A signal always ends poll(), but ends recv() only if its handler lacks
 * SA_RESTART. Nothing tells which signal it was, so any such handler counts.
 */
static bool is_interruptible(void)
{
	for (int number = 1; number < NSIG; number++) {
		struct sigaction action;

		if (number == SIGSEGV || number == SIGBUS || number == SIGFPE || number == SIGILL ||
		    number == SIGABRT || sigaction(number, NULL, &action))
			continue;
		if (action.sa_handler != SIG_DFL && action.sa_handler != SIG_IGN &&
		    !(action.sa_flags & SA_RESTART))
			return true;
	}
	return false;
}

static ssize_t receive(struct udp *udp, int fd, struct msghdr *message, int flags)
{
	struct pollfd waiter = { .fd = fd, .events = POLLIN | POLLRDHUP };
	bool kernel_first;
	int64_t deadline = 0;
	ssize_t result;

	if (flags & (MSG_ERRQUEUE | MSG_OOB))
		return REAL(recvmsg)(fd, message, flags);

	/* A datagram that was peeked at must be the next one too. */
	lock();
	kernel_first = udp->peeked == PEEKED_KERNEL ||
		       (udp->peeked == PEEKED_NOTHING && ++udp->receives % KERNEL_TURN == 0);
	unlock();

	for (;; kernel_first = false) {
		int peeked = PEEKED_GRANT, ready;

		result = kernel_first ? -1 : from_grant(udp, message, flags);
		if (result < 0) {
			result = REAL(recvmsg)(fd, message, flags | MSG_DONTWAIT);
			peeked = PEEKED_KERNEL;
		}
		if (result >= 0 || errno != EAGAIN) {
			lock();
			udp->peeked = result >= 0 && flags & MSG_PEEK ? peeked : PEEKED_NOTHING;
			unlock();
			return result;
		}
		if (kernel_first)
			continue;
		if (!may_block(fd, flags))
			return fail(EAGAIN);
		/* After shutdown(), the kernel's call returns at once. */
		if (waiter.revents & (POLLRDHUP | POLLHUP))
			return REAL(recvmsg)(fd, message, flags);

		deadline = deadline ?: socket_deadline(fd, SO_RCVTIMEO);
		if (now_ns() >= deadline)
			return fail(EAGAIN);
		/* An error queue that nobody reads ends each wait at once. */
		ready = waiter.revents == POLLERR && REAL(poll)(NULL, 0, 1) ? -1 :
			poll_until(&waiter, 1, deadline, NULL);
		if (!ready)
			return fail(EAGAIN);
		if (ready < 0 && errno != EINTR)
			return -1;
		if (ready < 0 && (deadline != NEVER || is_interruptible()))
			return fail(EINTR);
	}
}

EXPORT ssize_t recvmsg(int fd, struct msghdr *message, int flags)
{
	struct udp *udp = hold(fd);
	ssize_t result;

	if (!udp)
		return REAL(recvmsg)(fd, message, flags);

	result = receive(udp, fd, message, flags);
	drop(udp);
	return result;
}

/* As in Linux, the timeout is only looked at after each datagram. */
EXPORT int recvmmsg(int fd, struct mmsghdr *messages, unsigned int count, int flags,
		    struct timespec *timeout)
{
	unsigned int done = 0;
	int64_t deadline;

	if (!is_udp(fd))
		return REAL(recvmmsg)(fd, messages, count, flags, timeout);

	deadline = deadline_after(timeout);
	while (done < count) {
		int no_wait = done && flags & MSG_WAITFORONE ? MSG_DONTWAIT : 0;
		ssize_t size = recvmsg(fd, &messages[done].msg_hdr, (flags & ~MSG_WAITFORONE) | no_wait);

		if (size < 0)
			return done ? (int)done : -1;
		messages[done++].msg_len = size;
		if (timeout) {
			*timeout = time_until(deadline);
			if (!timeout->tv_sec && !timeout->tv_nsec)
				break;
		}
	}
	return done;
}

EXPORT ssize_t recvfrom(int fd, void *buffer, size_t size, int flags, __SOCKADDR_ARG from,
			socklen_t *from_size)
{
	struct iovec piece = { buffer, size };
	struct msghdr message = { .msg_iov = &piece, .msg_iovlen = 1 };
	ssize_t result;

	if (!is_udp(fd))
		return REAL(recvfrom)(fd, buffer, size, flags, from, from_size);

	if (from.__sockaddr__ && from_size) {
		message.msg_name = from.__sockaddr__;
		message.msg_namelen = *from_size;
	}
	result = recvmsg(fd, &message, flags);
	if (result >= 0 && message.msg_name)
		*from_size = message.msg_namelen;
	return result;
}

EXPORT ssize_t recv(int fd, void *buffer, size_t size, int flags)
{
	return recvfrom(fd, buffer, size, flags, NULL, NULL);
}

/* Reading no bytes takes no datagram. */
EXPORT ssize_t read(int fd, void *buffer, size_t size)
{
	return size && is_still_udp(fd) ? recv(fd, buffer, size, 0) : REAL(read)(fd, buffer, size);
}

EXPORT ssize_t readv(int fd, const struct iovec *pieces, int count)
{
	struct msghdr message = { .msg_iov = (struct iovec *)pieces, .msg_iovlen = count };

	return count > 0 && is_still_udp(fd) ? recvmsg(fd, &message, 0) : REAL(readv)(fd, pieces, count);
}

EXPORT int ioctl(int fd, unsigned long request, ...)
{
	struct udp *udp = request == FIONREAD ? hold(fd) : NULL;
	va_list arguments;
	int *argument, result;

	va_start(arguments, request);
	argument = va_arg(arguments, int *);
	va_end(arguments);

	result = REAL(ioctl)(fd, request, argument);
	if (udp) {
		lock();
		if (udp->is_covered && !udp->first)
			fetch_frames(true);
		/* The next receive must take the datagram whose size this gives. */
		if (!result && udp->first && udp->peeked != PEEKED_KERNEL) {
			*argument = udp->first->size;
			udp->peeked = PEEKED_GRANT;
		} else if (!result && *argument) {
			udp->peeked = PEEKED_KERNEL;
		}
		unlock();
		drop(udp);
	}
	return result;
}

/* What a program that was built with _FORTIFY_SOURCE calls instead. */
EXPORT ssize_t __read_chk(int fd, void *buffer, size_t size, size_t room)
{
	check_room(size, room);
	return read(fd, buffer, size);
}

EXPORT ssize_t __recv_chk(int fd, void *buffer, size_t size, size_t room, int flags)
{
	check_room(size, room);
	return recv(fd, buffer, size, flags);
}

EXPORT ssize_t __recvfrom_chk(int fd, void *buffer, size_t size, size_t room, int flags,
			      struct sockaddr *from, socklen_t *from_size)
{
	check_room(size, room);
	return recvfrom(fd, buffer, size, flags, from, from_size);
}
