// SPDX-License-Identifier: MIT OR Apache-2.0
#include "selftest.h"

long nr;
int examples_fd, test_fd;

void begin(void)
{
	tap_begin();

	nr = fastcall_nr();
	if (nr < 0)
		skip_all("this kernel has no fastcalls; boot it with fastcall=on");

	examples_fd = open(FASTCALL_EXAMPLES_PATH, O_RDONLY | O_CLOEXEC);
	test_fd = open(FASTCALL_TEST_PATH, O_RDONLY | O_CLOEXEC);
	if (examples_fd < 0 || test_fd < 0)
		skip_all("needs the modules fastcall_examples and fastcall_test");
}

struct fastcall_examples_args add_example(unsigned long request)
{
	struct fastcall_examples_args args;

	require(ioctl(examples_fd, request, &args) == 0);
	return args;
}

struct fastcall_examples_array_args add_array_example(unsigned long request)
{
	struct fastcall_examples_array_args args;

	require(ioctl(examples_fd, request, &args) == 0);
	return args;
}

int try_add_test(struct fastcall_test_args *args)
{
	return ioctl(test_fd, FASTCALL_TEST_REGISTER, args) ? -errno : 0;
}

struct fastcall_test_args add_test(struct fastcall_test_args args)
{
	require(try_add_test(&args) == 0);
	return args;
}

unsigned int add_function(const char *name)
{
	struct fastcall_test_args args = { 0 };

	snprintf(args.function, sizeof(args.function), "%s", name);
	return add_test(args).index;
}

struct fastcall_test_args add_light(const char *name)
{
	struct fastcall_test_args args = { .flags = FASTCALL_TEST_LIGHT };

	snprintf(args.function, sizeof(args.function), "%s", name);
	return add_test(args);
}

struct fastcall_test_args add_with_all_regions(unsigned long constant)
{
	return add_test((struct fastcall_test_args){
		.function = "constant",
		.constant = constant,
		.private_size = PAGE,
		.shared_size = PAGE,
		.shared_ro_size = PAGE,
		.flags = FASTCALL_TEST_DEVICE,
	});
}

int live_instances(void)
{
	int count = ioctl(test_fd, FASTCALL_TEST_LIVE);

	require(count >= 0);
	return count;
}

struct region *read_regions(void)
{
	char *text = read_file("/proc/self/fastcall_maps"), *rest;
	struct region *regions = calloc(count_matches(text, "\n") + 1, sizeof(*regions));
	struct region *r = regions;

	require(regions);
	for (char *line = strtok_r(text, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest)) {
		require(sscanf(line, "%lx-%lx %3s %15s %d %lx", &r->start, &r->end, r->perms,
			       r->role, &r->index, &r->user_addr) == 6);
		r++;
	}
	free(text);
	return regions;
}

struct region find_region(int index, const char *role)
{
	struct region *regions = read_regions(), *r = regions, found;

	while (r->start && (r->index != index || strcmp(r->role, role)))
		r++;
	found = *r;
	free(regions);

	require(found.start);
	return found;
}

int count_fastcalls(pid_t pid)
{
	char *text = read_file("/proc/%d/fastcalls", pid);
	int count = count_matches(text, "\n");

	free(text);
	return count;
}
