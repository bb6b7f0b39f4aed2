// SPDX-License-Identifier: MIT OR Apache-2.0
/* Fastcall space holds nothing of the kernel, or of whoever had a page before. */
#include <sched.h>

#include "selftest.h"

#define SECRET 0x5ec2e75ec2e75ec2
#define FASTCALLS 4

static unsigned int peek;

static bool is_role(const struct region *r, const char *role)
{
	return !strcmp(r->role, role);
}

static bool is_data(const struct region *r)
{
	return is_role(r, "private") || is_role(r, "shared") || is_role(r, "shared-ro");
}

/* The allocator hands out these pages again first, as they are freed last. */
static void spread_secret(void *unused)
{
	unsigned int poke = add_function("poke");
	struct region *regions;

	(void)unused;
	for (int i = 0; i < FASTCALLS; i++)
		add_with_all_regions(SECRET);

	regions = read_regions();
	for (struct region *r = regions; r->start; r++) {
		if (!is_data(r) && !is_role(r, "stack"))
			continue;
		/* The top of a stack is in use. */
		for (unsigned long addr = r->start; addr < r->end - 64; addr += 8)
			call(poke, addr, SECRET);
	}
}

/* An exception leaves a frame with the address of entry code in it. */
static int overflow(void *index)
{
	return call(*(unsigned int *)index, 0, 0);
}

static void fault_in_this_mm(void)
{
	static _Alignas(16) char stack[4 * PAGE];
	unsigned int index = add_function("overflow");
	pid_t pid = clone(overflow, stack + sizeof(stack), CLONE_VM | SIGCHLD, &index);

	require(pid > 0 && killed_by(wait_for(pid), SIGKILL));
}

static void scan(void)
{
	unsigned long base = find_region(-1, "table").start;
	int secrets = 0, pointers = 0, unclean = 0, stack_residue = 0;
	struct region *regions = read_regions();

	for (struct region *r = regions; r->start; r++) {
		if (is_role(r, "device"))
			continue;

		for (unsigned long addr = r->start; addr < r->end; addr += 8) {
			unsigned long word = call(peek, addr, 8);
			bool return_address = is_role(r, "stack") && addr == r->end - 8;

			secrets += word == SECRET;
			unclean += is_data(r) && word;
			stack_residue += is_role(r, "stack") && !return_address && word;
			pointers += !is_role(r, "text") && !return_address && (long)word < 0 &&
				    word >> 32 != base >> 32;
		}
	}

	check_eq(secrets, 0, "no page shows another process's data");
	check_eq(unclean, 0, "new private and shared pages are zero");
	check_eq(stack_residue, 0, "stacks are clean, also after an exception");
	check_eq(pointers, 0, "there is no kernel pointer but the return address");
}

int main(void)
{
	struct fastcall_test_args old;

	begin();
	pin_to(nth_cpu(0));
	require(in_child(spread_secret, NULL) == 0);

	peek = add_function("peek");
	for (int i = 0; i < FASTCALLS; i++)
		add_with_all_regions(0);
	fault_in_this_mm();

	/* The constants of a removed fastcall must not stay in the table either. */
	old = add_with_all_regions(SECRET);
	require(fastcall_remove(old.handle) == 0);

	scan();
	return tap_end();
}
