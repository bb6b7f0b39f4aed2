/* SPDX-License-Identifier: MIT OR Apache-2.0 */
/*
 * Clients of the device providers, whose operations <linux/fastcall_devices.h>
 * describes. Errors are negative errno values.
 */
#ifndef FCLAB_FASTCALL_GRANT_H
#define FCLAB_FASTCALL_GRANT_H

#include <arpa/inet.h>
#include <fcntl.h>
#include <sched.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <fastcall.h>
#include <linux/fastcall_devices.h>

struct fastcall_client {
	long nr;
	unsigned char *buffer;
	struct fastcall_grant_instance instance;
};

/* Opens the node of the grant `name`, and returns its descriptor. */
static inline int fastcall_grant_node(const char *name)
{
	char path[sizeof(FASTCALL_GRANT_DIR "/") + FASTCALL_GRANT_NAME_LEN];
	int node;

	if (snprintf(path, sizeof(path), FASTCALL_GRANT_DIR "/%s", name) >= (int)sizeof(path))
		return -ENAMETOOLONG;

	node = open(path, O_RDWR | O_CLOEXEC);
	if (node < 0)
		node = open(path, O_RDONLY | O_CLOEXEC);
	return node < 0 ? -errno : node;
}

/* Registers one of a node's fastcalls, by its ioctl. */
static inline int fastcall_grant_register(struct fastcall_client *client, int node,
					  unsigned long request)
{
	client->buffer = NULL;
	if (ioctl(node, request, &client->instance))
		return -errno;

	client->nr = fastcall_nr();
	client->buffer = (unsigned char *)client->instance.buffer;
	return 0;
}

/* Removes the fastcall with its buffer, if it was registered. */
static inline void fastcall_grant_remove(struct fastcall_client *client)
{
	if (client->buffer)
		fastcall_remove(client->instance.handle);
	client->buffer = NULL;
}

/* Registers the fastcall of the grant `name`. fastcall_grant_remove() undoes it. */
static inline int fastcall_grant_open(struct fastcall_client *client, const char *name)
{
	int node, err;

	client->nr = fastcall_nr();
	if (client->nr < 0)
		return client->nr;

	node = fastcall_grant_node(name);
	if (node < 0)
		return node;

	err = fastcall_grant_register(client, node, FASTCALL_GRANT_REGISTER);
	close(node);
	return err;
}

/* Calls it, and again for as long as another CPU has the device. */
static inline long fastcall_grant_call(const struct fastcall_client *client, unsigned long arg0,
				       unsigned long arg1, unsigned long arg2, unsigned long arg3)
{
	long result;

	while ((result = fastcall_invoke(client->nr, client->instance.index,
					 arg0, arg1, arg2, arg3)) == -EBUSY)
		sched_yield();
	return result;
}

/* Polls until a block request is done. An error in place of a tag passes through. */
static inline long fastcall_blk_wait(const struct fastcall_client *client, long tag)
{
	long result = tag;

	while (tag >= 0 && (result = fastcall_grant_call(client, FASTCALL_BLK_COMPLETE,
							 tag, 0, 0)) == -EINPROGRESS)
		sched_yield();
	return result;
}

static inline int fastcall_net_has_next_hop(const struct fastcall_net_policy *policy)
{
	return memcmp(policy->next_hop, "\0\0\0\0\0", 6) != 0;
}

/*
 * Writes the headers for `size` bytes of UDP payload, which belong at
 * frame + FASTCALL_NET_MIN_FRAME, and returns the frame's size. They have the
 * policy's source and its last source port. With no next hop, it is a broadcast.
 */
static inline size_t fastcall_net_headers(unsigned char *frame,
					  const struct fastcall_net_policy *policy,
					  const struct sockaddr_in *to, size_t size)
{
	/* From the EtherType on. The IP header sets Don't Fragment, and UDP has no checksum. */
	uint16_t words[15] = {
		htons(0x0800), htons(0x4500), htons(28 + size), 0, htons(0x4000), htons(64 << 8 | 17),
		0, 0, 0, 0, 0, htons(policy->source_ports[1]), to->sin_port, htons(8 + size), 0,
	};
	uint32_t sum = 0;

	memcpy(&words[7], &policy->source, 4);
	memcpy(&words[9], &to->sin_addr, 4);
	for (int n = 1; n <= 10; n++)
		sum += words[n];
	sum = (sum & 0xffff) + (sum >> 16);
	words[6] = ~(sum + (sum >> 16));

	memcpy(frame, policy->next_hop, 6);
	if (!fastcall_net_has_next_hop(policy))
		memset(frame, 0xff, 6);
	memcpy(frame + 6, policy->source_mac, 6);
	memcpy(frame + 12, words, sizeof(words));
	return FASTCALL_NET_MIN_FRAME + size;
}

#endif /* FCLAB_FASTCALL_GRANT_H */
