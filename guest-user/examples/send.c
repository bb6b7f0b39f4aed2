// SPDX-License-Identifier: MIT OR Apache-2.0
/*
 * send ADDRESS PORT TEXT: sends a UDP datagram by the grant "net". If there is
 * none, or it refuses, the datagram takes a socket, where the kernel's own
 * routes and rules apply.
 */
#include <stdlib.h>

#include <fastcall_grant.h>

static long by_fastcall(const struct sockaddr_in *to, const char *text)
{
	struct fastcall_client net;
	size_t size = strlen(text);
	long err = fastcall_grant_open(&net, "net");

	if (err)
		return err;
	if (size > FASTCALL_NET_MAX_FRAME - FASTCALL_NET_MIN_FRAME)
		return -EMSGSIZE;

	memcpy(net.buffer + FASTCALL_NET_MIN_FRAME, text, size);
	size = fastcall_net_headers(net.buffer, &net.instance.terms.net, to, size);
	return fastcall_grant_call(&net, 0, size, 0, 0);
}

int main(int argc, char **argv)
{
	struct sockaddr_in to = { .sin_family = AF_INET };
	int port = argc == 4 ? atoi(argv[2]) : 0, fallback;
	long err;

	if (port < 1 || port > 65535 || !inet_pton(AF_INET, argv[1], &to.sin_addr)) {
		fprintf(stderr, "usage: send ADDRESS PORT TEXT\n");
		return 2;
	}
	to.sin_port = htons(port);

	err = by_fastcall(&to, argv[3]);
	if (!err) {
		printf("sent by fastcall\n");
		return 0;
	}
	printf("not by fastcall: %s\n", err == -EDQUOT ? "over the rate" : strerror(-err));

	fallback = socket(AF_INET, SOCK_DGRAM, 0);
	if (fallback < 0 ||
	    sendto(fallback, argv[3], strlen(argv[3]), 0, (struct sockaddr *)&to, sizeof(to)) < 0) {
		perror("not by socket");
		return 1;
	}
	printf("sent by socket\n");
	return 0;
}
