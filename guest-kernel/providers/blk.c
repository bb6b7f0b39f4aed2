// SPDX-License-Identifier: GPL-2.0-only
/* The block provider: ranges of sectors, and waiting for what is in flight. */
#include <linux/delay.h>
#include <linux/virtio_blk.h>

#include "blk.h"
#include "device.h"

FASTCALL_DECLARE(block_io);

static_assert(sizeof(struct blk_constants) <= FASTCALL_CONSTANTS_SIZE);
static_assert(sizeof(struct blk_memory) <= QUEUE_BUFFERS_OFFSET);
static_assert(sizeof_field(struct blk_request, header) == sizeof(struct virtio_blk_outhdr));
static_assert(FASTCALL_BLK_READ == VIRTIO_BLK_T_IN && FASTCALL_BLK_WRITE == VIRTIO_BLK_T_OUT &&
	      BLK_TYPE_FLUSH == VIRTIO_BLK_T_FLUSH);

/* Fills in all of each chain that is the same for every request. */
void blk_prepare(struct fcdev *dev)
{
	struct blk_memory *memory = dev->memory;
	unsigned int n;

	for (n = 0; n < BLK_REQUESTS; n++) {
		struct queue_desc *chain = &memory->queue.desc[n * BLK_CHAIN];
		struct blk_request *request = &memory->requests[n];

		chain[0].addr = virt_to_phys(&request->header);
		chain[0].len = sizeof(request->header);
		chain[0].flags = VRING_DESC_F_NEXT;
		chain[1].next = n * BLK_CHAIN + 2;
		chain[2].addr = virt_to_phys(&request->status);
		chain[2].len = sizeof(request->status);
		chain[2].flags = VRING_DESC_F_WRITE;
	}
}

static int blk_admit(struct grant *grant)
{
	if (grant->dev->read_only && !(grant->terms.flags & FASTCALL_GRANT_READ_ONLY))
		return -EROFS;

	grant_set_window(grant, 0, sizeof(struct blk_memory));
	return grant_admit_range(grant);
}

static void blk_specialise(const struct grant *grant, const struct grant_view *view,
			   void *constants)
{
	struct blk_constants *c = constants;

	c->state = view->state;
	c->memory = view->memory;
	c->doorbell = view->doorbell;
	c->buffer_phys = view->buffer_phys;
	c->first = grant->terms.first;
	c->count = grant->terms.count;
	c->first_request = grant->number * FASTCALL_BLK_DEPTH;
	c->read_only = grant->terms.flags & FASTCALL_GRANT_READ_ONLY;
}

static long blk_call(const void *constants, const u64 args[4])
{
	return blk_io(constants, CALL_KERNEL_TOKEN, args[0], args[1], args[2], args[3]);
}

/* Finishes what a call began before it died with the lock. */
static void blk_repair(struct fcdev *dev)
{
	struct blk_memory *memory = dev->memory;
	struct blk_request *request;

	for (request = memory->requests; request < memory->requests + BLK_REQUESTS; request++) {
		if (request->stage == BLK_PUBLISHING)
			WRITE_ONCE(request->stage, request->position == memory->queue.avail.idx ?
						   BLK_IDLE : BLK_IN_FLIGHT);
	}
	blk_reap(memory);
}

static void blk_abort(struct fcdev *dev)
{
	virtio_abort(dev, blk_repair);
}

/* Whoever else has the lock is gone in a moment. */
static void try_to_reap(struct blk_memory *memory)
{
	guard(irq)();

	if (call_trylock(&memory->queue.lock, CALL_KERNEL_TOKEN)) {
		blk_reap(memory);
		call_unlock(&memory->queue.lock);
	}
}

static void blk_settle(struct grant *grant)
{
	struct blk_memory *memory = grant->dev->memory;
	struct blk_request *first = &memory->requests[grant->number * FASTCALL_BLK_DEPTH];
	struct blk_request *request, *end = first + FASTCALL_BLK_DEPTH;

	for (request = first; request < end; request++) {
		for (;;) {
			try_to_reap(memory);
			if (READ_ONCE(request->stage) == BLK_IDLE || READ_ONCE(grant->dev->stopped))
				break;
			usleep_range(100, 1000);
		}
	}
}

static const struct grant_function blk_function = {
	.code = FASTCALL_FUNCTION(block_io),
	.command = FASTCALL_GRANT_REGISTER,
	.buffer_size = FASTCALL_BLK_BUFFER_SIZE,
	.specialise = blk_specialise,
	.abort = blk_abort,
	.settle = blk_settle,
};

const struct fcdev_kind blk_kind = {
	.provider = GRANT_PROVIDER("blk"),
	.id = FASTCALL_KIND_BLK,
	.functions = { &blk_function },
	.flags = FASTCALL_GRANT_READ_ONLY,
	.max_grants = BLK_GRANTS,
	.admit = blk_admit,
	.call = blk_call,
	.destroy = virtio_destroy,
};
