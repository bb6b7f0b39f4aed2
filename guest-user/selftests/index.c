// SPDX-License-Identifier: MIT OR Apache-2.0
/* Any index that is not a registered one gives -EINVAL. */
#include "selftest.h"

static bool refused(unsigned long index)
{
	long result = call(index, 0, 0);

	if (result != -EINVAL)
		note("index %#lx gave %ld", index, result);
	return result == -EINVAL;
}

/* Single bits alias slot 0 if anything is cut off before the check. */
static bool all_refused_from(unsigned long first)
{
	bool ok = true;

	for (unsigned long index = first; index <= 1024; index++)
		ok &= refused(index);
	for (int bit = 1; bit < 64; bit++)
		ok &= refused(1UL << bit) && refused((1UL << bit) - 1) && refused(-(1UL << bit));
	return ok && refused(-1);
}

int main(void)
{
	struct fastcall_test_args fc;

	begin();
	check(all_refused_from(0), "before any registration");

	fc = add_test((struct fastcall_test_args){ .function = "mix" });
	check_eq(fc.index, 0, "the first index is 0");
	check_eq(fastcall_invoke(nr, 0, 1, 2, 3, 4), 0x04030201, "four arguments arrive in order");
	if (!IS_ARM64)
		check_eq(fastcall_invoke(nr | 1L << 40, 0, 7, 0, 0, 0), 7,
			 "only the lower half of the number counts, as for any system call");
	check(all_refused_from(1), "with slot 0 taken");

	require(fastcall_remove(fc.handle) == 0);
	check(all_refused_from(0), "after its removal");

	fc = add_light("clobber_light");
	check_eq(fastcall_invoke(nr, 0, 1, 2, 4, 8), 11, "a light function gets its arguments");
	check(all_refused_from(1), "with a light function in slot 0");
	require(fastcall_remove(fc.handle) == 0);
	check(all_refused_from(0), "after the light function's removal");

	require(add_function("mix") == 0);
	check_eq(fastcall_invoke(nr, 0, 1, 2, 3, 4), 0x04030201, "its successor is not light");
	return tap_end();
}
