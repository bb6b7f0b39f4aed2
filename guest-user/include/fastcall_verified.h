/* SPDX-License-Identifier: MIT OR Apache-2.0 */
/* Getting a verified fastcall from the provider in user space. <fastcall.h> calls it. */
#ifndef FCLAB_FASTCALL_VERIFIED_H
#define FCLAB_FASTCALL_VERIFIED_H

#include <fcntl.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <fastcall.h>
#include <linux/fastcall_verified.h>

/* Of type SOCK_SEQPACKET. A connection carries one request and its reply. */
#define FASTCALL_VERIFIED_SOCKET "/run/fastcall-verified.sock"
#define FASTCALL_VERIFIED_VERSION 1

/* It comes with one descriptor, of the device, which the connecting process opened. */
struct fastcall_verified_request {
	__u32 version;
	char name[FASTCALL_VERIFIED_NAME_LEN];
};

struct fastcall_verified_reply {
	__s32 error; /* 0, or a positive errno value */
	char reason[124];
};

struct fastcall_verified {
	struct fastcall_verified_claim claim; /* has the index and the handle */
	char reason[192];                     /* after a failure */
};

static inline int fastcall_verified_fail(struct fastcall_verified *fc, int error, const char *doing)
{
	snprintf(fc->reason, sizeof(fc->reason), "cannot %s: %s", doing, strerror(error));
	return -error;
}

/* Has the provider at the end of `connection` stage `name` on `device`. */
static inline int fastcall_verified_ask(struct fastcall_verified *fc, int connection, int device,
					const char *name)
{
	struct fastcall_verified_request request = { FASTCALL_VERIFIED_VERSION, "" };
	struct fastcall_verified_reply reply;
	struct iovec part = { &request, sizeof(request) };
	size_t control[CMSG_SPACE(sizeof(device)) / sizeof(size_t)] = { 0 };
	struct msghdr message;
	struct cmsghdr *header;
	ssize_t size;

	if (strlen(name) >= sizeof(request.name))
		return fastcall_verified_fail(fc, ENAMETOOLONG, "ask for that name");
	strcpy(request.name, name);

	memset(&message, 0, sizeof(message));
	message.msg_iov = &part;
	message.msg_iovlen = 1;
	message.msg_control = control;
	message.msg_controllen = sizeof(control);
	header = CMSG_FIRSTHDR(&message);
	header->cmsg_level = SOL_SOCKET;
	header->cmsg_type = SCM_RIGHTS;
	header->cmsg_len = CMSG_LEN(sizeof(device));
	memcpy(CMSG_DATA(header), &device, sizeof(device));

	/* A provider that is too busy answers and hangs up without reading. */
	if (sendmsg(connection, &message, MSG_NOSIGNAL) < 0 && errno != EPIPE)
		return fastcall_verified_fail(fc, errno, "ask the provider");
	do
		size = recv(connection, &reply, sizeof(reply), 0);
	while (size < 0 && (errno == EINTR || errno == ECONNRESET));
	if (size != sizeof(reply))
		return fastcall_verified_fail(fc, size < 0 ? errno : EPIPE, "hear from the provider");

	snprintf(fc->reason, sizeof(fc->reason), "%.*s", (int)sizeof(reply.reason), reply.reason);
	return -reply.error;
}

/* Connects to the provider at `path`, or at the usual one if NULL. Returns the socket. */
static inline int fastcall_verified_connect(struct fastcall_verified *fc, const char *path)
{
	struct sockaddr_un address = { AF_UNIX, FASTCALL_VERIFIED_SOCKET };
	int connection, error;

	if (path && strlen(path) >= sizeof(address.sun_path))
		return fastcall_verified_fail(fc, ENAMETOOLONG, "reach the provider");
	if (path)
		strcpy(address.sun_path, path);

	connection = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
	if (connection >= 0 && !connect(connection, (struct sockaddr *)&address, sizeof(address)))
		return connection;

	error = errno;
	if (connection >= 0)
		close(connection);
	return fastcall_verified_fail(fc, error, "reach the provider");
}

/*
 * Gets the function `name` from the provider at `path`, or at the usual one if NULL. Returns 0, or
 * a negative errno value with `fc->reason` set: ENOENT for an unknown name, EACCES if the policy
 * does not give it to this user.
 */
static inline int fastcall_verified_get(struct fastcall_verified *fc, const char *path,
					const char *name)
{
	int device = open(FASTCALL_VERIFIED_PATH, O_RDONLY | O_CLOEXEC), connection, err;

	if (device < 0)
		return fastcall_verified_fail(fc, errno, "open " FASTCALL_VERIFIED_PATH);

	err = connection = fastcall_verified_connect(fc, path);
	if (connection >= 0) {
		err = fastcall_verified_ask(fc, connection, device, name);
		close(connection);
	}
	if (!err && ioctl(device, FASTCALL_VERIFIED_CLAIM, &fc->claim))
		err = fastcall_verified_fail(fc, errno, "register the fastcall");
	close(device);
	return err;
}

/* The process's view of the function's input, output or shared variable `name`, or NULL. */
static inline void *fastcall_verified_region(const struct fastcall_verified *fc, const char *name)
{
	for (int i = 0; i < FASTCALL_VERIFIED_REGIONS; i++) {
		if (fc->claim.views[i].role && !strcmp(fc->claim.views[i].name, name))
			return (void *)fc->claim.views[i].addr;
	}
	return NULL;
}

#endif /* FCLAB_FASTCALL_VERIFIED_H */
