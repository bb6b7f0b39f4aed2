// SPDX-License-Identifier: MIT OR Apache-2.0
/* seccomp does not see a fastcall. It sees, and can forbid, registration. */
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <sys/prctl.h>

#include "selftest.h"

static void forbid(unsigned int number)
{
	struct sock_filter code[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EDOM),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	struct sock_fprog filter = { COUNT(code), code };

	require(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0);
}

/* Strict mode allows only read, write, exit and sigreturn. */
static void call_in_strict_mode(void *unused)
{
	unsigned int index = add_example(FASTCALL_EXAMPLES_PRIVATE).index;

	(void)unused;
	require(prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT) == 0);
	syscall(SYS_exit, call(index, 1, 0) != 2);
}

int main(void)
{
	struct fastcall_examples_args args;
	unsigned int index, number;

	begin();
	check_eq(in_child(call_in_strict_mode, NULL), 0, "strict mode does not stop a fastcall");

	index = add_example(FASTCALL_EXAMPLES_PRIVATE).index;
	/* On arm64, the index is where a system call has its number. */
	number = IS_ARM64 ? index : nr;
	forbid(number);
	forbid(number + 1);
	check(syscall(number + 1) < 0 && errno == EDOM, "a filter stops the next number");
	check_eq(call(index, 1, 0), 2, "but not a fastcall");

	forbid(SYS_ioctl);
	check(ioctl(examples_fd, FASTCALL_EXAMPLES_NOOP, &args) && errno == EDOM,
	      "a filter stops registration");
	return tap_end();
}
