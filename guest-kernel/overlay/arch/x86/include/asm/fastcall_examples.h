/* SPDX-License-Identifier: GPL-2.0-only */
/* The work of the example fastcalls, for whatever else must do just the same. */
#ifndef _ASM_X86_FASTCALL_EXAMPLES_H
#define _ASM_X86_FASTCALL_EXAMPLES_H

#include <linux/compiler.h>
#include <linux/fastcall_examples.h>
#include <linux/types.h>

#define FASTCALL_EXAMPLE_WORDS	(FASTCALL_EXAMPLES_SLOT_SIZE / sizeof(u64))

static __always_inline void fastcall_example_copy(u64 *to, const u64 *from, unsigned long size)
{
	unsigned long i;

	/* A loop would take three times the instructions. */
	if (size == FASTCALL_EXAMPLES_SLOT_SIZE) {
#pragma GCC unroll 8
		for (i = 0; i < FASTCALL_EXAMPLE_WORDS; i++)
			to[i] = READ_ONCE(from[i]);
		return;
	}

	for (i = 0; i < size / sizeof(u64); i++)
		to[i] = READ_ONCE(from[i]);
	for (i *= sizeof(u64); i < size; i++)
		((u8 *)to)[i] = READ_ONCE(((const u8 *)from)[i]);
}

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

#endif /* _ASM_X86_FASTCALL_EXAMPLES_H */
