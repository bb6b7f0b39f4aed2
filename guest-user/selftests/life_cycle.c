// SPDX-License-Identifier: MIT OR Apache-2.0
/* Fastcalls belong to an address space, and keep their module loaded. */
#include <pthread.h>

#include "selftest.h"

#define ANSWER 42

static unsigned int inherited, from_thread;
static _Atomic long vfork_result;

static int module_users(void)
{
	char *text = read_file("/sys/module/fastcall_test/refcnt");
	int users = atoi(text);

	free(text);
	return users;
}

static void start_empty(void *unused)
{
	(void)unused;
	require(call(inherited, 0, 0) == -EINVAL && count_fastcalls(getpid()) == 0);
	require(!read_regions()->start);

	/* The same index and addresses as the parent's, with other contents. */
	require(add_with_all_regions(1).index == inherited && call(inherited, 0, 0) == 1);
}

static void *share(void *unused)
{
	require(call(inherited, 0, 0) == ANSWER);
	from_thread = add_with_all_regions(2).index;
	return unused;
}

static void test_vfork(void)
{
	pid_t pid = vfork();

	if (!pid) {
		vfork_result = call(inherited, 0, 0);
		_exit(0);
	}
	check(pid > 0 && wait_for(pid) == 0 && vfork_result == ANSWER,
	      "a child of vfork shares them");
}

static void register_and_exec(void *unused)
{
	char live[16];

	(void)unused;
	snprintf(live, sizeof(live), "%d", live_instances());
	add_with_all_regions(1);
	execl("/proc/self/exe", "life_cycle", "--after-exec", live, NULL);
	require(!"exec");
}

static int after_exec(int live)
{
	nr = fastcall_nr();
	test_fd = open(FASTCALL_TEST_PATH, O_RDONLY);
	return call(0, 0, 0) != -EINVAL || read_regions()->start || live_instances() != live;
}

/* Switching between two processes must not leave either the other's pages. */
static void alternate(void *value)
{
	unsigned int index = add_with_all_regions((unsigned long)value).index;

	for (int i = 0; i < 200; i++) {
		require(call(index, 0, 0) == (long)value);
		sched_yield();
	}
}

static void test_switching(void)
{
	pid_t other;
	int status;

	pin_to(nth_cpu(0));
	other = fork();
	require(other >= 0);
	if (!other) {
		alternate((void *)1);
		_exit(0);
	}
	status = in_child(alternate, (void *)2);
	check(!wait_for(other) && !status, "processes on one CPU each see their own table");
}

static void test_module(void)
{
	struct fastcall_test_args fc = add_with_all_regions(0);
	int users;

	close(test_fd);
	users = module_users();
	check(syscall(SYS_delete_module, "fastcall_test", O_NONBLOCK) && errno == EWOULDBLOCK,
	      "with its device closed, the provider still cannot be unloaded");
	require(fastcall_remove(fc.handle) == 0);
	check_eq(module_users(), users - 1, "removal lets go of it");
}

int main(int argc, char **argv)
{
	pthread_t thread;
	int live, users;

	if (argc == 3 && !strcmp(argv[1], "--after-exec"))
		return after_exec(atoi(argv[2]));

	begin();
	inherited = add_with_all_regions(ANSWER).index;
	live = live_instances();
	users = module_users();

	check_eq(in_child(start_empty, NULL), 0, "a child of fork starts empty");
	check_eq(call(inherited, 0, 0), ANSWER, "the parent keeps its own");
	check(live_instances() == live && module_users() == users, "exit releases them");
	check_eq(in_child(register_and_exec, NULL), 0, "exec releases them");

	require(pthread_create(&thread, NULL, share, NULL) == 0);
	pthread_join(thread, NULL);
	check_eq(call(from_thread, 0, 0), 2, "threads share them, and they outlive a thread");

	test_vfork();
	test_switching();
	test_module();
	return tap_end();
}
