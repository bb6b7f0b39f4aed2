// SPDX-License-Identifier: MIT OR Apache-2.0
/* Checksums, and datagrams that come in fragments. */
#include <netinet/ip.h>

#include "udp.h"

/* How many datagrams can be in pieces at a time. */
#define PARTIALS 8

struct partial {
	in_addr_t source;
	uint16_t id;
	/* 0 if the place is free. */
	size_t size;
	unsigned char data[IP_MAXPACKET];
};

/* That of RFC 1071, which is the same in either byte order. */
uint16_t checksum(uint32_t start, const void *data, size_t size)
{
	uint64_t sum = start;
	uint32_t word;

	for (; size >= sizeof(word); size -= sizeof(word), data += sizeof(word)) {
		memcpy(&word, data, sizeof(word));
		sum += word;
	}
	word = 0;
	memcpy(&word, data, size);
	for (sum += word; sum >> 16;)
		sum = (sum & 0xffff) + (sum >> 16);
	return ~sum;
}

uint16_t udp_checksum(const unsigned char *ip, const void *udp, size_t size)
{
	uint16_t addresses = ~checksum(0, ip + offsetof(struct ip, ip_src), 2 * sizeof(in_addr_t));

	return checksum(addresses + htons(IPPROTO_UDP) + htons(size), udp, size);
}

static struct partial *partial_for(const struct ip *header, bool is_first)
{
	static struct partial partials[PARTIALS];
	static unsigned int turn;
	struct partial *found = NULL;

	for (struct partial *it = partials; it < partials + PARTIALS; it++) {
		if (it->size && it->source == header->ip_src.s_addr && it->id == header->ip_id)
			found = it;
	}
	if (is_first) {
		found = found ?: &partials[turn++ % PARTIALS];
		totals.dropped += found->size > 0;
		found->source = header->ip_src.s_addr;
		found->id = header->ip_id;
		found->size = 0;
	}
	return found;
}

static bool is_intact(const unsigned char *ip, const unsigned char *udp, size_t size)
{
	bool has_checksum = udp[6] || udp[7];

	return (size_t)(udp[4] << 8 | udp[5]) == size && !(has_checksum && udp_checksum(ip, udp, size));
}

/* Fragments must come in order. The result lasts until the next call. */
const unsigned char *reassemble(const unsigned char *ip, size_t *size)
{
	struct partial *partial;
	struct ip header;
	size_t offset;
	bool is_last;

	memcpy(&header, ip, sizeof(header));
	offset = (ntohs(header.ip_off) & IP_OFFMASK) * 8;
	is_last = !(ntohs(header.ip_off) & IP_MF);
	*size = ntohs(header.ip_len) - IP_SIZE;
	if (!offset && is_last)
		return ip + IP_SIZE;

	partial = partial_for(&header, !offset);
	if (!partial)
		return NULL;

	if (offset == partial->size && offset + *size <= IP_MAXPACKET - IP_SIZE) {
		memcpy(partial->data + offset, ip + IP_SIZE, *size);
		partial->size = *size += offset;
		if (!is_last)
			return NULL;
		if (is_intact(ip, partial->data, *size)) {
			partial->size = 0;
			return partial->data;
		}
	}
	partial->size = 0;
	totals.dropped++;
	return NULL;
}
