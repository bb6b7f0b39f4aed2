// SPDX-License-Identifier: MIT OR Apache-2.0
/* A fastcall runs with the user's GS base, which the kernel must never use. */
#include <asm/hwcap2.h>
#include <asm/prctl.h>
#include <sys/auxv.h>

#include "selftest.h"

static bool has_fsgsbase;

static void set_gs_base(unsigned long base)
{
	if (has_fsgsbase)
		__asm__ volatile("wrgsbase %0" : : "r"(base));
	else
		require(syscall(SYS_arch_prctl, ARCH_SET_GS, base) == 0);
}

static unsigned long get_gs_base(void)
{
	unsigned long base;

	require(syscall(SYS_arch_prctl, ARCH_GET_GS, &base) == 0);
	return base;
}

static void fault(void *function)
{
	call(add_function(function), 0, 0);
}

static void test(unsigned long base)
{
	unsigned int private = add_example(FASTCALL_EXAMPLES_PRIVATE).index;

	set_gs_base(base);
	check(call(private, 1, 0) == 2 && get_gs_base() == base, "a call with GS base %#lx", base);
	check(killed_by(in_child(fault, "pf"), SIGKILL) &&
	      killed_by(in_child(fault, "overflow"), SIGKILL),
	      "#PF and #DF inside it are contained");
}

int main(void)
{
	begin();
	has_fsgsbase = getauxval(AT_HWCAP2) & HWCAP2_FSGSBASE;

	test(0);
	test((unsigned long)shared_memory(PAGE));
	test(0x7fffffffe000);

	if (has_fsgsbase) {
		test(0xffff888000000000);
		test(find_region(-1, "table").start);
	} else {
		skip("a GS base in the kernel half", "without FSGSBASE a process cannot set one");
	}
	return tap_end();
}
