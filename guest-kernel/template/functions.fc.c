// SPDX-License-Identifier: GPL-2.0-only
/*
 * This runs in ring 0 with interrupts off, and sees only fastcall space. It can
 * call no kernel function, and must not follow a pointer from the process.
 */
#include <linux/errno.h>
#include <linux/fastcall.h>

#include "abi.h"
#include "functions.h"

/* Up to four arguments can follow the constants. */
FASTCALL_DEFINE(add, const struct counter *counter, unsigned long amount)
{
	if (amount > ADD_MAX)
		return -ERANGE;

	return __sync_add_and_fetch(counter->total, amount);
}
