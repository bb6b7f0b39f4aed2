// SPDX-License-Identifier: MIT OR Apache-2.0
/*
 * The examples, unchanged, as a module's fastcalls. A blob can have no variables. So each file is
 * included in a function, where its one variable becomes a local pointer to the instance's page, and
 * its function a nested one that gcc inlines.
 */
#include <fastcall_function.h>

#define counts (*page)
#define full_at (*page)
#define frame (*page)

FASTCALL_DEFINE(gcc_empty, void *const *constants, unsigned long argument)
{
#include "empty.c"
	return empty();
}

FASTCALL_DEFINE(gcc_counter, void *const *constants, unsigned long argument)
{
#include "counter.c"
	page = *constants;
	return counter(argument);
}

FASTCALL_DEFINE(gcc_bucket, void *const *constants, unsigned long argument)
{
#include "bucket.c"
	page = *constants;
	return bucket(argument);
}

FASTCALL_DEFINE(gcc_net_policy, void *const *constants, unsigned long argument)
{
#include "net_policy.c"
	page = *constants;
	return net_policy(argument);
}
