/* SPDX-License-Identifier: GPL-2.0-only */
/* The part of the examples' work that needs no assembly. */
#ifndef _ASM_GENERIC_FASTCALL_EXAMPLES_H
#define _ASM_GENERIC_FASTCALL_EXAMPLES_H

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

#endif /* _ASM_GENERIC_FASTCALL_EXAMPLES_H */
