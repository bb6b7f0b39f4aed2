// SPDX-License-Identifier: MIT OR Apache-2.0
/* The Ethernet destination for each peer, without a system call for each datagram. */
#include "udp.h"

#define NEIGHBOURS	256
/* Linux is asked again after this, which also keeps its own entry alive. */
#define LIFETIME_NS	NS_PER_S
/* The first datagram for a peer waits this long for ARP. */
#define ARP_WAIT_MS	200

struct neighbour {
	in_addr_t address;
	int64_t expiry;
	/* What FASTCALL_NET_NEXT_HOP last gave. */
	int error;
	/* Whether Linux or a frame has told us `mac`. */
	bool is_known;
	unsigned char mac[6];
};

static struct neighbour *entry_for(in_addr_t address)
{
	static struct neighbour neighbours[NEIGHBOURS];
	struct neighbour *entry = &neighbours[ntohl(address) % NEIGHBOURS];

	if (entry->address != address)
		*entry = (struct neighbour) { .address = address, .error = ENETUNREACH };
	return entry;
}

static void ask_linux(struct neighbour *entry)
{
	struct fastcall_net_neighbour request = { .address = entry->address };
	bool may_wait = !entry->expiry && !entry->is_known && !fastcall_net_has_next_hop(&policy);

	for (int waited = 0;; waited++) {
		entry->error = REAL(ioctl)(node, FASTCALL_NET_NEXT_HOP, &request) ? errno : 0;
		if (entry->error != EAGAIN || !may_wait || waited == ARP_WAIT_MS)
			break;
		usleep(1000);
	}
	if (!entry->error) {
		memcpy(entry->mac, request.next_hop, sizeof(entry->mac));
		entry->is_known = true;
	}
	entry->expiry = now_ns() + LIFETIME_NS;
}

/* A peer on the same link takes a broadcast, and its answer then tells us better. */
const unsigned char *next_hop(const struct sockaddr_in *to)
{
	static const unsigned char everyone[6] = { 0xff, 0xff, 0xff, 0xff, 0xff, 0xff };
	in_addr_t host = ntohl(to->sin_addr.s_addr);
	uint16_t port = ntohs(to->sin_port);
	struct neighbour *entry;

	if (!port || port < policy.destination_ports[0] || port > policy.destination_ports[1] ||
	    !host || host >> 24 == IN_LOOPBACKNET || IN_MULTICAST(host) || host == INADDR_BROADCAST ||
	    (uint64_t)(host ^ ntohl(policy.destination)) >> (32 - policy.prefix_len) || !grant_open())
		return NULL;

	entry = entry_for(to->sin_addr.s_addr);
	if (now_ns() >= entry->expiry)
		ask_linux(entry);
	if (entry->error == EADDRNOTAVAIL)
		return NULL;
	if (fastcall_net_has_next_hop(&policy))
		return policy.next_hop;
	return entry->is_known ? entry->mac : everyone;
}

void learn_next_hop(const unsigned char *frame)
{
	struct neighbour *entry = entry_for(fastcall_net_source(frame).sin_addr.s_addr);

	if (entry->error) {
		memcpy(entry->mac, frame + FASTCALL_NET_FROM_MAC, sizeof(entry->mac));
		entry->is_known = true;
	}
}
