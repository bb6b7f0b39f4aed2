/* SPDX-License-Identifier: GPL-2.0-only */
/* Frames and the policy for them, and sending. */
#ifndef FASTCALL_PROVIDER_NET_H
#define FASTCALL_PROVIDER_NET_H

#include <asm/byteorder.h>

#include "queue.h"

/* That of virtio-net. All zeros ask for no offload, and nothing writes it. */
#define NET_HEADER_SIZE		12
#define NET_LINE_WORDS		8
#define NET_GRANTS		64

struct net_headers {
	/* Both Ethernet addresses, the EtherType, version and IHL, and TOS. */
	u64 link[2];
	__be16 ip_length;
	__be16 id;
	/* Flags and fragment offset, TTL and protocol. */
	__be32 kind;
	__be16 checksum;
	/* In each, the source and then the destination. */
	u64 addresses;
	__be32 ports;
	__be16 udp_length;
} __packed;

#define NET_ETHERNET_SIZE	14
#define NET_IP_SIZE		20
/* UDP, with no fragment bit set but Don't Fragment, and any TTL. */
#define NET_KIND_MASK		cpu_to_be32(0xbfff00ff)
#define NET_KIND_UDP		cpu_to_be32(17)

/* Descriptor n always points at the header of buffer n. */
struct net_buffer {
	u8 unused[64 - NET_HEADER_SIZE];
	u8 header[NET_HEADER_SIZE];
	union {
		struct net_headers headers;
		u64 words[(FASTCALL_NET_SLOT_SIZE - 64) / 8];
	};
};

struct net_memory {
	struct queue queue;
	/* For each grant, the TSC from which its token bucket has a token. */
	s64 ready[NET_GRANTS];
	struct net_buffer buffers[QUEUE_SIZE] __aligned(QUEUE_BUFFERS_OFFSET);
};

/* The addresses and ports of one direction. */
struct net_flow {
	u64 addresses;
	u64 address_mask;
	/* The source port is the high half. A span is the last port less the first. */
	u32 first_ports;
	u32 port_spans;
};

struct net_constants {
	struct grant_state *state;
	const u64 (*slots)[FASTCALL_NET_SLOT_SIZE / 8];
	struct net_memory *memory;
	u32 __iomem *doorbell;
	u64 link[2];
	u64 link_mask[2];
	struct net_flow flow;
	s64 *ready;
	/* TSC ticks that a frame costs, and that can be saved up for a burst. */
	s64 cost;
	s64 credit;
};

static inline __be32 net_prefix_mask(u8 len)
{
	return cpu_to_be32(len ? ~0U << (32 - len) : 0);
}

/* One end of a flow. */
struct net_end {
	__be32 address;
	u8 prefix_len;
	const u16 *ports;
};

static inline struct net_flow net_flow(struct net_end from, struct net_end to)
{
	u32 first_ports = (u32)from.ports[0] << 16 | to.ports[0];

	return (struct net_flow) {
		.addresses = (__force u32)from.address | (u64)(__force u32)to.address << 32,
		.address_mask = (__force u32)net_prefix_mask(from.prefix_len) |
				(u64)(__force u32)net_prefix_mask(to.prefix_len) << 32,
		.first_ports = first_ports,
		.port_spans = ((u32)from.ports[1] << 16 | to.ports[1]) - first_ports,
	};
}

static inline struct net_end net_own_end(const struct fastcall_net_policy *policy)
{
	return (struct net_end) { policy->source, 32, policy->source_ports };
}

static inline struct net_end net_far_end(const struct fastcall_net_policy *policy)
{
	return (struct net_end) {
		policy->destination, policy->prefix_len, policy->destination_ports
	};
}

/* 0 if the addresses are those of @flow. */
static __always_inline u64 net_address_errors(const struct net_flow *flow,
					      const struct net_headers *h)
{
	return (h->addresses ^ flow->addresses) & flow->address_mask;
}

static __always_inline bool net_has_ports(const struct net_flow *flow, const struct net_headers *h)
{
	/* Subtracting both at once is safe: a borrow comes only from a port that is refused. */
	u32 ports = be32_to_cpu(h->ports) - flow->first_ports;

	return (u16)ports <= (u16)flow->port_spans && ports <= flow->port_spans;
}

static __always_inline bool net_is_batch(unsigned long first, unsigned long count)
{
	return first < FASTCALL_NET_BATCH && count - 1 < FASTCALL_NET_BATCH - first;
}

static __always_inline bool net_allows(const struct net_constants *c,
				       const struct net_headers *h, u32 size)
{
	return !(((h->link[0] ^ c->link[0]) & c->link_mask[0]) |
		 ((h->link[1] ^ c->link[1]) & c->link_mask[1]) | net_address_errors(&c->flow, h)) &&
	       (h->kind & NET_KIND_MASK) == NET_KIND_UDP && net_has_ports(&c->flow, h) &&
	       be16_to_cpu(h->ip_length) == (u16)(size - NET_ETHERNET_SIZE) &&
	       be16_to_cpu(h->udp_length) == (u16)(size - NET_ETHERNET_SIZE - NET_IP_SIZE);
}

static __always_inline u64 net_clock(void)
{
	u64 low, high;

	asm volatile("rdtsc" : "=a" (low), "=d" (high));
	return high << 32 | low;
}

