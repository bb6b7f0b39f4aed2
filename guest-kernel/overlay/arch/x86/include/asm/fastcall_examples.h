/* SPDX-License-Identifier: GPL-2.0-only */
/* The work of the example fastcalls, for whatever else must do just the same. */
#ifndef _ASM_X86_FASTCALL_EXAMPLES_H
#define _ASM_X86_FASTCALL_EXAMPLES_H

#include <asm-generic/fastcall_examples.h>

/* A whole slot. MOVNTI needs no vector register, so the caller's are left alone. */
static __always_inline void fastcall_example_copy_nt(u64 *to, const u64 *from)
{
	unsigned long i;

#pragma GCC unroll 8
	for (i = 0; i < FASTCALL_EXAMPLE_WORDS; i++)
		asm volatile("movnti %1, %0" : "=m" (to[i]) : "r" (READ_ONCE(from[i])));
	asm volatile("sfence" : : : "memory");
}

/*
 * Rounds of xorshift, each of which depends on the last. In assembly, so that a
 * round is the same 11 instructions whichever compiler builds it. The result is
 * halved, so that it never looks like an error.
 */
static __always_inline long fastcall_example_work(u64 state, unsigned long rounds)
{
	u64 shifted;

	asm("	test %1, %1; jz 2f\n"
	    "1:	mov %0, %2; shl $13, %2; xor %2, %0\n"
	    "	mov %0, %2; shr $7, %2; xor %2, %0\n"
	    "	mov %0, %2; shl $17, %2; xor %2, %0\n"
	    "	dec %1; jnz 1b\n"
	    "2:" : "+r" (state), "+r" (rounds), "=&r" (shifted) : : "cc");
	return state >> 1;
}

static __always_inline long fastcall_example_privilege(void)
{
	u16 selector;

	asm("movw %%cs, %0" : "=r" (selector));
	return selector;
}

#endif /* _ASM_X86_FASTCALL_EXAMPLES_H */
