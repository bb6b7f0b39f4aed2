/* SPDX-License-Identifier: GPL-2.0-only */
/* Block requests within a range. The device reads and writes the shared buffer itself. */
#ifndef FASTCALL_PROVIDER_BLK_H
#define FASTCALL_PROVIDER_BLK_H

#include <linux/bits.h>

#include "queue.h"

/* Request n owns descriptors 3n to 3n + 2: header, data and status. */
#define BLK_CHAIN		3
/* Each grant owns FASTCALL_BLK_DEPTH requests, so none can crowd another out. */
#define BLK_GRANTS		(QUEUE_SIZE / BLK_CHAIN / FASTCALL_BLK_DEPTH)
#define BLK_REQUESTS		(BLK_GRANTS * FASTCALL_BLK_DEPTH)

/* VIRTIO_BLK_T_FLUSH. FASTCALL_BLK_READ and FASTCALL_BLK_WRITE are virtio's own values. */
#define BLK_TYPE_FLUSH		4

enum blk_stage {
	BLK_IDLE,
	/* In flight once the available index has moved on from its position. */
	BLK_PUBLISHING,
	BLK_IN_FLIGHT,
};

struct blk_request {
	struct {
		u32 type;
		u32 reserved;
		u64 sector;
	} header;
	u8 status;
	u8 stage;
	u16 position;
};

struct blk_memory {
	struct queue queue;
	struct blk_request requests[BLK_REQUESTS];
	/* How far the used ring has been read. */
	u16 reaped;
};

struct blk_constants {
	struct grant_state *state;
	struct blk_memory *memory;
	u32 __iomem *doorbell;
	u64 buffer_phys;
	u64 first;
	u64 count;
	u32 first_request;
	bool read_only;
};

/* Takes in the completions of all grants. Under the lock, any step can be repeated. */
static __always_inline void blk_reap(struct blk_memory *memory)
{
	const struct queue *queue = &memory->queue;
	unsigned int n, request;

	for (n = 0; n < BLK_REQUESTS && memory->reaped != READ_ONCE(queue->used.idx); n++) {
		request = READ_ONCE(queue->used.ring[memory->reaped % QUEUE_SIZE].id) / BLK_CHAIN;
		if (request < BLK_REQUESTS)
			WRITE_ONCE(memory->requests[request].stage, BLK_IDLE);
		WRITE_ONCE(memory->reaped, memory->reaped + 1);
	}
}

static __always_inline long blk_complete(const struct blk_constants *c, u32 token,
					 unsigned long tag)
{
	struct blk_memory *memory = c->memory;
	const struct blk_request *request;
	long result;

	if (unlikely(tag >= FASTCALL_BLK_DEPTH))
		return -EINVAL;

	tag = call_mask(tag, FASTCALL_BLK_DEPTH);
	request = &memory->requests[c->first_request + tag];

	/* Neither polling nor a mistake may keep the lock from those who have work. */
	if (unlikely(!(READ_ONCE(c->state->tags) & BIT(tag))))
		return -EINVAL;
	if (READ_ONCE(memory->reaped) == READ_ONCE(memory->queue.used.idx) &&
	    READ_ONCE(request->stage) != BLK_IDLE)
		return -EINPROGRESS;

	if (unlikely(!call_trylock(&memory->queue.lock, token)))
		return -EBUSY;

	blk_reap(memory);
	if (unlikely(!(c->state->tags & BIT(tag)))) {
		result = -EINVAL;
	} else if (READ_ONCE(request->stage) != BLK_IDLE) {
		result = -EINPROGRESS;
	} else {
		c->state->tags &= ~BIT(tag);
		result = READ_ONCE(request->status) ? -EIO : 0;
	}
	call_unlock(&memory->queue.lock);
	return result;
}

/* A flush has no data, and a @size of 0. */
static __always_inline long blk_submit(const struct blk_constants *c, u32 token, u32 type,
				       u64 sector, u32 size, u32 offset)
{
	struct queue *queue = &c->memory->queue;
	struct blk_request *request;
	struct queue_desc *chain;
	unsigned int tag, head;
	u16 position;

	if (unlikely(READ_ONCE(c->state->tags) == BIT(FASTCALL_BLK_DEPTH) - 1))
		return -ENOBUFS;
	if (unlikely(!call_trylock(&queue->lock, token)))
		return -EBUSY;

	tag = __builtin_ctz(~c->state->tags);
	if (unlikely(tag >= FASTCALL_BLK_DEPTH)) {
		call_unlock(&queue->lock);
		return -ENOBUFS;
	}
	c->state->tags |= BIT(tag);

	request = &c->memory->requests[c->first_request + tag];
	request->header.type = type;
	request->header.sector = sector;
	request->status = 0xff;

	head = (c->first_request + tag) * BLK_CHAIN;
	chain = &queue->desc[head];
	chain[0].next = head + (size ? 1 : 2);
	chain[1].addr = c->buffer_phys + offset;
	chain[1].len = size;
	chain[1].flags = VRING_DESC_F_NEXT | (type == FASTCALL_BLK_READ ? VRING_DESC_F_WRITE : 0);

	/* Whichever instruction this dies at, blk_repair() can tell who has the buffer. */
	position = queue->avail.idx;
	WRITE_ONCE(request->position, position);
	WRITE_ONCE(request->stage, BLK_PUBLISHING);
	queue_publish(queue, position, head);
	WRITE_ONCE(request->stage, BLK_IN_FLIGHT);

	queue_unlock_and_ring(queue, c->doorbell, QUEUE_BLK_REQUESTS);
	return tag;
}

static __always_inline long blk_io(const struct blk_constants *c, u32 token,
				   unsigned long operation, u64 sector, u64 size, u64 offset)
{
	if (unlikely(READ_ONCE(c->state->revoked)))
		return -ENODEV;
	if (operation == FASTCALL_BLK_COMPLETE)
		return blk_complete(c, token, sector);
	if (unlikely(operation > FASTCALL_BLK_COMPLETE))
		return -EINVAL;
	if (unlikely(c->read_only && operation != FASTCALL_BLK_READ))
		return -EROFS;
	if (unlikely(operation == FASTCALL_BLK_FLUSH))
		return blk_submit(c, token, BLK_TYPE_FLUSH, 0, 0, 0);

	/* No sum of the caller's numbers, so nothing can wrap. */
	if (unlikely(!size || size % FASTCALL_BLK_SECTOR_SIZE || sector >= c->count ||
		     size / FASTCALL_BLK_SECTOR_SIZE > c->count - sector))
		return -ERANGE;
	if (unlikely(offset > FASTCALL_BLK_BUFFER_SIZE || size > FASTCALL_BLK_BUFFER_SIZE - offset))
		return -EFAULT;

	return blk_submit(c, token, operation, c->first + sector, size, offset);
}

#endif /* FASTCALL_PROVIDER_BLK_H */
