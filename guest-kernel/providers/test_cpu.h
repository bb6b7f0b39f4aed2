/* SPDX-License-Identifier: GPL-2.0-only */
/* The instructions that test.fc.c needs, for each architecture. */
#ifndef FASTCALL_PROVIDER_TEST_CPU_H
#define FASTCALL_PROVIDER_TEST_CPU_H

#include <linux/types.h>

#ifdef __aarch64__

static inline unsigned long test_flags(void)
{
	unsigned long daif;

	asm volatile("mrs %0, daif" : "=r" (daif));
	return daif;
}

static inline u64 test_clock(void)
{
	u64 count;

	asm volatile("isb; mrs %0, cntvct_el0" : "=r" (count));
	return count;
}

static inline void test_forget_translation(const void *addr)
{
	asm volatile("tlbi vaale1, %0; dsb nsh; isb; yield"
		     : : "r" ((unsigned long)addr >> 12) : "memory");
}

#else

static inline unsigned long test_flags(void)
{
	unsigned long rflags;

	asm volatile("pushfq; popq %0" : "=r" (rflags));
	return rflags;
}

static inline u64 test_clock(void)
{
	u32 low, high;

	asm volatile("rdtsc" : "=a" (low), "=d" (high));
	return (u64)high << 32 | low;
}

static inline void test_forget_translation(const void *addr)
{
	asm volatile("invlpg (%0); pause" : : "r" (addr) : "memory");
}

#endif

#endif /* FASTCALL_PROVIDER_TEST_CPU_H */
