// SPDX-License-Identifier: MIT OR Apache-2.0
/* The 32-bit system call path has no fastcalls, and gives none. */
#include "selftest.h"

#define IA32_GETPID 20
#define IA32_IOCTL 54

static int int80(long number, long arg0, long arg1, long arg2)
{
	__asm__ volatile("int $0x80"
			 : "+a"(number)
			 : "b"(arg0), "c"(arg1), "d"(arg2), "D"(0), "S"(0)
			 : "r8", "r9", "r10", "r11", "memory");
	return number;
}

static void try_int80(void *unused)
{
	(void)unused;
	require(int80(IA32_GETPID, 0, 0, 0) == getpid());
}

int main(void)
{
	void *low;

	begin();
	if (in_child(try_int80, NULL))
		skip_all("this kernel has no IA32 emulation");

	low = mmap(NULL, PAGE, PROT_READ | PROT_WRITE,
		   MAP_PRIVATE | MAP_ANONYMOUS | MAP_32BIT, -1, 0);
	require(low != MAP_FAILED && add_example(FASTCALL_EXAMPLES_NOOP).index == 0);

	/* As 442 it is mount_setattr(), which fastcalls hide only from 64-bit code. */
	check_eq(int80(nr, 0, 0, 0), nr == FASTCALL_NR_ORIGINAL ? -EINVAL : -ENOSYS,
		 "INT 0x80 does not reach a fastcall");
	check_eq(int80(IA32_IOCTL, examples_fd, FASTCALL_EXAMPLES_NOOP, (long)low), -ENOSYS,
		 "a 32-bit ioctl registers none");
	return tap_end();
}
