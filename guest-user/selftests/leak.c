// SPDX-License-Identifier: MIT OR Apache-2.0
/*
 * Registering and removing leaks nothing. All that a fastcall allocates is
 * charged to its cgroup, which counts exactly even in a busy guest.
 */
#include "selftest.h"

/* Less than the smallest allocation, leaked once in each round of a quick run. */
#define SLACK (4 * (long)PAGE)

#define RCU_PATIENCE_US 300000

static void churn(long rounds)
{
	for (long round = 0; round < rounds; round++) {
		struct fastcall_test_args fc = add_with_all_regions(round);

		*(long *)fc.shared_addr = round;
		require(call(fc.index, 0, 0) == round && fastcall_remove(fc.handle) == 0);
	}
}

static void worker(long rounds)
{
	cgroup_enter();

	/* The table, stacks and page tables come with the first round, and stay. */
	churn(10);
	raise(SIGSTOP);
	churn(rounds);
	raise(SIGSTOP);
	_exit(0);
}

static void wait_for_stop(pid_t pid)
{
	int status;

	require(waitpid(pid, &status, WUNTRACED) == pid && WIFSTOPPED(status));
}

int main(void)
{
	long rounds = scaled(1500, 20000), before, after;
	pid_t pid;

	begin();
	cgroup_create();

	pid = fork();
	require(pid >= 0);
	if (!pid)
		worker(rounds);

	/* Let RCU finish with the first rounds, or they would mask a leak. */
	wait_for_stop(pid);
	usleep(RCU_PATIENCE_US);
	before = cgroup_usage();

	kill(pid, SIGCONT);
	wait_for_stop(pid);
	usleep(RCU_PATIENCE_US);
	after = cgroup_settle(before + SLACK);
	note("%ld bytes before, %ld after", before, after);
	check(before > 0 && after <= before + SLACK, "%ld rounds leak no memory", rounds);
	check_eq(live_instances(), 0, "and no instance");

	kill(pid, SIGCONT);
	require(wait_for(pid) == 0);
	after = cgroup_settle(SLACK);
	check(after <= SLACK, "exit frees the rest, down to %ld bytes", after);
	return tap_end();
}
