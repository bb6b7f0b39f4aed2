/* SPDX-License-Identifier: GPL-2.0-only */
/* Taking frames off a receive queue, and checking them against a policy. */
#ifndef FASTCALL_PROVIDER_RECEIVE_H
#define FASTCALL_PROVIDER_RECEIVE_H

#include "net.h"

/* The EtherType, version and IHL in &net_headers.link[1]. */
#define RECEIVE_TYPE_MASK	0x00ffffff00000000ULL
#define RECEIVE_TYPE_IP		0x0045000800000000ULL

#define RECEIVE_PROTOCOL_MASK	cpu_to_be32(0x000000ff)
#define RECEIVE_OFFSET_MASK	cpu_to_be32(0x1fff0000)
#define RECEIVE_MORE_FRAGMENTS	cpu_to_be32(0x20000000)

/*
 * Every buffer is always with the device or in the used ring, and goes back in
 * the order in which it came. So avail.idx also says how many frames have been
 * taken, and storing it is what takes them.
 */
struct receive_memory {
	struct queue queue;
	struct fastcall_net_counters counters;
	struct net_buffer buffers[QUEUE_SIZE] __aligned(QUEUE_BUFFERS_OFFSET);
};

struct receive_constants {
	struct grant_state *state;
	u64 (*slots)[FASTCALL_NET_SLOT_SIZE / 8];
	struct receive_memory *memory;
	u32 __iomem *doorbell;
	struct net_flow flow;
};

/* How many frames wait. The loads of their contents come after this one. */
static __always_inline u16 receive_waiting(const struct queue *queue)
{
	u16 waiting = READ_ONCE(queue->used.idx) + QUEUE_SIZE - READ_ONCE(queue->avail.idx);

	barrier();
	return waiting;
}

/* Gives the frame at @position and its size, and puts its buffer down for reuse. */
static __always_inline const struct net_buffer *receive_next(struct receive_memory *memory,
							     u16 position, u32 *size)
{
	struct queue *queue = &memory->queue;
	unsigned long head = READ_ONCE(queue->used.ring[position % QUEUE_SIZE].id) % QUEUE_SIZE;

	*size = READ_ONCE(queue->used.ring[position % QUEUE_SIZE].len) - NET_HEADER_SIZE;
	queue->avail.ring[position % QUEUE_SIZE] = head;
	return &memory->buffers[head];
}

/* How many frames are lost with one that nobody gets: itself, or those that it reports. */
static __always_inline u64 receive_losses(const struct net_buffer *buffer, u32 size)
{
	bool is_report = size >= FASTCALL_NET_DROPS_OFFSET + 8 &&
			 (u16)(buffer->headers.link[1] >> 32) ==
			 (__force u16)cpu_to_be16(FASTCALL_NET_DROPS_ETHERTYPE);

	return is_report ? buffer->words[FASTCALL_NET_DROPS_OFFSET / 8] : 1;
}

/* Only the first fragment has ports. The switch sends the others after it. */
static __always_inline bool receive_is_own_fragment(const struct net_flow *flow,
						    const struct net_headers *h, u32 size)
{
	if ((h->kind & RECEIVE_PROTOCOL_MASK) != NET_KIND_UDP)
		return false;
	if (h->kind & RECEIVE_OFFSET_MASK)
		return size > NET_ETHERNET_SIZE + NET_IP_SIZE;
	return h->kind & RECEIVE_MORE_FRAGMENTS && size >= FASTCALL_NET_MIN_FRAME &&
	       net_has_ports(flow, h);
}

/* Gives the frame's size without Ethernet's padding, or 0 if it is refused. */
static __always_inline u32 receive_check(const struct net_flow *flow, const struct net_headers *h,
					 u32 arrived, unsigned long flags)
{
	u32 size = NET_ETHERNET_SIZE + be16_to_cpu(h->ip_length);

	if (unlikely((h->link[1] & RECEIVE_TYPE_MASK) != RECEIVE_TYPE_IP ||
		     net_address_errors(flow, h) || size > arrived ||
		     size > FASTCALL_NET_MAX_FRAME))
		return 0;

	if (unlikely((h->kind & NET_KIND_MASK) != NET_KIND_UDP))
		return flags && receive_is_own_fragment(flow, h, size) ? size : 0;

	return likely(size >= FASTCALL_NET_MIN_FRAME && net_has_ports(flow, h) &&
		      be16_to_cpu(h->udp_length) == size - NET_ETHERNET_SIZE - NET_IP_SIZE) ?
	       size : 0;
}

/*
 * Copies no byte beyond @size, which is at least 32: those are left over from
 * earlier frames, which may have been refused. The last piece overlaps instead.
 */
static __always_inline void receive_copy(void *to, const void *from, unsigned long size)
{
	const unsigned long line = NET_LINE_WORDS * 8;
	unsigned long n;

	if (size < line) {
		call_copy(to, from, NET_LINE_WORDS / 2);
		call_copy(to + size - line / 2, from + size - line / 2, NET_LINE_WORDS / 2);
		return;
	}

	for (n = 0; n + line < size; n += line)
		call_copy(to + n, from + n, NET_LINE_WORDS);
	call_copy(to + size - line, from + size - line, NET_LINE_WORDS);
}

static __always_inline long receive_batch(const struct receive_constants *c, u32 token,
					  unsigned long first, unsigned long count,
					  unsigned long flags)
{
	struct receive_memory *memory = c->memory;
	struct queue *queue = &memory->queue;
	unsigned long slot = first;
	u16 position, end, waiting;

	if (unlikely(READ_ONCE(c->state->revoked)))
		return -ENODEV;
	if (unlikely(!net_is_batch(first, count) || flags & ~FASTCALL_NET_FRAGMENTS))
		return -EINVAL;

	/* Polling an empty queue writes nothing. */
	if (!receive_waiting(queue))
		return 0;
	if (unlikely(!call_trylock(&queue->lock, token)))
		return -EBUSY;

	waiting = receive_waiting(queue);
	position = queue->avail.idx;
	for (end = position + (waiting < count ? waiting : count); position != end; position++) {
		u32 arrived, size;
		const struct net_buffer *buffer = receive_next(memory, position, &arrived);

		size = receive_check(&c->flow, &buffer->headers, arrived, flags);
		if (likely(size))
			receive_copy(c->slots[call_mask(slot++, FASTCALL_NET_BATCH)], buffer->words,
				     call_mask(size, FASTCALL_NET_SLOT_SIZE));
		else
			memory->counters.dropped += receive_losses(buffer, arrived);
	}

	memory->counters.received += slot - first;
	queue_advance(queue, position);
	queue_unlock_and_ring(queue, c->doorbell, QUEUE_NET_RECEIVE);
	return slot - first;
}

#endif /* FASTCALL_PROVIDER_RECEIVE_H */
