// SPDX-License-Identifier: MIT OR Apache-2.0
/*
 * ping_pong ROUNDS: two threads wake each other, and then say how they waited.
 * There is no timeout, so one lost wake-up would hang it.
 */
#include <pthread.h>
#include <stdlib.h>

#include <fastcall_event.h>

static struct fastcall_event ping, pong;
static unsigned long rounds, served;

/* Returns how many waits the fastcall ended. */
static void *serve(void *unused)
{
	unsigned long fast = 0;

	(void)unused;
	for (unsigned long round = 0; round < rounds; round++) {
		fast += fastcall_event_wait(&ping, round);
		served++;
		fastcall_event_signal(&pong);
	}
	return (void *)fast;
}

int main(int argc, char **argv)
{
	struct fastcall_client wake;
	unsigned long fast = 0;
	void *servers_fast;
	pthread_t server;
	int err;

	rounds = argc == 2 ? strtoul(argv[1], NULL, 0) : 0;
	if (!rounds) {
		fprintf(stderr, "usage: ping_pong ROUNDS\n");
		return 2;
	}

	err = fastcall_grant_open(&wake, "wake");
	if (err)
		printf("no fastcall: %s\n", err == -EOPNOTSUPP ? "this CPU has no usable mwait" :
			err == -ENOENT ? "no grant" : strerror(-err));
	fastcall_event_init(&ping, err ? NULL : &wake, 0);
	fastcall_event_init(&pong, err ? NULL : &wake, 1);

	if (pthread_create(&server, NULL, serve, NULL))
		return 1;
	for (unsigned long round = 0; round < rounds; round++) {
		fastcall_event_signal(&ping);
		fast += fastcall_event_wait(&pong, round);
		if (served != round + 1) {
			fprintf(stderr, "woken too early in round %lu\n", round);
			return 1;
		}
	}
	pthread_join(server, &servers_fast);

	fast += (unsigned long)servers_fast;
	printf("%lu rounds: %lu waits by mwait, %lu by futex\n", served, fast, 2 * rounds - fast);
	return 0;
}
