// SPDX-License-Identifier: GPL-2.0-only
/* The network provider: turns a policy into the constants of net_send(). */
#include <linux/etherdevice.h>
#include <linux/math64.h>
#include <asm/tsc.h>

#include "device.h"
#include "net.h"

FASTCALL_DECLARE(send_frame);

static_assert(sizeof(struct net_constants) <= FASTCALL_CONSTANTS_SIZE);
static_assert(sizeof(struct net_memory) == QUEUE_MEMORY_SIZE);
static_assert(round_up(FASTCALL_NET_MAX_FRAME, 64) <= sizeof_field(struct net_buffer, words));

/* Keeps the credit of a burst far from overflow. */
#define MAX_BURST	1000000

/* Version 4, and a header of five words, which leaves no room for options. */
#define IP_PLAIN	0x45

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

static __be32 prefix_mask(u8 len)
{
	return cpu_to_be32(len ? U32_MAX << (32 - len) : 0);
}

static int net_admit(struct grant *grant)
{
	struct fastcall_net_policy *policy = &grant->terms.net;

	if (grant->terms.flags || memchr_inv(policy->reserved, 0, sizeof(policy->reserved)) ||
	    policy->prefix_len > 32 || policy->destination & ~prefix_mask(policy->prefix_len) ||
	    policy->source_ports[0] > policy->source_ports[1] ||
	    policy->destination_ports[0] > policy->destination_ports[1] ||
	    (policy->rate && (!policy->burst || policy->burst > MAX_BURST)))
		return -EINVAL;

	/* The TSC is the only clock that a function has. */
	if (policy->rate && (!tsc_khz || check_tsc_unstable()))
		return -EOPNOTSUPP;

	memcpy(policy->source_mac, grant->dev->mac, ETH_ALEN);
	grant->window_size = sizeof(struct net_memory);
	return 0;
}

static u64 address_pair(__be32 source, __be32 destination)
{
	return (__force u32)source | (u64)(__force u32)destination << 32;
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

	c->addresses = address_pair(policy->source, policy->destination);
	c->address_mask = address_pair(prefix_mask(32), prefix_mask(policy->prefix_len));
	c->first_ports = (u32)policy->source_ports[0] << 16 | policy->destination_ports[0];
	c->port_spans = ((u32)policy->source_ports[1] << 16 | policy->destination_ports[1]) -
			c->first_ports;

	/* Rounded against the sender. */
	c->cost = policy->rate ? DIV_ROUND_UP_ULL(tsc_khz * 1000ULL, policy->rate) : 0;
	c->credit = policy->rate ? c->cost * (policy->burst - 1) : S64_MAX;
}

static long net_call(const void *constants, const u64 args[4])
{
	return net_send(constants, CALL_KERNEL_TOKEN, args[0], args[1]);
}

static void net_abort(struct fcdev *dev)
{
	virtio_abort(dev, NULL);
}

/* Frames in flight are in the device's own buffers, so there is nothing to wait for. */
const struct fcdev_kind net_kind = {
	.provider = GRANT_PROVIDER("net"),
	.id = FASTCALL_KIND_NET,
	.function = FASTCALL_FUNCTION(send_frame),
	.buffer_size = FASTCALL_NET_SLOTS * FASTCALL_NET_SLOT_SIZE,
	.max_grants = 64,
	.admit = net_admit,
	.specialise = net_specialise,
	.call = net_call,
	.abort = net_abort,
	.destroy = virtio_destroy,
};
