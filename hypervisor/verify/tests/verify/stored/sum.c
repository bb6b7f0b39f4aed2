// SPDX-License-Identifier: MIT OR Apache-2.0
#include <fastcall_function.h>

FASTCALL_CONSTANT int weights[3] = { 1, 1, 1 };
FASTCALL_INPUT struct { unsigned char count, samples[40]; } in;
FASTCALL_OUTPUT long totals[8];

long sum(unsigned long which)
{
	unsigned long count = in.count;
	long part[4] = { 0 };

	if (which >= 8 || count > sizeof(in.samples))
		return -EINVAL;
	for (unsigned long i = 0; i < count; i++)
		part[i & 3] += in.samples[i] * weights[i % 3];
	return __sync_add_and_fetch(&totals[which], part[which & 3]);
}
