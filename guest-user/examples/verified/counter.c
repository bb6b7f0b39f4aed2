// SPDX-License-Identifier: MIT OR Apache-2.0
/* Sixteen counters, which the process can read but can only ever raise by one. */
#include <fastcall_function.h>

FASTCALL_OUTPUT unsigned long counts[16];

/* Returns the new count. */
long counter(unsigned long which)
{
	if (which >= 16)
		return -EINVAL;

	return __sync_fetch_and_add(&counts[which], 1) + 1;
}
