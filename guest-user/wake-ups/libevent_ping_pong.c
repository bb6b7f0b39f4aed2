// SPDX-License-Identifier: MIT OR Apache-2.0
/*
 * libevent_ping_pong fastcall|eventfd|polling ROUNDS [PAUSE_US]: two processes
 * wake each other, each from a loop of libevent. The first pauses before each
 * round. There is no timeout, so one lost wake-up would hang it.
 */
#include <err.h>
#include <sched.h>
#include <sys/eventfd.h>
#include <sys/wait.h>

#include <fastcall_libevent.h>

#include "meter.h"

enum way { FASTCALL, EVENTFD, POLLING, WAYS };
static const char *const names[WAYS] = { "fastcall", "eventfd", "polling" };

static enum way way;
static long rounds, done, pause_us;
/* 0 in the process that asks, and 1 in the one that answers. */
static int side;
static struct event_base *base;
static double *trips_us;

/* What each side waits on. */
static int fds[2];
static struct fastcall_eventfd events[2];
static struct {
	struct { _Alignas(64) uint64_t count; } words[2];
	double cpu_us;
} *shared;

static void wake_peer(void)
{
	if (way == POLLING)
		__atomic_add_fetch(&shared->words[!side].count, 1, __ATOMIC_SEQ_CST);
	else if (way == EVENTFD ? eventfd_write(fds[!side], 1) : fastcall_eventfd_signal(&events[!side], 1) < 0)
		errx(1, "cannot signal");
}

static void ask(void)
{
	if (pause_us)
		usleep(pause_us);
	trips_us[done] = -clock_us(CLOCK_MONOTONIC);
	wake_peer();
}

static void on_count(uint64_t count, void *unused)
{
	(void)unused;
	if (count != 1)
		errx(1, "round %ld has a count of %lu", done, count);

	if (side)
		wake_peer();
	else
		trips_us[done] += clock_us(CLOCK_MONOTONIC);
	if (++done == rounds)
		event_base_loopbreak(base);
	else if (!side)
		ask();
}

static void on_readable(evutil_socket_t fd, short what, void *unused)
{
	eventfd_t count;

	(void)what;
	if (!eventfd_read(fd, &count))
		on_count(count, unused);
}

/* The loop still serves its other events. The yield is for a guest with one CPU. */
static int poll_word(void)
{
	while (done < rounds) {
		uint64_t *word = &shared->words[side].count;

		if (__atomic_load_n(word, __ATOMIC_RELAXED))
			on_count(__atomic_exchange_n(word, 0, __ATOMIC_SEQ_CST), NULL);
		else if (event_base_loop(base, EVLOOP_NONBLOCK | EVLOOP_NO_EXIT_ON_EMPTY) < 0 || sched_yield())
			return -1;
	}
	return 0;
}

static int run(void)
{
	struct fastcall_watch watch;

	base = event_base_new();
	if (!base || (way == FASTCALL &&
		      (fastcall_eventfd_attach(&events[side], fds[side], FASTCALL_EVENTFD_WAITS) ||
		       fastcall_eventfd_attach(&events[!side], fds[!side], FASTCALL_EVENTFD_SIGNALS) ||
		       fastcall_watch_start(&watch, base, &events[side], on_count, NULL))))
		return -1;
	if (way == EVENTFD && event_add(event_new(base, fds[side], EV_READ | EV_PERSIST, on_readable, NULL), NULL))
		return -1;

	if (!side)
		ask();
	return way == FASTCALL ? fastcall_watch_dispatch(&watch) :
	       way == EVENTFD ? event_base_dispatch(base) : poll_word();
}

int main(int argc, char **argv)
{
	double start_us;
	int status;

	while (argc > 2 && way < WAYS && strcmp(argv[1], names[way]))
		way++;
	rounds = argc > 2 ? atol(argv[2]) : 0;
	pause_us = argc > 3 ? atol(argv[3]) : 0;
	if (way == WAYS || rounds < 1 || pause_us < 0)
		errx(2, "usage: libevent_ping_pong fastcall|eventfd|polling ROUNDS [PAUSE_US]");

	for (int n = 0; n < 2; n++) {
		fds[n] = way == FASTCALL ? fastcall_eventfd_create(O_NONBLOCK) : eventfd(0, EFD_NONBLOCK);
		if (fds[n] < 0)
			err(1, "cannot make an event");
	}
	trips_us = calloc(rounds, sizeof(*trips_us));
	shared = mmap(NULL, sizeof(*shared), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	if (!trips_us || shared == MAP_FAILED || (side = fork()) < 0)
		err(1, "cannot start");

	side = !side;
	start_us = clock_us(CLOCK_PROCESS_CPUTIME_ID);
	if (run())
		errx(1, "the loop has failed");
	if (side) {
		shared->cpu_us = clock_us(CLOCK_PROCESS_CPUTIME_ID) - start_us;
		return 0;
	}

	if (wait(&status) < 0 || status)
		return 1;
	report(way == FASTCALL && events[0].wait.flags ? "fastcall with mwait" : names[way], trips_us,
	       rounds, shared->cpu_us);
	return 0;
}
