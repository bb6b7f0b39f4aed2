// SPDX-License-Identifier: GPL-2.0-only
/* The wake-up provider: decides whether this CPU can wait as wake_wait() does. */
#include <linux/moduleparam.h>
#include <linux/irqflags.h>
#include <asm/asm.h>
#ifdef HAVE_CPUID_API
#include <asm/cpuid/api.h>
#endif
#include <asm/mwait.h>
#include <asm/tsc.h>

#include "device.h"
#include "wake.h"

#define MWAIT_LEAF 5

FASTCALL_DECLARE(wait_word);

static_assert(sizeof(struct wake_constants) <= FASTCALL_CONSTANTS_SIZE);

#define TIMEOUT_US	100

static bool try_mwait = true;
module_param(try_mwait, bool, 0644);
MODULE_PARM_DESC(try_mwait, "Try MWAIT before believing CPUID, which lies under QEMU");

/* The store to the monitored word makes it return at once. */
static bool mwait_works(void)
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
		     : [hint] "i" (WAKE_MWAIT_HINT), [extensions] "i" (WAKE_ON_INTERRUPT), "d" (0));
	return works;
}

static bool has_mwaitx(void)
{
	return boot_cpu_has(X86_FEATURE_MWAITX) && tsc_khz;
}

/* MWAIT has no timer, so the tick is its bound. */
static bool has_mwait(void)
{
	const u32 needed = CPUID5_ECX_EXTENSIONS_SUPPORTED | CPUID5_ECX_INTERRUPT_BREAK;

	return boot_cpu_has(X86_FEATURE_MWAIT) && !IS_ENABLED(CONFIG_NO_HZ_FULL) &&
	       !boot_cpu_has_bug(X86_BUG_MONITOR) && !boot_cpu_has_bug(X86_BUG_CLFLUSH_MONITOR) &&
	       boot_cpu_data.cpuid_level >= MWAIT_LEAF &&
	       (cpuid_ecx(MWAIT_LEAF) & needed) == needed &&
	       (!READ_ONCE(try_mwait) || mwait_works());
}

static int wake_permit(void)
{
	return has_mwaitx() || has_mwait() ? 0 : -EOPNOTSUPP;
}

static int wake_admit(struct grant *grant)
{
	return grant->terms.flags ? -EINVAL : 0;
}

static void wake_specialise(const struct grant *grant, const struct grant_view *view,
			    void *constants)
{
	struct wake_constants *c = constants;

	c->state = view->state;
	c->slots = view->buffer;
	c->timeout = has_mwaitx() ? DIV_ROUND_UP(tsc_khz * TIMEOUT_US, 1000) : 0;
}

static long wake_call(const void *constants, const u64 args[4])
{
	return wake_wait(constants, args[0], args[1]);
}

const struct fcdev_kind wake_kind = {
	.provider = GRANT_PROVIDER("wake"),
	.id = FASTCALL_KIND_WAKE,
	.function = FASTCALL_FUNCTION(wait_word),
	.buffer_size = FASTCALL_WAKE_SLOTS * FASTCALL_WAKE_SLOT_SIZE,
	.max_grants = 64,
	.admit = wake_admit,
	.permit = wake_permit,
	.specialise = wake_specialise,
	.call = wake_call,
};
