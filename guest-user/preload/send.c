// SPDX-License-Identifier: MIT OR Apache-2.0
/* sendmsg() and its relatives. */
#include <netinet/ip.h>
#include <sys/uio.h>

#include "udp.h"

#define PAYLOAD_MAX	(FASTCALL_NET_MAX_FRAME - FASTCALL_NET_PAYLOAD)
/* These change nothing about a datagram. */
#define PLAIN_FLAGS	(MSG_DONTWAIT | MSG_NOSIGNAL | MSG_CONFIRM | MSG_EOR)
/* Between tries, while the ring is full or the grant's rate is used up. */
#define RETRY_US	50

static bool find_destination(const struct udp *udp, const struct msghdr *message,
			     struct sockaddr_in *to)
{
	if (message->msg_name)
		return to_ipv4(udp, message->msg_name, message->msg_namelen, to);

	*to = udp->peer;
	return to->sin_family == AF_INET;
}

static void put_headers(unsigned char *frame, const struct udp *udp, const struct sockaddr_in *to,
			size_t size)
{
	unsigned char *ip = frame + IP_OFFSET, *header = ip + IP_SIZE;
	uint16_t sum = 0;

	fastcall_net_headers(frame, &policy, to, size);
	memcpy(frame + FASTCALL_NET_FROM_PORT, &udp->local.sin_port, sizeof(in_port_t));
	if (udp->tos || udp->ttl) {
		ip[offsetof(struct ip, ip_tos)] = udp->tos;
		ip[offsetof(struct ip, ip_ttl)] = udp->ttl ?: IPDEFTTL;
		memcpy(ip + offsetof(struct ip, ip_sum), &sum, sizeof(sum));
		sum = checksum(0, ip, IP_SIZE);
		memcpy(ip + offsetof(struct ip, ip_sum), &sum, sizeof(sum));
	}
	sum = udp_checksum(ip, header, UDP_SIZE + size) ?: 0xffff;
	memcpy(header + UDP_SIZE - sizeof(sum), &sum, sizeof(sum));
}

/* Says whether the grant covers the message, which is then in the sender's slot. */
static bool put_frame(struct udp *udp, int fd, struct mmsghdr *entry, unsigned int slot)
{
	const struct msghdr *message = &entry->msg_hdr;
	const struct fastcall_client *sender;
	const unsigned char *mac;
	struct sockaddr_in to;
	unsigned char *frame;
	size_t size = 0;

	if (udp->sends_by_kernel || message->msg_controllen || message->msg_iovlen > UIO_MAXIOV ||
	    !find_destination(udp, message, &to))
		return false;

	bind_for(udp, fd, &to);
	if (!udp->is_covered || !(mac = next_hop(&to)) || !(sender = grant_sender()))
		return false;

	frame = fastcall_net_slot(sender, slot);
	for (size_t n = 0; n < message->msg_iovlen; n++) {
		const struct iovec *piece = &message->msg_iov[n];

		if (piece->iov_len > PAYLOAD_MAX - size)
			return false;
		if (piece->iov_len)
			memcpy(frame + FASTCALL_NET_PAYLOAD + size, piece->iov_base, piece->iov_len);
		size += piece->iov_len;
	}
	put_headers(frame, udp, &to, size);
	memcpy(frame, mac, 6);
	entry->msg_len = size;
	return true;
}

/* Sends a batch from the start of `messages`. Gives -EACCES if the first is the kernel's. */
static long by_grant(struct udp *udp, int fd, struct mmsghdr *messages, unsigned int count, int flags)
{
	unsigned int filled = 0;
	long result = -EACCES;

	lock();
	/* What follows MSG_MORE belongs to the datagram that the kernel has begun. */
	if (!(flags & ~PLAIN_FLAGS) && !udp->is_corked) {
		while (filled < MIN(count, FASTCALL_NET_BATCH) &&
		       put_frame(udp, fd, &messages[filled], filled))
			filled++;
	}
	if (filled)
		result = fastcall_grant_call(grant_sender(), 0, filled, 0, 0);
	totals.sent += MAX(result, 0);
	unlock();
	return result;
}

static long by_kernel(struct udp *udp, int fd, struct mmsghdr *message, int flags)
{
	ssize_t size = REAL(sendmsg)(fd, &message->msg_hdr, flags);
	long result = size < 0 ? -errno : 1;

	message->msg_len = size;
	lock();
	udp->is_corked = size >= 0 && flags & MSG_MORE;
	note_binding(udp, fd);
	unlock();
	return result;
}

EXPORT int sendmmsg(int fd, struct mmsghdr *messages, unsigned int count, int flags)
{
	struct udp *udp = hold(fd);
	unsigned int done = 0;
	int64_t deadline = 0;
	long result = 0;

	if (!udp)
		return REAL(sendmmsg)(fd, messages, count, flags);

	while (done < count && result >= 0) {
		result = by_grant(udp, fd, messages + done, count - done, flags);
		if (result == -ENOBUFS || result == -EDQUOT) {
			/* The kernel is no way round the grant's rate. */
			deadline = deadline ?: socket_deadline(fd, SO_SNDTIMEO);
			result = may_block(fd, flags) && now_ns() < deadline ? 0 : -EAGAIN;
			if (!result)
				usleep(RETRY_US);
		} else if (result < 0) {
			result = by_kernel(udp, fd, messages + done, flags);
		}
		done += MAX(result, 0);
	}
	drop(udp);
	return done || result >= 0 ? (int)done : fail(-result);
}

EXPORT ssize_t sendmsg(int fd, const struct msghdr *message, int flags)
{
	struct mmsghdr entry;

	if (!is_udp(fd) || !message)
		return REAL(sendmsg)(fd, message, flags);

	entry.msg_hdr = *message;
	return sendmmsg(fd, &entry, 1, flags) < 0 ? -1 : (ssize_t)entry.msg_len;
}

EXPORT ssize_t sendto(int fd, const void *buffer, size_t size, int flags, __CONST_SOCKADDR_ARG to,
		      socklen_t to_size)
{
	struct iovec piece = { (void *)buffer, size };
	struct msghdr message = { (void *)to.__sockaddr__, to_size, &piece, 1, NULL, 0, 0 };

	return is_udp(fd) ? sendmsg(fd, &message, flags) :
			    REAL(sendto)(fd, buffer, size, flags, to, to_size);
}

EXPORT ssize_t send(int fd, const void *buffer, size_t size, int flags)
{
	return sendto(fd, buffer, size, flags, NULL, 0);
}

EXPORT ssize_t write(int fd, const void *buffer, size_t size)
{
	return is_still_udp(fd) ? send(fd, buffer, size, 0) : REAL(write)(fd, buffer, size);
}

EXPORT ssize_t writev(int fd, const struct iovec *pieces, int count)
{
	struct msghdr message = { .msg_iov = (struct iovec *)pieces, .msg_iovlen = count };

	return count > 0 && is_still_udp(fd) ? sendmsg(fd, &message, 0) : REAL(writev)(fd, pieces, count);
}