static __always_inline void net_copy_rest(u64 *to, const u64 *from, unsigned long size)
{
	unsigned long n;

	for (n = NET_LINE_WORDS; n * 8 < size; n += NET_LINE_WORDS)
		call_copy(to + n, from + n, NET_LINE_WORDS);
}

static __always_inline bool net_is_size(unsigned long size)
{
	return size >= FASTCALL_NET_MIN_FRAME && size <= FASTCALL_NET_MAX_FRAME;
}

/*
 * With the lock held, puts a frame at @position in the ring, but leaves the
 * index. If @is_sized is false, the size is what the frame's IP header says.
 */
static __always_inline long net_enqueue(const struct net_constants *c, struct net_memory *memory,
					s64 *ready, s64 now, u16 position, const u64 *from,
					const bool is_sized, unsigned long size)
{
	struct queue *queue = &memory->queue;
	struct net_buffer *buffer;
	unsigned long head;

	if (unlikely((u16)(position - READ_ONCE(queue->used.idx)) >= QUEUE_SIZE))
		return -ENOBUFS;

	/* A refused frame costs too, or copying those could keep others from the lock. */
	if (unlikely(*ready > now))
		return -EDQUOT;
	now -= c->credit;
	*ready = (*ready > now ? *ready : now) + c->cost;

	/*
	 * The used ring is the free list: a frame takes the buffer that came back
	 * QUEUE_SIZE places before it, in whichever order the device finishes. So
	 * the two indexes are all the state, and a holder of the lock can die at
	 * any instruction.
	 */
	head = READ_ONCE(queue->used.ring[position % QUEUE_SIZE].id) % QUEUE_SIZE;
	queue->avail.ring[position % QUEUE_SIZE] = head;
	if (is_sized)
		queue->desc[head].len = NET_HEADER_SIZE + size;
	buffer = &memory->buffers[head];
	OPTIMIZER_HIDE_VAR(buffer);

	/* What is checked is what the device reads, and the process cannot write it. */
	call_copy(buffer->words, from, NET_LINE_WORDS);
	if (!is_sized) {
		barrier();
		size = NET_ETHERNET_SIZE + be16_to_cpu(buffer->headers.ip_length);
		if (unlikely(!net_is_size(size)))
			return -EMSGSIZE;
		queue->desc[head].len = NET_HEADER_SIZE + size;
	}
	if (size > NET_LINE_WORDS * 8)
		net_copy_rest(buffer->words, from, call_mask(size, FASTCALL_NET_SLOT_SIZE));
	barrier();

	return likely(net_allows(c, &buffer->headers, size)) ? 0 : -EACCES;
}

/* The token bucket is one word. A sender that is over its rate leaves the lock alone. */
static __always_inline long net_lock_sender(struct queue *queue, const s64 *ready, s64 now,
					    u32 token)
{
	if (unlikely(*ready > now))
		return -EDQUOT;
	return likely(call_trylock(&queue->lock, token)) ? 0 : -EBUSY;
}

static __always_inline long net_send(const struct net_constants *c, u32 token,
				     unsigned long slot, unsigned long size)
{
	struct net_memory *memory = c->memory;
	struct queue *queue = &memory->queue;
	s64 now, *ready = c->ready;
	u16 position;
	long err;

	if (unlikely(READ_ONCE(c->state->revoked)))
		return -ENODEV;
	if (unlikely(slot >= FASTCALL_NET_SLOTS))
		return -EINVAL;
	if (unlikely(!net_is_size(size)))
		return -EMSGSIZE;

	now = net_clock();
	err = net_lock_sender(queue, ready, now, token);
	if (unlikely(err))
		return err;

	position = queue->avail.idx;
	err = net_enqueue(c, memory, ready, now, position,
			  c->slots[call_mask(slot, FASTCALL_NET_SLOTS)], true, size);
	if (unlikely(err)) {
		call_unlock(&queue->lock);
		return err;
	}

	queue_advance(queue, position + 1);
	queue_unlock_and_ring(queue, c->doorbell, QUEUE_NET_TRANSMIT);
	return 0;
}

static __always_inline long net_send_batch(const struct net_constants *c, u32 token,
					   unsigned long first, unsigned long count)
{
	struct net_memory *memory = c->memory;
	struct queue *queue = &memory->queue;
	s64 now, *ready = c->ready;
	unsigned long sent = 0;
	u16 position;
	long err;

	if (unlikely(READ_ONCE(c->state->revoked)))
		return -ENODEV;
	if (unlikely(!net_is_batch(first, count)))
		return -EINVAL;

	now = net_clock();
	err = net_lock_sender(queue, ready, now, token);
	if (unlikely(err))
		return err;

	position = queue->avail.idx;
	do {
		err = net_enqueue(c, memory, ready, now, position + sent,
				  c->slots[call_mask(first + sent, FASTCALL_NET_BATCH)], false, 0);
	} while (!err && ++sent < count);

	if (unlikely(!sent)) {
		call_unlock(&queue->lock);
		return err;
	}

	queue_advance(queue, position + sent);
	queue_unlock_and_ring(queue, c->doorbell, QUEUE_NET_TRANSMIT);
	return sent;
}

#endif /* FASTCALL_PROVIDER_NET_H */
