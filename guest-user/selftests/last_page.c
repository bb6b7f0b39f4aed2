// SPDX-License-Identifier: MIT OR Apache-2.0
/*
 * The dispatcher's SYSRET is safe only if no SYSCALL can end at the last
 * canonical address. Check that, and a call from as close as one can get.
 */
#include <setjmp.h>
#include <ucontext.h>

#include "selftest.h"

static sigjmp_buf returned;
static _Atomic greg_t rip, rax;

static void on_segv(int signal, siginfo_t *info, void *context)
{
	(void)signal;
	(void)info;
	rip = ((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP];
	rax = ((ucontext_t *)context)->uc_mcontext.gregs[REG_RAX];
	siglongjmp(returned, 1);
}

static bool map_code(unsigned long page)
{
	return mmap((void *)page, PAGE, PROT_READ | PROT_WRITE | PROT_EXEC,
		    MAP_FIXED_NOREPLACE | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == (void *)page;
}

/* There is nothing to return to, so the result shows up in a SIGSEGV. */
static void test_call_ending_at(unsigned long end, unsigned long index, long want)
{
	memcpy((void *)(end - 2), "\x0f\x05", 2);

	if (!sigsetjmp(returned, true))
		__asm__ volatile("jmp *%0"
				 : : "r"(end - 2), "a"(nr), "D"(index), "S"(41) : "memory");

	check((unsigned long)rip == end && rax == want, "a call that ends at %#lx returns %ld", end,
	      want);
}

int main(void)
{
	struct sigaction action = { .sa_sigaction = on_segv, .sa_flags = SA_SIGINFO };
	unsigned long boundary, end;
	unsigned int index;

	begin();
	index = add_example(FASTCALL_EXAMPLES_PRIVATE).index;
	require(sigaction(SIGSEGV, &action, NULL) == 0);

	boundary = map_code(1UL << 48) ? 1UL << 56 : 1UL << 47;
	note("%d-level paging", boundary == 1UL << 56 ? 5 : 4);
	check(!map_code(boundary - PAGE), "the last canonical page cannot be mapped");

	end = boundary - PAGE;
	if (map_code(end - PAGE)) {
		test_call_ending_at(end, index, 42);
		test_call_ending_at(end, -1, -EINVAL);
	} else {
		require(errno == EEXIST);
		skip("a call from the last user page", "the stack is there; turn ASLR on");
	}
	return tap_end();
}
