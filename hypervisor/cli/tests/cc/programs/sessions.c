// SPDX-License-Identifier: MIT OR Apache-2.0
/* A policy's state, its cancellation, and the backtrace of a failure. */
#include <pthread.h>
#include <semaphore.h>
#include "check.h"

static sem_t is_running;

virtine int add(int amount)
{
	static int total;

	if (amount < 0)
		abort();
	return total += amount;
}

virtine int next_letter(void) { return getchar(); }

virtine void spin(void)
{
	virtine_hypercall(0, NULL, 0, NULL, 0);
	for (;;)
		asm volatile("");
}

static long report(void *data, const void *input, size_t length, void *output, size_t room)
{
	(void)input, (void)length, (void)output, (void)room;
	CHECK(virtine_try(data, add(1)) == VIRTINE_FAILED && strstr(virtine_message(), "at a time"));
	return sem_post(&is_running);
}

static void *cancel(void *policy)
{
	CHECK(!sem_wait(&is_running) && !virtine_cancel(policy));
	return NULL;
}

static __attribute__((noinline)) int peek(long address) { return *(volatile int *)address; }
virtine int crash(long address) { return peek(address) + 1; }
enum { CRASH_LINE = __LINE__ - 1 };

int main(void)
{
	virtine_policy *policy = virtine_policy_new(), *other = virtine_policy_new();
	char text[1000], expected[100];
	pthread_t thread;

	virtine_set(policy, VIRTINE_STATEFUL, 1);
	virtine_set(policy, VIRTINE_TIME_MS, 0);
	virtine_with(policy, CHECK(add(1) == 1 && add(2) == 3));
	/* More pools than the runtime keeps. */
	for (int i = 1; i < 12; i++) {
		virtine_set(other, VIRTINE_MEMORY, i << 20);
		virtine_with(other, CHECK(add(5) == 5));
	}
	virtine_with(policy, CHECK(add(4) == 7));
	CHECK(virtine_try(policy, add(-1)) == VIRTINE_ABORTED);
	CHECK(virtine_try(policy, add(1)) == VIRTINE_STATE_LOST && !virtine_backtrace(text, 1));
	virtine_reset(policy);
	virtine_with(policy, CHECK(add(1) == 1));

	virtine_grant_read(policy, 0);
	virtine_with(policy, CHECK(next_letter() == 'a' && getchar() == 'b' && next_letter() == 'c'));

	sem_init(&is_running, 0, 0);
	virtine_serve(policy, 0, report, policy);
	pthread_create(&thread, NULL, cancel, policy);
	CHECK(virtine_try(policy, spin()) == VIRTINE_CANCELLED && !pthread_join(thread, NULL));
	virtine_set(policy, VIRTINE_STATEFUL, 0);
	CHECK(virtine_try(policy, add(1)) == VIRTINE_CANCELLED);
	virtine_reset(policy);
	CHECK(virtine_try(policy, add(1)) == VIRTINE_OK);

	CHECK(virtine_try(NULL, crash(0)) == VIRTINE_WILD_POINTER);
	CHECK(virtine_backtrace(text, sizeof(text)) == strlen(text));
	sprintf(expected, "sessions.c:%d\n   1: crash at ", CRASH_LINE - 1);
	CHECK(!strncmp(text, "   0: peek at ", 14) && strstr(text, expected));
	sprintf(expected, "sessions.c:%d\n", CRASH_LINE);
	CHECK(strstr(text, expected));
	CHECK(virtine_backtrace(text, 5) > 5 && !strcmp(text, "   0"));
	puts("ok");
}
