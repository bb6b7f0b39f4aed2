// SPDX-License-Identifier: MIT OR Apache-2.0
/* Decides whether an Ethernet frame may be sent: UDP or TCP, from one address to some ports. */
#include <fastcall_function.h>

#define ETHERNET_SIZE 14
#define IPV4 0x0800
#define TCP 6
#define UDP 17
#define FRAGMENT 0x3fff

FASTCALL_CONSTANT uint32_t source = 0x0a000002;  /* 10.0.0.2 */
FASTCALL_CONSTANT uint32_t network = 0x0a000100; /* 10.0.1.0 */
FASTCALL_CONSTANT uint32_t netmask = 0xffffff00;
FASTCALL_CONSTANT uint16_t ports[4] = { 53, 443 }; /* 0 is unused */

/* The frame starts at byte 2, which aligns the IP header. */
struct ethernet {
	uint8_t padding[2], addresses[12];
	uint16_t type;
	uint8_t version_and_words, service;
	uint16_t length, id, fragment;
	uint8_t hops, protocol;
	uint16_t checksum;
	uint32_t source, destination;
	uint16_t rest[740];
};

FASTCALL_INPUT struct ethernet frame;

/* Returns the destination port of the frame, which has `size` bytes. */
long net_policy(unsigned long size)
{
	/* The process can change the frame at any time, so each field is read once. */
	unsigned long words = frame.version_and_words - 0x40ul;
	unsigned long length = __builtin_bswap16(frame.length);
	unsigned long protocol = frame.protocol, port;

	if (frame.type != __builtin_bswap16(IPV4) || words < 5 || words > 15)
		return -EINVAL;
	if (size > sizeof(frame) - 2 || ETHERNET_SIZE + length > size || length < 4 * words + 8)
		return -EMSGSIZE;
	if (frame.fragment & __builtin_bswap16(FRAGMENT) || (protocol != UDP && protocol != TCP))
		return -EPERM;
	if (__builtin_bswap32(frame.source) != source ||
	    (__builtin_bswap32(frame.destination) & netmask) != network)
		return -EPERM;

	/* The ports follow any options. */
	port = __builtin_bswap16(frame.rest[2 * (words - 5) + 1]);
	for (int i = 0; i < 4; i++) {
		if (port && port == ports[i])
			return port;
	}
	return -EPERM;
}
