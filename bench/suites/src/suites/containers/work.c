// SPDX-License-Identifier: MIT OR Apache-2.0
/* The worker's `twins::work`, for a container, which has no worker in it. */
long work(unsigned long state, unsigned long rounds)
{
	unsigned long shifted;

	asm("	test %1, %1; jz 2f\n"
	    "1:	mov %0, %2; shl $13, %2; xor %2, %0\n"
	    "	mov %0, %2; shr $7, %2; xor %2, %0\n"
	    "	mov %0, %2; shl $17, %2; xor %2, %0\n"
	    "	dec %1; jnz 1b\n"
	    "2:" : "+r" (state), "+r" (rounds), "=&r" (shifted) : : "cc");
	return state >> 1;
}
