// SPDX-License-Identifier: MIT OR Apache-2.0
/* A process has FASTCALL_MAX fastcalls at most, and its cgroup pays for them. */
#include "selftest.h"

#define MIB (1L << 20)

static void test_count(void)
{
	static struct fastcall_test_args all[FASTCALL_MAX];
	struct fastcall_test_args extra = { .function = "constant" };
	bool ok = true;

	for (long i = 0; i < FASTCALL_MAX; i++)
		all[i] = add_with_all_regions(1000 + i);
	for (long i = 0; i < FASTCALL_MAX; i++)
		ok &= all[i].index == i && call(i, 0, 0) == 1000 + i;
	check(ok, "%d at once, each with its own constants", FASTCALL_MAX);

	check_eq(try_add_test(&extra), -ENOSPC, "one more gives ENOSPC");
	require(fastcall_remove(all[17].handle) == 0);
	check(!try_add_test(&extra) && extra.index == 17, "a removal makes room");
}

static void fill_cgroup(void *added)
{
	struct fastcall_test_args fc = { .function = "constant", .private_size = MIB / 4 };
	int *count = added, err;

	cgroup_enter();
	*count = 0;
	while (!(err = try_add_test(&fc)))
		++*count;
	require(err == -ENOMEM && call(0, 0, 0) == 0);
}

static void test_cgroup(void)
{
	int *added = shared_memory(sizeof(*added));

	*added = 0;
	cgroup_create();
	cgroup_set_limit(4 * MIB);

	check_eq(in_child(fill_cgroup, added), 0,
		 "at the cgroup's limit, registration gives ENOMEM");
	check(*added >= 8 && *added < 16, "4 MiB held %d fastcalls of 256 KiB", *added);
	check(cgroup_settle(MIB / 16) <= MIB / 16, "exit gives the memory back");
}

int main(void)
{
	begin();
	test_cgroup();
	test_count();
	return tap_end();
}
