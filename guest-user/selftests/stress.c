// SPDX-License-Identifier: MIT OR Apache-2.0
/*
 * Threads call, register, remove, fork and exec at once. On a debug kernel,
 * lockdep and KASAN report through the log, and kmemleak is asked at the end.
 */
#include <pthread.h>
#include <stdatomic.h>

#include "selftest.h"

#define KMEMLEAK "/sys/kernel/debug/kmemleak"

/* Few slots, so that callers keep meeting the ones that are changing. */
#define HELD 3
#define SLOTS (2 * HELD)

static atomic_bool stop;
static atomic_long hits, misses, wrong, removals, forks, execs, listings;

static void *caller(void *unused)
{
	for (long value = 0; !stop; value++) {
		long result = call(value % SLOTS, value, 1);

		if (result == value + 1)
			hits++;
		else if (result == -EINVAL)
			misses++;
		else
			wrong++;
	}
	return unused;
}

/* Each slot goes from one path of the dispatcher to the other. Both functions add 1. */
static void *changer(void *unused)
{
	for (long round = 0; !stop; round++) {
		unsigned long handles[HELD];

		for (int i = 0; i < HELD; i++)
			handles[i] = i == round % HELD ?
				     add_light("clobber_light").handle :
				     add_example(FASTCALL_EXAMPLES_PRIVATE).fn_addr;
		for (int i = 0; i < HELD; i++, removals++)
			require(fastcall_remove(handles[i]) == 0);
	}
	return unused;
}

/* Views bring in the mmap lock. To a caller, this fastcall looks like an empty slot. */
static void *viewer(void *unused)
{
	while (!stop) {
		struct fastcall_test_args fc = add_with_all_regions(-EINVAL);

		*(long *)fc.shared_addr = 1;
		free(read_regions());
		listings++;
		require(fastcall_remove(fc.handle) == 0);
	}
	return unused;
}

static void *call_for_ever(void *unused)
{
	for (;;)
		call(0, 0, 0);
	return unused;
}

/* Exit and exec come while another thread of the child is calling. */
static void child(void *then_exec)
{
	pthread_t thread;

	require(call(0, 0, 0) == -EINVAL);
	require(call(add_with_all_regions(7).index, 0, 0) == 7);
	require(pthread_create(&thread, NULL, call_for_ever, NULL) == 0);

	if (then_exec) {
		execl("/proc/self/exe", "stress", "--after-exec", NULL);
		require(!"exec");
	}
}

static void *forker(void *then_exec)
{
	while (!stop) {
		wrong += in_child(child, then_exec) != 0;
		++*(then_exec ? &execs : &forks);
	}
	return NULL;
}

static void check_kmemleak(void)
{
	char *report;

	mount_if_absent("debugfs", "/sys/kernel/debug", "/sys/kernel/debug/failslab");
	if (access(KMEMLEAK, F_OK)) {
		note("this is no debug kernel, so lockdep, KASAN and kmemleak did not watch");
		return;
	}

	/* It reports an object once that is 5 seconds old and two scans agree. */
	sleep(6);
	require(!write_file("scan", KMEMLEAK) && !write_file("scan", KMEMLEAK));
	report = read_file(KMEMLEAK);
	if (!check(!*report, "kmemleak finds nothing"))
		note("%s", report);
}

static bool all_made_progress(void)
{
	return hits && misses && removals && listings && forks && execs;
}

int main(int argc, char **argv)
{
	static const struct {
		void *(*run)(void *arg);
		void *arg;
	} jobs[] = {
		{ caller, NULL }, { caller, NULL }, { changer, NULL }, { changer, NULL },
		{ viewer, NULL }, { forker, NULL }, { forker, "exec" },
	};
	pthread_t threads[COUNT(jobs)];

	if (argc == 2 && !strcmp(argv[1], "--after-exec"))
		return fastcall_invoke(fastcall_nr(), 0, 0, 0, 0, 0) != -EINVAL;

	begin();
	for (size_t i = 0; i < COUNT(jobs); i++)
		require(pthread_create(&threads[i], NULL, jobs[i].run, jobs[i].arg) == 0);

	sleep(scaled(3, 60));
	for (int grace = 0; grace < 60 && !all_made_progress(); grace++)
		sleep(1);

	stop = true;
	for (size_t i = 0; i < COUNT(jobs); i++)
		pthread_join(threads[i], NULL);

	note("%ld calls, %ld empty slots, %ld removals, %ld listings, %ld forks, %ld execs",
	     hits, misses, removals, listings, forks, execs);
	check(all_made_progress(), "every kind of thread made progress");
	check_eq(wrong, 0, "every call gave its result or -EINVAL, and every child ended well");
	check_eq(count_fastcalls(getpid()) + live_instances(), 0, "no fastcall is left");
	check_kmemleak();
	return tap_end();
}
