// SPDX-License-Identifier: GPL-2.0-only
/* Lends Linux's routes and ARP table to a grant that shares its link. */
#include <linux/etherdevice.h>
#include <linux/nsproxy.h>
#include <net/neighbour.h>
#include <net/route.h>

#include "device.h"
#include "net.h"

static int resolve(const struct grant *grant, struct rtable *route,
		   struct fastcall_net_neighbour *request)
{
	struct net_device *interface = route->dst.dev;
	struct neighbour *entry;
	int err = -EAGAIN;

	if (route->rt_type != RTN_UNICAST)
		return -EADDRNOTAVAIL;
	if (interface->addr_len != ETH_ALEN ||
	    !ether_addr_equal_unaligned(interface->dev_addr, grant->dev->mac))
		return -ENETUNREACH;

	entry = dst_neigh_lookup(&route->dst, &request->address);
	if (!entry)
		return -ENOBUFS;

	/* This counts as a use, so Linux keeps the entry and confirms it. */
	if (!neigh_event_send(entry, NULL)) {
		neigh_ha_snapshot(request->next_hop, entry, interface);
		err = 0;
	}
	neigh_release(entry);
	return err;
}

int neighbour_find(const struct grant *grant, struct fastcall_net_neighbour *request)
{
	const struct fastcall_net_policy *policy = &grant->terms.net;
	struct flowi4 flow = { .daddr = request->address, .flowi4_proto = IPPROTO_UDP };
	struct rtable *route;
	int err;

	if ((request->address & net_prefix_mask(policy->prefix_len)) != policy->destination)
		return -EACCES;
	if (!IS_ENABLED(CONFIG_INET))
		return -ENETUNREACH;

	route = ip_route_output_key(current->nsproxy->net_ns, &flow);
	if (IS_ERR(route))
		return -ENETUNREACH;

	err = resolve(grant, route, request);
	ip_rt_put(route);
	return err;
}
