/* SPDX-License-Identifier: MIT OR Apache-2.0 */
/*
 * Receiving and sending batches of UDP frames through a `net` grant. Each
 * direction has FASTCALL_NET_BATCH slots. Errors are negative errno values.
 */
#ifndef FCLAB_FASTCALL_NET_H
#define FCLAB_FASTCALL_NET_H

#include <poll.h>

#include <fastcall_grant.h>

/* Where the fields are in a frame. */
#define FASTCALL_NET_FROM_MAC		6
#define FASTCALL_NET_IP_LENGTH		16
#define FASTCALL_NET_FROM_ADDRESS	26
#define FASTCALL_NET_FROM_PORT		34
#define FASTCALL_NET_TO_PORT		36
#define FASTCALL_NET_PAYLOAD		FASTCALL_NET_MIN_FRAME

struct fastcall_net {
	/* For poll() and epoll: it is readable while a frame waits. */
	int fd;
	struct fastcall_client receiver, sender;
};

static inline void fastcall_net_close(struct fastcall_net *net)
{
	fastcall_grant_remove(&net->receiver);
	fastcall_grant_remove(&net->sender);
	close(net->fd);
}

/* Registers both fastcalls of the grant `name`. Its frames are kept from now on. */
static inline int fastcall_net_open(struct fastcall_net *net, const char *name)
{
	int err;

	memset(net, 0, sizeof(*net));
	net->fd = fastcall_grant_node(name);
	if (net->fd < 0)
		return net->fd;

	err = fastcall_grant_register(&net->sender, net->fd, FASTCALL_NET_SENDER);
	if (!err)
		err = fastcall_grant_register(&net->receiver, net->fd, FASTCALL_NET_RECEIVER);
	if (err)
		fastcall_net_close(net);
	return err;
}

/* The frame in a slot of the receiver or of the sender. */
static inline unsigned char *fastcall_net_slot(const struct fastcall_client *end, unsigned int slot)
{
	return end->buffer + slot * FASTCALL_NET_SLOT_SIZE;
}

/* Fills up to `count` slots from 0 on, and returns how many. It does not wait. */
static inline long fastcall_net_poll(const struct fastcall_net *net, unsigned int count)
{
	return fastcall_grant_call(&net->receiver, 0, count, 0, 0);
}

/* The same, but sleeps until there is a frame. It gives 0 after `timeout_ms` without any. */
static inline long fastcall_net_receive(const struct fastcall_net *net, unsigned int count,
					int timeout_ms)
{
	struct pollfd node = { net->fd, POLLIN, 0 };
	long result;

	while (!(result = fastcall_net_poll(net, count))) {
		int ready = poll(&node, 1, timeout_ms);

		if (ready <= 0)
			return ready ? -errno : 0;
		if (node.revents & POLLERR)
			return -ENODEV;
	}
	return result;
}

/*
 * Sends `count` slots from `first` on, and waits for room in the ring. Returns
 * how many it has sent before the grant refused one, or the error if none.
 */
static inline long fastcall_net_send(const struct fastcall_net *net, unsigned int first,
				     unsigned int count)
{
	unsigned int sent = 0;

	while (sent < count) {
		long result = fastcall_grant_call(&net->sender, first + sent, count - sent, 0, 0);

		if (result == -ENOBUFS)
			sched_yield();
		else if (result < 0)
			return sent ? (long)sent : result;
		else
			sent += result;
	}
	return sent;
}

/* The size of a frame's payload, which is at frame + FASTCALL_NET_PAYLOAD. */
static inline size_t fastcall_net_payload_size(const unsigned char *frame)
{
	return (frame[FASTCALL_NET_IP_LENGTH] << 8 | frame[FASTCALL_NET_IP_LENGTH + 1]) - 28;
}

static inline struct sockaddr_in fastcall_net_source(const unsigned char *frame)
{
	struct sockaddr_in source;

	memset(&source, 0, sizeof(source));
	source.sin_family = AF_INET;
	memcpy(&source.sin_addr, frame + FASTCALL_NET_FROM_ADDRESS, 4);
	memcpy(&source.sin_port, frame + FASTCALL_NET_FROM_PORT, 2);
	return source;
}

/* As fastcall_net_headers(), for an answer: to where `request` came from, and from its port. */
static inline size_t fastcall_net_reply(unsigned char *frame,
					const struct fastcall_net_policy *policy,
					const unsigned char *request, size_t size)
{
	struct sockaddr_in to = fastcall_net_source(request);

	size = fastcall_net_headers(frame, policy, &to, size);
	memcpy(frame + FASTCALL_NET_FROM_PORT, request + FASTCALL_NET_TO_PORT, 2);
	if (!fastcall_net_has_next_hop(policy))
		memcpy(frame, request + FASTCALL_NET_FROM_MAC, 6);
	return size;
}

static inline int fastcall_net_count(const struct fastcall_net *net,
				     struct fastcall_net_counters *counters)
{
	return ioctl(net->fd, FASTCALL_NET_COUNTERS, counters) ? -errno : 0;
}

#endif /* FCLAB_FASTCALL_NET_H */
