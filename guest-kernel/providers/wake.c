// SPDX-License-Identifier: GPL-2.0-only
/* The wake-up provider: decides whether this CPU can wait as wake_wait() does. */
#include <linux/moduleparam.h>

#include "device.h"
#include "monitor_probe.h"
#include "wake.h"

FASTCALL_DECLARE(wait_word);

static_assert(sizeof(struct wake_constants) <= FASTCALL_CONSTANTS_SIZE);

static bool try_mwait = true;
module_param(try_mwait, bool, 0644);
MODULE_PARM_DESC(try_mwait, "Try MWAIT before believing CPUID, which lies under QEMU");

static int wake_permit(void)
{
	return monitor_probe(READ_ONCE(try_mwait)).is_usable ? 0 : -EOPNOTSUPP;
}

static void wake_specialise(const struct grant *grant, const struct grant_view *view,
			    void *constants)
{
	struct wake_constants *c = constants;

	c->state = view->state;
	c->slots = view->buffer;
	c->monitor = monitor_probe(false);
}

static long wake_call(const void *constants, const u64 args[4])
{
	return wake_wait(constants, args[0], args[1]);
}

static const struct grant_function wake_function = {
	.code = FASTCALL_FUNCTION(wait_word),
	.command = FASTCALL_GRANT_REGISTER,
	.buffer_size = FASTCALL_WAKE_SLOTS * FASTCALL_WAKE_SLOT_SIZE,
	.specialise = wake_specialise,
};

const struct fcdev_kind wake_kind = {
	.provider = GRANT_PROVIDER("wake"),
	.id = FASTCALL_KIND_WAKE,
	.functions = { &wake_function },
	.max_grants = 64,
	.permit = wake_permit,
	.call = wake_call,
};
