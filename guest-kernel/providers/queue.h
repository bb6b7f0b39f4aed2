/* SPDX-License-Identifier: GPL-2.0-only */
/* A split virtqueue, as functions drive it. x86 is little-endian, as virtio is. */
#ifndef FASTCALL_PROVIDER_QUEUE_H
#define FASTCALL_PROVIDER_QUEUE_H

#include <uapi/linux/virtio_ring.h>

#include "call.h"

#define QUEUE_NET_RECEIVE	0
#define QUEUE_NET_TRANSMIT	1
#define QUEUE_BLK_REQUESTS	0

#define QUEUE_SIZE		256
#define QUEUE_ALIGN		4096
/* The rings, a page for the provider's own records, then buffers. */
#define QUEUE_BUFFERS_OFFSET	(4 * QUEUE_ALIGN)
#define QUEUE_MEMORY_SIZE	(QUEUE_BUFFERS_OFFSET + (512 << 10))

struct queue_desc {
	u64 addr;
	u32 len;
	u16 flags;
	u16 next;
};

struct queue {
	struct queue_desc desc[QUEUE_SIZE];
	struct {
		u16 flags;
		u16 idx;
		u16 ring[QUEUE_SIZE];
	} avail;
	struct {
		u16 flags;
		u16 idx;
		struct {
			u32 id;
			u32 len;
		} ring[QUEUE_SIZE];
	} used __aligned(QUEUE_ALIGN);

	/* Taken by the functions of all grants. The device does not know it. */
	u32 lock __aligned(64);
};

/* The store of the index is what hands requests to the device. */
static __always_inline void queue_advance(struct queue *queue, u16 position)
{
	barrier();
	WRITE_ONCE(queue->avail.idx, position);
	barrier();
}

static __always_inline void queue_publish(struct queue *queue, u16 position, u16 head)
{
	queue->avail.ring[position % QUEUE_SIZE] = head;
	queue_advance(queue, position + 1);
}

/*
 * A device that is working through the ring asks for no doorbell, and looks at
 * the index once more after it has stopped asking. So the index must be visible
 * before the flag is read.
 */
static __always_inline void queue_unlock_and_ring(struct queue *queue, u32 __iomem *doorbell,
						  u32 number)
{
	call_unlock_fenced(&queue->lock);
	if (!(READ_ONCE(queue->used.flags) & VRING_USED_F_NO_NOTIFY))
		asm volatile("movl %1, %0" : "=m" (*(u32 __force *)doorbell) : "r" (number));
}

#endif /* FASTCALL_PROVIDER_QUEUE_H */
