/* SPDX-License-Identifier: GPL-2.0-only */
/* Decides whether this CPU can wait as monitor.h does. For the kernel's side of a provider. */
#ifndef FASTCALL_PROVIDER_MONITOR_PROBE_H
#define FASTCALL_PROVIDER_MONITOR_PROBE_H

#include <linux/irqflags.h>
#include <asm/asm.h>
#include <asm/mwait.h>
#include <asm/tsc.h>

#include "monitor.h"

#define MONITOR_LEAF		5
#define MONITOR_TIMEOUT_US	100

/* The store to the monitored word makes it return at once. */
static inline bool mwait_works(void)
{
	u32 word = 0, works = 0, none = 0, *address = &word;

	guard(irq)();

	asm volatile("1: monitor\n"
		     "movl $1, %[word]\n"
		     "movl %[hint], %%eax\n"
		     "movl %[extensions], %%ecx\n"
		     "2: mwait\n"
		     "movl $1, %[works]\n"
		     "3:\n"
		     _ASM_EXTABLE(1b, 3b) _ASM_EXTABLE(2b, 3b)
		     : [word] "+m" (word), [works] "+m" (works), "+&a" (address), "+&c" (none)
		     : [hint] "i" (MONITOR_MWAIT_HINT), [extensions] "i" (MONITOR_ON_INTERRUPT),
		       "d" (0));
	return works;
}

/* The header of cpuid_ecx() differs between versions of Linux. */
static inline u32 mwait_extensions(void)
{
	u32 eax = MONITOR_LEAF, ecx = 0;

	asm volatile("cpuid" : "+a" (eax), "+c" (ecx) : : "ebx", "edx");
	return ecx;
}

/* MWAIT has no timer, so the tick is its bound. */
static inline bool mwait_is_offered(void)
{
	const u32 needed = CPUID5_ECX_EXTENSIONS_SUPPORTED | CPUID5_ECX_INTERRUPT_BREAK;

	return boot_cpu_has(X86_FEATURE_MWAIT) && !IS_ENABLED(CONFIG_NO_HZ_FULL) &&
	       !boot_cpu_has_bug(X86_BUG_MONITOR) && !boot_cpu_has_bug(X86_BUG_CLFLUSH_MONITOR) &&
	       boot_cpu_data.cpuid_level >= MONITOR_LEAF && (mwait_extensions() & needed) == needed;
}

/* With @try_it, runs MWAIT before believing CPUID, which lies under QEMU. */
static inline struct monitor monitor_probe(bool try_it)
{
	if (boot_cpu_has(X86_FEATURE_MWAITX) && tsc_khz)
		return (struct monitor) { DIV_ROUND_UP(tsc_khz * MONITOR_TIMEOUT_US, 1000), true };

	return (struct monitor) { .is_usable = mwait_is_offered() && (!try_it || mwait_works()) };
}

#endif /* FASTCALL_PROVIDER_MONITOR_PROBE_H */
