// SPDX-License-Identifier: MIT OR Apache-2.0
/*
 * Removal waits for a call in flight on another CPU. spin() sees its slot
 * emptied, goes on using its private page until a shared flag is set some time
 * later, and returns the time. Had removal not waited, it would have faulted.
 */
#include <pthread.h>

#include "selftest.h"

/* Several seconds at any clock rate. It only bounds a failing run. */
#define DEADLINE_TICKS 20000000000UL

static struct fastcall_test_args fc;
static long call_result;

static unsigned long ticks(void)
{
#ifdef __aarch64__
	unsigned long now;

	__asm__ volatile("isb; mrs %0, cntvct_el0" : "=r"(now));
	return now;
#else
	return __builtin_ia32_rdtsc();
#endif
}

static void relax(void)
{
#ifdef __aarch64__
	__asm__ volatile("yield");
#else
	__builtin_ia32_pause();
#endif
}

static void *caller(void *unused)
{
	pin_to(nth_cpu(1));
	call_result = call(fc.index, ticks() + DEADLINE_TICKS, 0);
	return unused;
}

static void test_in_flight(void)
{
	struct fastcall_test_spin *spin;
	unsigned long removed_at;
	pthread_t thread;
	double start, took;

	fc = add_test((struct fastcall_test_args){ .function = "spin", .private_size = PAGE,
						   .shared_size = PAGE });
	spin = (void *)fc.shared_addr;

	/* From here to the removal, a page fault that needs an IPI would hang. */
	__atomic_store_n(&spin->entered, 0, __ATOMIC_RELAXED);
	seconds();
	require(pthread_create(&thread, NULL, caller, NULL) == 0);
	while (!__atomic_load_n(&spin->entered, __ATOMIC_RELAXED))
		relax();

	start = seconds();
	require(fastcall_remove(fc.handle) == 0);
	removed_at = ticks();
	took = seconds() - start;
	pthread_join(thread, NULL);

	if (!check(call_result > 0, "the call saw the removal begin, and ran to its end"))
		note("it returned %ld", call_result);
	check(took * 1000 >= FASTCALL_TEST_SPIN_MS && removed_at > (unsigned long)call_result,
	      "munmap() returned only after that");
	check_eq(call(fc.index, 0, 0), -EINVAL, "the slot is empty");
}

int main(void)
{
	begin();
	if (cpu_count() < 2)
		skip_all("needs two CPUs");

	pin_to(nth_cpu(0));
	for (long round = 0; round < scaled(1, 10); round++)
		test_in_flight();
	return tap_end();
}
