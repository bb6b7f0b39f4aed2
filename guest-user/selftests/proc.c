// SPDX-License-Identifier: MIT OR Apache-2.0
/* /proc/PID/fastcalls and /proc/PID/fastcall_maps tell the truth, to the owner. */
#include <pthread.h>

#include "selftest.h"

static const char *const files[] = { "fastcalls", "fastcall_maps" };

static int open_file(pid_t pid, const char *file)
{
	char path[64];

	snprintf(path, sizeof(path), "/proc/%d/%s", pid, file);
	return open(path, O_RDONLY);
}

static void open_as_nobody(void *pid)
{
	become_nobody();
	for (size_t i = 0; i < COUNT(files); i++)
		require(open_file(*(pid_t *)pid, files[i]) < 0 && errno == EACCES);
}

static void read_as_nobody(void *pid)
{
	int fd = open_file(*(pid_t *)pid, "fastcall_maps");
	char byte;

	become_nobody();
	require(read(fd, &byte, 1) == 1);
}

/* The program that follows may be one that the opener has no right to look at. */
static void read_after_exec(void *unused)
{
	char number[16];

	(void)unused;
	add_function("constant");
	snprintf(number, sizeof(number), "%d", open_file(getpid(), "fastcalls"));
	execl("/proc/self/exe", "proc", number, NULL);
	require(false);
}

static int after_exec(int fd)
{
	struct fastcall_examples_args args;
	char byte;

	require(ioctl(open(FASTCALL_EXAMPLES_PATH, O_RDONLY), FASTCALL_EXAMPLES_NOOP, &args) == 0);
	return read(fd, &byte, 1) != 0;
}

static void *compare_with_process(void *unused)
{
	for (size_t i = 0; i < COUNT(files); i++) {
		char *text = read_file("/proc/thread-self/%s", files[i]);

		check(*text && !strcmp(text, read_file("/proc/self/%s", files[i])),
		      "a thread has its process's %s", files[i]);
	}
	return unused;
}

/* ENDBR64, or on arm64 anything but the UDF that fills the rest of the page. */
static bool can_start_a_function(long word)
{
	return IS_ARM64 ? word > 0xffff : word == 0xfa1e0ff3;
}

static void test_line(const struct fastcall_examples_array_args *fc)
{
	char *text = read_file("/proc/self/fastcalls"), provider[32], name[32];
	struct region code = find_region(fc->index, "text");
	unsigned long function, handle;
	unsigned int index;

	require(sscanf(text, "%u %31s %31s %lx %lx",
		       &index, provider, name, &function, &handle) == 5);
	check(index == fc->index && !strcmp(provider, "examples") && !strcmp(name, "array") &&
	      handle == fc->fn_addr, "a line has the index, provider, name and handle");
	check(function >= code.start && function < code.end &&
	      can_start_a_function(call(add_function("peek"), function, 4)),
	      "and the address of its first instruction in the fastcall's text");
	check_eq(find_region(fc->index, "shared").user_addr, fc->shared_addr,
		 "a shared region shows where its view is");
}

static void test_regions(void)
{
	struct region *regions = read_regions();
	bool apart = true, perms = true;
	int stacks = 0;

	for (struct region *r = regions; r->start; r++) {
		const char *want = !strcmp(r->role, "text") ? "r-x" :
				   !strcmp(r->role, "table") ? "r--" : "rw-";

		perms &= !strcmp(r->perms, want);
		apart &= !r[1].start || r->end < r[1].start;
		stacks += !strcmp(r->role, "stack");
	}
	check(perms, "only text is executable, and text and table are read-only");
	check(apart, "regions are in order, with a gap between any two");
	check(stacks >= cpu_count(), "each CPU has a stack");
}

int main(int argc, char **argv)
{
	struct fastcall_examples_array_args fc;
	pid_t self = getpid();
	pthread_t thread;

	if (argc > 1)
		return after_exec(atoi(argv[1]));

	begin();
	check(!count_fastcalls(self) && !read_regions()->start, "both files start empty");
	check_eq(count_fastcalls(2), 0, "a kernel thread has no fastcalls");

	fc = add_array_example(FASTCALL_EXAMPLES_ARRAY);
	test_line(&fc);
	test_regions();
	check_eq(count_fastcalls(self), 2, "there is one line for each fastcall");
	require(fastcall_remove(fc.fn_addr) == 0);
	check_eq(count_fastcalls(self), 1, "a removal takes its line away");

	require(!pthread_create(&thread, NULL, compare_with_process, NULL));
	require(!pthread_join(thread, NULL));

	check_eq(in_child(open_as_nobody, &self), 0, "another user can open neither file");
	check_eq(in_child(read_as_nobody, &self), 0, "the opener's rights count, not the reader's");
	check_eq(in_child(read_after_exec, NULL), 0, "an open file does not follow an exec");
	return tap_end();
}
