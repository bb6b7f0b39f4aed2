// SPDX-License-Identifier: GPL-2.0-only
/* The network provider: admits a policy, and turns it into the constants for sending. */
#include <linux/etherdevice.h>
#include <linux/math64.h>
#include <linux/uaccess.h>
#include <asm/tsc.h>

#include "device.h"
#include "net.h"

FASTCALL_DECLARE(send_frame);
FASTCALL_DECLARE(send_frames);

static_assert(sizeof(struct net_constants) <= FASTCALL_CONSTANTS_SIZE);
static_assert(sizeof(struct net_memory) == QUEUE_MEMORY_SIZE);
static_assert(round_up(FASTCALL_NET_MAX_FRAME, 64) <= sizeof_field(struct net_buffer, words));

/* Keeps the credit of a burst far from overflow. */
#define MAX_BURST	1000000

/* Version 4, and a header of five words, which leaves no room for options. */
#define IP_PLAIN	0x45

enum { SEND, SEND_BATCH, RECEIVE };

/* &net_headers.link, by field. */
struct net_link {
	struct ethhdr ethernet;
	u8 version_and_ihl;
	u8 tos;
} __packed;

/* At first, every buffer has "come back". */
void net_prepare(struct fcdev *dev)
{
	struct queue *queue = dev->memory;
	unsigned int n;

	for (n = 0; n < QUEUE_SIZE; n++) {
		queue->desc[n].addr = dev->info.memory_phys +
				      offsetof(struct net_memory, buffers[n].header);
		queue->used.ring[n].id = n;
	}
}

static int net_admit(struct grant *grant)
{
	struct fastcall_net_policy *policy = &grant->terms.net;
	struct net_memory *memory = grant->dev->memory;

	if (memchr_inv(policy->reserved, 0, sizeof(policy->reserved)) || policy->prefix_len > 32 ||
	    policy->destination & ~net_prefix_mask(policy->prefix_len) ||
	    policy->source_ports[0] > policy->source_ports[1] ||
	    policy->destination_ports[0] > policy->destination_ports[1] ||
	    (policy->rate && (!policy->burst || policy->burst > MAX_BURST)))
		return -EINVAL;

	/* The TSC is the only clock that a function has. */
	if (policy->rate && (!tsc_khz || check_tsc_unstable()))
		return -EOPNOTSUPP;

	memcpy(policy->source_mac, grant->dev->mac, ETH_ALEN);
	memory->ready[grant->number] = S64_MIN;
	grant_set_window(grant, 0, sizeof(*memory));
	receive_admit(grant, &grant->instances[RECEIVE].window);
	return 0;
}

static void net_specialise(const struct grant *grant, const struct grant_view *view,
			   void *constants)
{
	const struct fastcall_net_policy *policy = &grant->terms.net;
	struct net_link link = {}, mask;
	struct net_constants *c = constants;

	c->state = view->state;
	c->slots = view->buffer;
	c->memory = view->memory;
	c->doorbell = view->doorbell;

	memcpy(link.ethernet.h_dest, policy->next_hop, ETH_ALEN);
	memcpy(link.ethernet.h_source, policy->source_mac, ETH_ALEN);
	link.ethernet.h_proto = cpu_to_be16(ETH_P_IP);
	link.version_and_ihl = IP_PLAIN;
	memcpy(c->link, &link, sizeof(link));

	memset(&mask, 0xff, sizeof(mask));
	mask.tos = 0;
	if (is_zero_ether_addr(policy->next_hop))
		eth_zero_addr(mask.ethernet.h_dest);
	memcpy(c->link_mask, &mask, sizeof(mask));

	c->flow = net_flow(net_own_end(policy), net_far_end(policy));
	c->ready = &c->memory->ready[grant->number];

	/* Rounded against the sender. */
	c->cost = policy->rate ? DIV_ROUND_UP_ULL(tsc_khz * 1000ULL, policy->rate) : 0;
	c->credit = policy->rate ? c->cost * (policy->burst - 1) : S64_MAX;
}

/* The headers go last, so a frame that the device writes meanwhile is whole or is refused. */
void net_wipe(struct net_buffer *buffer)
{
	memset(buffer->words + NET_LINE_WORDS, 0, sizeof(buffer->words) - NET_LINE_WORDS * 8);
	wmb(); /* as above */
	memset(buffer->words, 0, NET_LINE_WORDS * 8);
}

static long net_call(const void *constants, const u64 args[4])
{
	return net_send(constants, CALL_KERNEL_TOKEN, args[0], args[1]);
}

static void net_abort(struct fcdev *dev)
{
	virtio_abort(dev, NULL);
}

/*
 * Frames in flight are in the device's own buffers, so there is nothing to wait
 * for. The buffers that have come back are wiped, as the next process maps them.
 */
static void net_settle(struct grant *grant)
{
	struct net_memory *memory = grant->dev->memory;
	struct queue *queue = &memory->queue;
	u16 position, end;

	/* The holder is another sender, which maps the same buffers anyway. */
	guard(preempt)();
	if (!call_trylock(&queue->lock, CALL_KERNEL_TOKEN))
		return;

	end = READ_ONCE(queue->used.idx) + QUEUE_SIZE;
	for (position = queue->avail.idx; (s16)(end - position) > 0; position++) {
		u32 head = READ_ONCE(queue->used.ring[position % QUEUE_SIZE].id) % QUEUE_SIZE;

		net_wipe(&memory->buffers[head]);
	}
	call_unlock(&queue->lock);
}

static long net_ioctl(struct grant *grant, unsigned int cmd, void __user *user)
{
	struct fastcall_net_neighbour neighbour;
	struct fastcall_net_counters counters;

	switch (cmd) {
	case FASTCALL_NET_COUNTERS:
		counters = receive_counters(grant);
		return copy_to_user(user, &counters, sizeof(counters)) ? -EFAULT : 0;
	case FASTCALL_NET_NEXT_HOP:
		if (copy_from_user(&neighbour, user, sizeof(neighbour)))
			return -EFAULT;
		return neighbour_find(grant, &neighbour) ?:
		       copy_to_user(user, &neighbour, sizeof(neighbour)) ? -EFAULT : 0;
	default:
		return -ENOTTY;
	}
}

static void net_destroy(struct fcdev *dev)
{
	receiver_destroy(dev);
	virtio_destroy(dev);
}

static const struct grant_function send_function = {
	.code = FASTCALL_FUNCTION(send_frame),
	.command = FASTCALL_GRANT_REGISTER,
	.buffer_size = FASTCALL_NET_SLOTS * FASTCALL_NET_SLOT_SIZE,
	.specialise = net_specialise,
	.abort = net_abort,
	.settle = net_settle,
};

static const struct grant_function send_batch_function = {
	.code = FASTCALL_FUNCTION(send_frames),
	.command = FASTCALL_NET_SENDER,
	.buffer_size = FASTCALL_NET_BATCH * FASTCALL_NET_SLOT_SIZE,
	.specialise = net_specialise,
	.abort = net_abort,
	.settle = net_settle,
};

const struct fcdev_kind net_kind = {
	.provider = GRANT_PROVIDER("net"),
	.id = FASTCALL_KIND_NET,
	.functions = {
		[SEND] = &send_function,
		[SEND_BATCH] = &send_batch_function,
		[RECEIVE] = &receive_function,
	},
	.flags = FASTCALL_GRANT_SEND_ONLY,
	.max_grants = NET_GRANTS,
	.groups = receive_groups,
	.admit = net_admit,
	.call = net_call,
	.ioctl = net_ioctl,
	.poll = receive_poll,
	.close = receive_close,
	.destroy = net_destroy,
};
