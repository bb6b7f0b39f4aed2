/* SPDX-License-Identifier: GPL-2.0-only */
/* Sending a frame under a policy. */
#ifndef FASTCALL_PROVIDER_NET_H
#define FASTCALL_PROVIDER_NET_H

#include <asm/byteorder.h>

#include "queue.h"

/* That of virtio-net. All zeros ask for no offload, and nothing writes it. */
#define NET_HEADER_SIZE		12
#define NET_LINE_WORDS		8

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
	struct net_buffer buffers[QUEUE_SIZE] __aligned(QUEUE_BUFFERS_OFFSET);
};

struct net_constants {
	struct grant_state *state;
	const u64 (*slots)[FASTCALL_NET_SLOT_SIZE / 8];
	struct net_memory *memory;
	u32 __iomem *doorbell;
	u64 link[2];
	u64 link_mask[2];
	u64 addresses;
	u64 address_mask;
	/* TSC ticks that a frame costs, and that can be saved up for a burst. */
	s64 cost;
	s64 credit;
	/* The source port is the high half. A span is the last port less the first. */
	u32 first_ports;
	u32 port_spans;
};

static __always_inline bool net_allows(const struct net_constants *c,
				       const struct net_headers *h, u32 size)
{
	u32 ports = be32_to_cpu(h->ports);

	/* Subtracting both at once is safe: a borrow comes only from a port that is refused. */
	ports -= c->first_ports;

	return !(((h->link[0] ^ c->link[0]) & c->link_mask[0]) |
		 ((h->link[1] ^ c->link[1]) & c->link_mask[1]) |
		 ((h->addresses ^ c->addresses) & c->address_mask)) &&
	       (h->kind & NET_KIND_MASK) == NET_KIND_UDP &&
	       (u16)ports <= (u16)c->port_spans && ports <= c->port_spans &&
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

static __always_inline long net_send(const struct net_constants *c, u32 token,
				     unsigned long slot, unsigned long size)
{
	struct grant_state *state = c->state;
	struct net_memory *memory = c->memory;
	struct queue *queue = &memory->queue;
	struct net_buffer *buffer;
	const u64 *from;
	unsigned long head;
	u16 position;
	long err;
	s64 now;

	if (unlikely(READ_ONCE(state->revoked)))
		return -ENODEV;
	if (unlikely(slot >= FASTCALL_NET_SLOTS))
		return -EINVAL;
	if (unlikely(size < FASTCALL_NET_MIN_FRAME || size > FASTCALL_NET_MAX_FRAME))
		return -EMSGSIZE;

	/* The token bucket is one word. A sender that is over its rate leaves the lock alone. */
	now = net_clock();
	if (unlikely(state->ready > now))
		return -EDQUOT;
	if (unlikely(!call_trylock(&queue->lock, token)))
		return -EBUSY;

	err = -ENOBUFS;
	position = queue->avail.idx;
	if (unlikely((u16)(position - READ_ONCE(queue->used.idx)) >= QUEUE_SIZE))
		goto refuse;

	/* A refused frame costs too, or copying those could keep others from the lock. */
	err = -EDQUOT;
	if (unlikely(state->ready > now))
		goto refuse;
	now -= c->credit;
	state->ready = (state->ready > now ? state->ready : now) + c->cost;

	/*
	 * The used ring is the free list: a frame takes the buffer that came back
	 * QUEUE_SIZE places before it, in whichever order the device finishes. So
	 * the two indexes are all the state, and a holder of the lock can die at
	 * any instruction.
	 */
	head = READ_ONCE(queue->used.ring[position % QUEUE_SIZE].id) % QUEUE_SIZE;
	queue->desc[head].len = NET_HEADER_SIZE + size;
	buffer = &memory->buffers[head];
	OPTIMIZER_HIDE_VAR(buffer);

	/* What is checked is what the device reads, and the process cannot write it. */
	from = c->slots[call_mask(slot, FASTCALL_NET_SLOTS)];
	call_copy(buffer->words, from, NET_LINE_WORDS);
	if (size > NET_LINE_WORDS * 8)
		net_copy_rest(buffer->words, from, call_mask(size, FASTCALL_NET_SLOT_SIZE));
	barrier();

	err = -EACCES;
	if (unlikely(!net_allows(c, &buffer->headers, size)))
		goto refuse;

	queue_publish(queue, position, head);
	queue_unlock_and_ring(queue, c->doorbell, QUEUE_NET_TRANSMIT);
	return 0;

refuse:
	call_unlock(&queue->lock);
	return err;
}

#endif /* FASTCALL_PROVIDER_NET_H */
