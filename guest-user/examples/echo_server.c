// SPDX-License-Identifier: MIT OR Apache-2.0
/*
 * echo_server [--poll] [GRANT]: a UDP echo server on every port of a grant, by
 * default "net". It sleeps between batches, unless told to poll. SIGINT or
 * SIGTERM ends it, and it then prints the grant's counters.
 */
#include <signal.h>

#include <fastcall_net.h>

/* For a signal that comes just before the sleep. */
#define TIMEOUT_MS 1000

static volatile sig_atomic_t is_over;

static void finish(int number)
{
	is_over = number;
}

static long answer(const struct fastcall_net *net, long count)
{
	for (long slot = 0; slot < count; slot++) {
		const unsigned char *request = fastcall_net_slot(&net->receiver, slot);
		unsigned char *reply = fastcall_net_slot(&net->sender, slot);
		size_t size = fastcall_net_payload_size(request);

		fastcall_net_reply(reply, &net->sender.instance.terms.net, request, size);
		memcpy(reply + FASTCALL_NET_PAYLOAD, request + FASTCALL_NET_PAYLOAD, size);
	}

	for (long sent = 0; sent < count;) {
		long more = fastcall_net_send(net, sent, count - sent);

		if (more == -EDQUOT)
			usleep(100);
		else if (more < 0)
			return more;
		else
			sent += more;
	}
	return 0;
}

int main(int argc, char **argv)
{
	int polls = argc > 1 && !strcmp(argv[1], "--poll");
	const char *name = argc > 1 + polls ? argv[1 + polls] : "net";
	struct fastcall_net_counters counters = { 0, 0 };
	struct fastcall_net net;
	long result = fastcall_net_open(&net, name);

	if (result) {
		fprintf(stderr, "cannot receive by the grant %s: %s\n", name, strerror(-result));
		return 1;
	}
	signal(SIGINT, finish);
	signal(SIGTERM, finish);
	puts("ready");
	fflush(stdout);

	while (!is_over && (!result || result == -EINTR)) {
		result = polls ? fastcall_net_poll(&net, FASTCALL_NET_BATCH) :
				 fastcall_net_receive(&net, FASTCALL_NET_BATCH, TIMEOUT_MS);
		if (result > 0)
			result = answer(&net, result);
	}

	if (is_over)
		result = fastcall_net_count(&net, &counters);
	if (result) {
		fprintf(stderr, "cannot go on: %s\n", strerror(-result));
		return 1;
	}
	printf("%llu received, %llu dropped\n", counters.received, counters.dropped);
	return 0;
}
