/* SPDX-License-Identifier: GPL-2.0-only */
/* The work of the example fastcalls, for whatever else must do just the same. */
#ifndef __ASM_FASTCALL_EXAMPLES_H
#define __ASM_FASTCALL_EXAMPLES_H

#include <asm-generic/fastcall_examples.h>

/* A whole slot. STNP needs no vector register, so the caller's are left alone. */
static __always_inline void fastcall_example_copy_nt(u64 *to, const u64 *from)
{
	unsigned long i;

#pragma GCC unroll 4
	for (i = 0; i < FASTCALL_EXAMPLE_WORDS; i += 2)
		asm volatile("stnp %1, %2, %0" : "=Q" (*(u64 (*)[2])(to + i))
			     : "r" (READ_ONCE(from[i])), "r" (READ_ONCE(from[i + 1])));
	asm volatile("dmb ishst" : : : "memory");
}

/* As on x86, but a round is 5 instructions. */
static __always_inline long fastcall_example_work(u64 state, unsigned long rounds)
{
	asm("	cbz %1, 2f\n"
	    "1:	eor %0, %0, %0, lsl #13\n"
	    "	eor %0, %0, %0, lsr #7\n"
	    "	eor %0, %0, %0, lsl #17\n"
	    "	sub %1, %1, #1\n"
	    "	cbnz %1, 1b\n"
	    "2:" : "+r" (state), "+r" (rounds));
	return state >> 1;
}

static __always_inline long fastcall_example_privilege(void)
{
	long level;

	asm("mrs %0, CurrentEL" : "=r" (level));
	return level;
}

#endif /* __ASM_FASTCALL_EXAMPLES_H */
