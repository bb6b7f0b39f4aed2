// SPDX-License-Identifier: MIT OR Apache-2.0
/* The user's RSP is never used, and comes back as it was. */
#include "selftest.h"

#define CANARY 0x5a

static unsigned char *canary;
static unsigned int light;

/* Returns the result, and puts the RSP that came back in `*rsp`. */
static long call_with_rsp(unsigned long index, unsigned long *rsp)
{
	unsigned long value = *rsp, arg = 42;
	long result = nr;

	__asm__ volatile("xchg %%rbx, %%rsp; syscall; xchg %%rbx, %%rsp"
			 : "+a"(result), "+b"(value), "+D"(index), "+S"(arg)
			 :
			 : "rcx", "rdx", "r8", "r9", "r10", "r11", "memory");
	*rsp = value;
	return result;
}

static void fault_with_rsp(void *rsp)
{
	call_with_rsp(add_function("ud"), rsp);
}

static void fault_lightly_with_rsp(void *rsp)
{
	call_with_rsp(add_light("ud").index, rsp);
}

static void test(unsigned int stack, unsigned long value, const char *what)
{
	unsigned long good = value, bad = value;

	check(call_with_rsp(stack, &good) == 42 && good == value &&
	      call_with_rsp(-1, &bad) == -EINVAL && bad == value, "calls with RSP %s", what);
	check(killed_by(in_child(fault_with_rsp, &value), SIGKILL), "a fault with RSP %s", what);
	check(call_with_rsp(light, &good) == 0 && good == value &&
	      killed_by(in_child(fault_lightly_with_rsp, &value), SIGKILL),
	      "a light call and a light fault with RSP %s", what);
}

int main(void)
{
	unsigned int stack;
	size_t intact = 0;

	begin();
	stack = add_example(FASTCALL_EXAMPLES_STACK).index;
	light = add_light("empty").index;
	canary = memset(shared_memory(2 * PAGE), CANARY, 2 * PAGE);

	test(stack, 0, "zero");
	test(stack, 1, "odd");
	test(stack, -1, "at the top of memory");
	test(stack, 1UL << 63, "not canonical");
	test(stack, 1UL << 47, "at the 47-bit boundary");
	test(stack, 0xffffffff81000000, "at the kernel image");
	test(stack, 0xfffffe0000002000, "in the CPU entry area");
	test(stack, find_region(-1, "stack").end, "on a fastcall stack");
	test(stack, find_region(-1, "caller").start + 32, "above the saved registers");
	test(stack, (unsigned long)canary + PAGE, "in the process's memory");

	while (intact < 2 * PAGE && canary[intact] == CANARY)
		intact++;
	check_eq(intact, 2 * PAGE, "nothing was written there");
	return tap_end();
}
