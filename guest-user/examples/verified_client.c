// SPDX-License-Identifier: MIT OR Apache-2.0
/*
 * Asks the provider for the counter, and uses it:
 *
 *   fclab run --verified guest-user/examples/verified/counter.c -- ./verified_client
 */
#include <fastcall_verified.h>

int main(void)
{
	struct fastcall_verified counter;
	const volatile unsigned long *counts;
	long nr = fastcall_nr();

	if (fastcall_verified_get(&counter, NULL, "counter")) {
		fprintf(stderr, "no counter: %s\n", counter.reason);
		return 1;
	}

	for (int i = 0; i < 3; i++)
		printf("count %ld\n", fastcall_invoke(nr, counter.claim.index, 7, 0, 0, 0));

	counts = fastcall_verified_region(&counter, "counts");
	printf("counts[7] is %lu\n", counts[7]);
	return fastcall_remove(counter.claim.handle);
}
