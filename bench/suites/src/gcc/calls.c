// SPDX-License-Identifier: MIT OR Apache-2.0
/* Follows the user's file, whose macros are still defined. So every name has a prefix. */
#include "calls.h"

#define FCLAB_STORE(variable) \
	__builtin_memcpy((void *)&variable, fclab_in, sizeof(variable)), fclab_in += sizeof(variable);
#define FCLAB_LOAD(variable) \
	__builtin_memcpy(fclab_out, (void *)&variable, sizeof(variable)), fclab_out += sizeof(variable);
#define FCLAB_SET(constant, ...) { \
	static __typeof__(constant) fclab_value = { __VA_ARGS__ }; \
	__builtin_memcpy((void *)&constant, (void *)&fclab_value, sizeof(constant)); \
}

unsigned long fastcall_clock(void)
{
	return __builtin_ia32_rdtsc();
}

long fclab_function(long fclab_0, long fclab_1, long fclab_2, long fclab_3)
{
	return FCLAB_FUNCTION;
}

void fclab_store(const char *fclab_in)
{
	FCLAB_STORES
}

void fclab_load(char *fclab_out)
{
	FCLAB_LOADS
}

long fclab_exchange(long fclab_0, long fclab_1, long fclab_2, long fclab_3, const char *fclab_in,
		    char *fclab_out)
{
	long fclab_result;

	fclab_store(fclab_in);
	fclab_result = fclab_function(fclab_0, fclab_1, fclab_2, fclab_3);
	fclab_load(fclab_out);
	return fclab_result;
}
