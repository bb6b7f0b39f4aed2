// SPDX-License-Identifier: MIT OR Apache-2.0
/* The example fastcalls do what <linux/fastcall_examples.h> says. */
#include <limits.h>

#include "selftest.h"

#define SLOT_SIZE FASTCALL_EXAMPLES_SLOT_SIZE
#define LAST_SLOT (FASTCALL_EXAMPLES_SLOTS - 1)

static unsigned int peek;

/* Whether the private `slot` holds `size` bytes of `want`, then zeros. */
static bool slot_holds(unsigned int index, unsigned long slot, const void *want, size_t size)
{
	unsigned long addr = find_region(index, "private").start + slot * SLOT_SIZE;
	long got[SLOT_SIZE / sizeof(long)], expected[COUNT(got)] = { 0 };

	for (size_t i = 0; i < COUNT(got); i++)
		got[i] = call(peek, addr + i * sizeof(long), sizeof(long));
	memcpy(expected, want, size);
	return !memcmp(got, expected, SLOT_SIZE);
}

static char *fill(unsigned long shared_addr)
{
	char *shared = (char *)shared_addr;

	for (size_t i = 0; i < PAGE; i++)
		shared[i] = i % 100 + 1;
	return shared;
}

static void test_values(void)
{
	static const long values[] = { 0, 41, -1, LONG_MIN, 0x0123456789abcdef };
	unsigned int stack = add_example(FASTCALL_EXAMPLES_STACK).index;
	unsigned int private = add_example(FASTCALL_EXAMPLES_PRIVATE).index;

	for (size_t i = 0; i < COUNT(values); i++) {
		check_eq(call(stack, values[i], 0), values[i], "stack(%#lx)", values[i]);
		check_eq(call(private, values[i], 0), values[i] + 1, "private(%#lx)", values[i]);
	}
}

static void test_array(void)
{
	struct fastcall_examples_array_args fc = add_array_example(FASTCALL_EXAMPLES_ARRAY);
	char *shared = fill(fc.shared_addr);
	bool ok = true;

	for (unsigned long size = 0; size <= SLOT_SIZE; size++) {
		unsigned long slot = size ? size - 1 : 0;

		ok &= call(fc.index, slot, size) == 0 && slot_holds(fc.index, slot, shared, size);
	}
	check(ok, "array copies exactly each size, to each slot");
	check_eq(call(fc.index, LAST_SLOT + 1, 1), -EINVAL,
		 "array refuses the slot after the last");
	check_eq(call(fc.index, 1UL << 32, 1), -EINVAL, "array refuses slot 2^32");
	check_eq(call(fc.index, 0, SLOT_SIZE + 1), -EINVAL, "array refuses one byte too many");
	check_eq(call(fc.index, 0, -1), -EINVAL, "array refuses size -1");
}

static void test_array_nt(void)
{
	struct fastcall_examples_array_args fc = add_array_example(FASTCALL_EXAMPLES_ARRAY_NT);
	char *shared = fill(fc.shared_addr);

	check_eq(call(fc.index, LAST_SLOT, 0), 0, "array_nt returns 0");
	check(slot_holds(fc.index, LAST_SLOT, shared, SLOT_SIZE) &&
	      slot_holds(fc.index, LAST_SLOT - 1, shared, 0), "array_nt fills just its slot");
	check_eq(call(fc.index, LAST_SLOT + 1, 0), -EINVAL,
		 "array_nt refuses the slot after the last");
}

int main(void)
{
	int before;

	begin();
	peek = add_function("peek");

	check_eq(call(add_example(FASTCALL_EXAMPLES_NOOP).index, 1, 2), 0, "noop returns 0");
	check_eq(call(add_example(FASTCALL_EXAMPLES_CS).index, 0, 0), IS_ARM64 ? 1 << 2 : 0x10,
		 IS_ARM64 ? "CurrentEL is EL1" : "CS is the kernel's, in ring 0");
	test_values();
	test_array();
	test_array_nt();

	before = count_fastcalls(getpid());
	check(ioctl(examples_fd, _IO(FASTCALL_EXAMPLES_MAGIC, 0), NULL) && errno == ENOTTY,
	      "an unknown ioctl gives ENOTTY");
	check(ioctl(examples_fd, FASTCALL_EXAMPLES_ARRAY, NULL) && errno == EFAULT,
	      "a bad pointer gives EFAULT");
	check_eq(count_fastcalls(getpid()), before, "neither leaves a fastcall behind");
	return tap_end();
}
