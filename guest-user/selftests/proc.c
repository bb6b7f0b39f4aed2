// SPDX-License-Identifier: MIT OR Apache-2.0
/* /proc/PID/fastcalls and /proc/PID/fastcall_maps tell the truth, to the owner. */
#include "selftest.h"

static void read_as_nobody(void *pid)
{
	static const char *const files[] = { "fastcalls", "fastcall_maps" };

	become_nobody();
	for (size_t i = 0; i < COUNT(files); i++) {
		char path[64], byte;
		int fd;

		snprintf(path, sizeof(path), "/proc/%d/%s", *(pid_t *)pid, files[i]);
		fd = open(path, O_RDONLY);
		require((fd < 0 || read(fd, &byte, 1) < 0) && errno == EACCES);
	}
}

static void test_line(const struct fastcall_examples_array_args *fc)
{
	char *text = read_file("/proc/self/fastcalls"), provider[32], name[32];
	struct region code = find_region(fc->index, "text");
	unsigned long function, handle;
	unsigned int index;

	require(sscanf(text, "%u %31s %31s %lx %lx", &index, provider, name, &function, &handle) == 5);
	check(index == fc->index && !strcmp(provider, "examples") && !strcmp(name, "array") &&
	      handle == fc->fn_addr, "a line has the index, provider, name and handle");
	check(function >= code.start && function < code.end &&
	      call(add_function("peek"), function, 4) == 0xfa1e0ff3,
	      "and the address of an ENDBR64 in the fastcall's text");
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

int main(void)
{
	struct fastcall_examples_array_args fc;
	pid_t self = getpid();

	begin();
	check(!count_fastcalls(self) && !read_regions()->start, "both files start empty");
	check_eq(count_fastcalls(2), 0, "a kernel thread has no fastcalls");

	fc = add_array_example(FASTCALL_EXAMPLES_ARRAY);
	test_line(&fc);
	test_regions();
	check_eq(count_fastcalls(self), 2, "there is one line for each fastcall");
	require(fastcall_remove(fc.fn_addr) == 0);
	check_eq(count_fastcalls(self), 1, "a removal takes its line away");

	check_eq(in_child(read_as_nobody, &self), 0, "another user can read neither file");
	return tap_end();
}
