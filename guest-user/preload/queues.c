// SPDX-License-Identifier: MIT OR Apache-2.0
/* From the grant's one queue to a queue for each socket. */
#include <sys/eventfd.h>

#include "udp.h"

/* Only a socket that is not read while others are gets this far. */
#define QUEUE_BYTES_MAX (4 << 20)

static unsigned long queued;

void ring(struct udp *udp)
{
	udp->is_rung |= udp->bell >= 0 && !eventfd_write(udp->bell, 1);
}

void watch(struct udp *udp)
{
	if (udp->bell < 0)
		udp->bell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	udp->watchers++;
	if (udp->first && !udp->is_rung)
		ring(udp);
}

void silence_if_empty(struct udp *udp)
{
	eventfd_t count;

	if (!udp->first && udp->is_rung) {
		eventfd_read(udp->bell, &count);
		udp->is_rung = false;
	}
}

void discard_first(struct udp *udp)
{
	struct datagram *first = udp->first;

	udp->first = first->next;
	udp->queued_bytes -= sizeof(*first) + first->size;
	queued--;
	free(first);
	silence_if_empty(udp);
}

/* As in Linux, a connected socket comes first, and then the newest. */
static struct udp *socket_for(const struct sockaddr_in *from, in_port_t port)
{
	struct udp *listener = NULL;

	for (struct udp *udp = sockets; udp; udp = udp->next) {
		if (!udp->is_covered || udp->local.sin_port != port)
			continue;
		if (udp->peer.sin_family == AF_UNSPEC)
			listener = listener ?: udp;
		else if (udp->peer.sin_port == from->sin_port &&
			 udp->peer.sin_addr.s_addr == from->sin_addr.s_addr)
			return udp;
	}
	return listener;
}

/* Gives the socket that has got a datagram, if one has. */
static struct udp *deliver(const unsigned char *frame)
{
	struct sockaddr_in from = { .sin_family = AF_INET };
	struct datagram *datagram = NULL;
	const unsigned char *header;
	struct udp *udp;
	in_port_t port;
	size_t size;

	header = reassemble(frame + IP_OFFSET, &size);
	if (!header)
		return NULL;

	memcpy(&from.sin_addr, frame + FASTCALL_NET_FROM_ADDRESS, sizeof(from.sin_addr));
	memcpy(&from.sin_port, header, sizeof(port));
	memcpy(&port, header + sizeof(port), sizeof(port));
	size -= UDP_SIZE;
	udp = socket_for(&from, port);
	if (udp && udp->queued_bytes < QUEUE_BYTES_MAX)
		datagram = malloc(sizeof(*datagram) + size);
	if (!datagram) {
		totals.dropped++;
		return NULL;
	}

	*datagram = (struct datagram) { .from = from, .size = size };
	memcpy(datagram->data, header + UDP_SIZE, size);
	*(udp->first ? &udp->last->next : &udp->first) = datagram;
	udp->last = datagram;
	udp->queued_bytes += sizeof(*datagram) + size;
	queued++;
	totals.received++;
	learn_next_hop(frame);
	return udp;
}

/* Frames are better left with the grant, where a loss is counted, until the program wants them. */
long fetch_frames(bool is_idle)
{
	static unsigned int skipped;
	const struct fastcall_client *receiver = grant_receiver();
	struct udp *last = NULL;
	long count;

	if (!receiver)
		return -ENODEV;
	if (!is_idle && queued && ++skipped % FASTCALL_NET_BATCH)
		return 0;

	count = fastcall_grant_call(receiver, 0, FASTCALL_NET_BATCH, FASTCALL_NET_FRAGMENTS, 0);
	for (long slot = 0; slot < count; slot++) {
		struct udp *udp = deliver(fastcall_net_slot(receiver, slot));

		/* Even if it has rung, for an edge-triggered epoll. */
		if (udp && udp != last && udp->watchers)
			ring(udp);
		last = udp;
	}
	return count;
}
