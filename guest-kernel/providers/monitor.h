/* SPDX-License-Identifier: GPL-2.0-only */
/* MONITOR and MWAIT with interrupts off. Arm, test the word, and then wait. */
#ifndef FASTCALL_PROVIDER_MONITOR_H
#define FASTCALL_PROVIDER_MONITOR_H

#include <linux/compiler.h>
#include <linux/types.h>

/*
 * Bits of ECX. With the first, a pending interrupt ends the wait although IF is
 * clear. It is then delivered as the call returns, just as after any other.
 */
#define MONITOR_ON_INTERRUPT	0x1
#define MONITOR_ON_TIMER	0x2

/* Hints in EAX: C1 for MWAIT, and for MWAITX no C-state at all. */
#define MONITOR_MWAIT_HINT	0x0
#define MONITOR_MWAITX_HINT	0xf0

/**
 * struct monitor - how this CPU waits
 * @timeout: TSC ticks for the timer of AMD's MWAITX, or 0 for plain MWAIT
 * @is_usable: whether it can at all
 */
struct monitor {
	u32 timeout;
	u32 is_usable;
};

/* A store before this shows in the caller's test. One after it ends the wait. */
static __always_inline void monitor_arm(const struct monitor *monitor, const void *word)
{
	if (monitor->timeout)
		asm volatile("monitorx" : : "a" (word), "c" (0), "d" (0) : "memory");
	else
		asm volatile("monitor" : : "a" (word), "c" (0), "d" (0) : "memory");
}

static __always_inline void monitor_wait(const struct monitor *monitor)
{
	if (monitor->timeout)
		asm volatile("mwaitx" : : "a" (MONITOR_MWAITX_HINT), "b" (monitor->timeout),
			     "c" (MONITOR_ON_INTERRUPT | MONITOR_ON_TIMER) : "memory");
	else
		asm volatile("mwait" : : "a" (MONITOR_MWAIT_HINT), "c" (MONITOR_ON_INTERRUPT)
			     : "memory");
}

#endif /* FASTCALL_PROVIDER_MONITOR_H */
