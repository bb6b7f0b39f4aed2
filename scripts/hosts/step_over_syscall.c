// SPDX-License-Identifier: MIT OR Apache-2.0
/* Makes a plain system call with the trap flag set. It uses no fastcall. */
#include <signal.h>
#include <sys/syscall.h>

static void on_trap(int signal)
{
	(void)signal;
}

int main(void)
{
	long result = SYS_getppid;

	signal(SIGTRAP, on_trap);
	/* The first instruction steps over the red zone. */
	__asm__ volatile("sub $128, %%rsp; pushfq; pushfq; orl $0x100, (%%rsp); popfq; syscall\n"
			 "popfq; add $128, %%rsp"
			 : "+a"(result) : : "rcx", "r11", "memory", "cc");
	return result < 0;
}
