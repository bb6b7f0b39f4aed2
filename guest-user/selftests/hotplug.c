// SPDX-License-Identifier: MIT OR Apache-2.0
/* A CPU that comes online after registration has a stack of its own. */
#include <pthread.h>
#include <stdatomic.h>

#include "selftest.h"

static int cpu;
static unsigned int private;
static atomic_bool stop;
static atomic_long calls, wrong;

static int set_online(const char *state)
{
	return write_file(state, "/sys/devices/system/cpu/cpu%d/online", cpu);
}

static void bring_back(void)
{
	set_online("1");
}

static void *keep_calling(void *unused)
{
	pin_to(cpu);
	while (!stop) {
		long value = ++calls;

		wrong += call(private, value, 0) != value + 1;
	}
	return unused;
}

static void test_while_calling(void)
{
	pthread_t thread;

	require(pthread_create(&thread, NULL, keep_calling, NULL) == 0);
	while (!calls)
		usleep(1000);

	for (long round = 0; round < scaled(1, 20); round++)
		require(!set_online("0") && !set_online("1"));

	stop = true;
	pthread_join(thread, NULL);
	check_eq(wrong, 0, "calls go on while their CPU is taken away");
}

int main(void)
{
	unsigned int which_cpu;

	begin();
	if (cpu_count() < 2)
		skip_all("needs two CPUs");

	cpu = nth_cpu(cpu_count() - 1);
	atexit(bring_back);
	require(set_online("0") == 0);
	which_cpu = add_function("cpu");
	private = add_example(FASTCALL_EXAMPLES_PRIVATE).index;
	require(set_online("1") == 0);

	for (int n = cpu_count() - 1; n >= 0; n--) {
		pin_to(nth_cpu(n));
		check_eq(call(which_cpu, 0, 0), nth_cpu(n),
			 "CPU %d calls on its own stack", nth_cpu(n));
	}

	test_while_calling();
	return tap_end();
}
