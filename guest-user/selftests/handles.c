// SPDX-License-Identifier: MIT OR Apache-2.0
/* A handle removes its own fastcall, by munmap(), and does nothing else. */
#include "selftest.h"

static void drop_inherited(void *handle)
{
	unsigned int own = add_example(FASTCALL_EXAMPLES_NOOP).index;

	require(fastcall_remove((unsigned long)handle) == 0 && call(own, 0, 0) == 0);
}

int main(void)
{
	struct fastcall_examples_args old, fc;
	char *handle;

	begin();
	old = add_example(FASTCALL_EXAMPLES_NOOP);
	require(fastcall_remove(old.fn_addr) == 0);
	fc = add_example(FASTCALL_EXAMPLES_NOOP);
	handle = (char *)fc.fn_addr;

	check_eq(fc.index, old.index, "a free index is used again");
	check_eq(fastcall_remove(old.fn_addr), 0, "unmapping a stale handle is no error");
	check_eq(in_child(drop_inherited, handle), 0, "an inherited handle removes nothing");
	check_eq(try_access(fc.fn_addr, READ), SIGSEGV, "nothing is mapped at a handle");
	check(mprotect(handle, fc.fn_len, PROT_READ), "mprotect refuses it");
	check(munmap(handle + 1, fc.fn_len) && munmap(handle, 0) && munmap(handle, fc.fn_len + 1),
	      "munmap refuses a wrong address or length");
	check_eq(call(fc.index, 0, 0), 0, "the fastcall outlived all that");

	check(!munmap(handle, fc.fn_len) && call(fc.index, 0, 0) == -EINVAL,
	      "its handle removes it");
	return tap_end();
}
