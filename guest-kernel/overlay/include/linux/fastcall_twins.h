/* SPDX-License-Identifier: GPL-2.0-only */
/* The copying twins, for the system calls and the device. Inlined, so that neither pays a call. */
#ifndef _LINUX_FASTCALL_TWINS_H
#define _LINUX_FASTCALL_TWINS_H

#include <linux/fastcall_examples.h>
#include <linux/nospec.h>
#include <linux/uaccess.h>
#include <uapi/linux/fastcall_twins.h>
#include <asm/fastcall_examples.h>

extern u64 fastcall_twin_slots[FASTCALL_EXAMPLES_SLOTS][FASTCALL_EXAMPLE_WORDS];

static __always_inline u64 *fastcall_twin_slot(unsigned long slot)
{
	return fastcall_twin_slots[array_index_nospec(slot, FASTCALL_EXAMPLES_SLOTS)];
}

static __always_inline long fastcall_twin_array(unsigned long slot, unsigned long size,
						const void __user *from)
{
	if (slot >= FASTCALL_EXAMPLES_SLOTS || size > FASTCALL_EXAMPLES_SLOT_SIZE)
		return -EINVAL;

	return copy_from_user(fastcall_twin_slot(slot), from, size) ? -EFAULT : 0;
}

static __always_inline long fastcall_twin_array_nt(unsigned long slot, const void __user *from)
{
	u64 words[FASTCALL_EXAMPLE_WORDS];

	if (slot >= FASTCALL_EXAMPLES_SLOTS)
		return -EINVAL;
	if (copy_from_user(words, from, sizeof(words)))
		return -EFAULT;

	fastcall_example_copy_nt(fastcall_twin_slot(slot), words);
	return 0;
}

#endif /* _LINUX_FASTCALL_TWINS_H */
