// SPDX-License-Identifier: MIT OR Apache-2.0
/*
 * Ring-0 instructions of an empty fastcall and of getppid(). Run it under
 * --icount, where the TSC counts instructions; elsewhere it prints TSC ticks.
 */
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>

#include <fastcall.h>
#include <linux/fastcall_examples.h>

#define RUNS 1000

/* Ticks across one instruction and all that it leads to. */
#define TIME(instruction, nr, index)							\
	({										\
		unsigned long rdi_ = (index);						\
		uint32_t ticks_;							\
											\
		__asm__ volatile("rdtsc; mov %%eax, %%ebx; mov %k2, %%eax;"		\
				 instruction "; rdtsc; sub %%ebx, %%eax"		\
				 : "=&a"(ticks_), "+D"(rdi_)				\
				 : "r"(nr)						\
				 : "rbx", "rcx", "rdx", "rsi", "r8", "r9", "r10", "r11",	\
				   "memory");						\
		ticks_;									\
	})

/* The least of many runs has no interrupt in it. A NOP stands in for SYSCALL. */
static uint32_t ring0_ticks(long nr, unsigned long index)
{
	uint32_t call = UINT32_MAX, nop = UINT32_MAX;

	for (int run = 0; run < RUNS; run++) {
		uint32_t with = TIME("syscall", nr, index), without = TIME("nop", nr, index);

		call = with < call ? with : call;
		nop = without < nop ? without : nop;
	}
	return call - nop;
}

int main(void)
{
	struct fastcall_examples_args noop;
	long nr = fastcall_nr();
	int fd;

	printf("getppid %u\n", ring0_ticks(SYS_getppid, 0));
	if (nr < 0)
		return 0;

	fd = open(FASTCALL_EXAMPLES_PATH, O_RDONLY);
	if (fd < 0 || ioctl(fd, FASTCALL_EXAMPLES_NOOP, &noop)) {
		perror(FASTCALL_EXAMPLES_PATH);
		return 1;
	}
	if (fastcall_invoke(nr, noop.index, 0, 0, 0, 0)) {
		fputs("the empty fastcall failed\n", stderr);
		return 1;
	}

	printf("fastcall %u\n", ring0_ticks(nr, noop.index));
	return 0;
}
