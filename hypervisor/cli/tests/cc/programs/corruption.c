// SPDX-License-Identifier: MIT OR Apache-2.0
/* A frame that is too large, and corruption that the C library finds, have their own errors. */
#include <stdint.h>
#include <sys/uio.h>
#include "check.h"

/* From a library without stack probes. */
int fill_frame(size_t size);

static volatile char target[1 << 16];

virtine int unprobed(size_t size) { return fill_frame(size) + target[0]; }

virtine int fixed(void)
{
	volatile char frame[3 << 20];

	asm volatile("" : : "r"(frame));
	return frame[0] = 1;
}

/* The frame ends exactly in a global. */
virtine int aimed(void)
{
	size_t size = (uintptr_t)__builtin_frame_address(0) - (uintptr_t)&target[1 << 15];
	volatile char *frame = __builtin_alloca(size);

	return frame[0] = 1;
}

virtine int overrun(int n)
{
	char small[8];

	for (volatile char *next = small; n--; next++)
		*next = 'a';
	return *(volatile char *)small;
}

virtine void free_inside(void)
{
	char *volatile block = (char *)calloc(1, 64) + 16;

	free(block);
}

virtine int complain(char out[1]) { return *out = writev(2, &(struct iovec){ "oops", 4 }, 1); }

int main(void)
{
	char out = 0;
	int result;

	for (size_t size = 3 << 19; size < 1UL << 62; size += size / 2)
		CHECK(virtine_try(NULL, unprobed(size)) == VIRTINE_STACK_OVERFLOW);
	CHECK(unprobed(1 << 19) == 1);
	CHECK(virtine_try(NULL, fixed()) == VIRTINE_STACK_OVERFLOW);
	CHECK(virtine_try(NULL, aimed()) == VIRTINE_STACK_OVERFLOW);

	CHECK(virtine_try(NULL, overrun(32)) == VIRTINE_ABORTED);
	CHECK(strstr(virtine_message(), "*** stack smashing detected ***"));
	CHECK(virtine_try(NULL, free_inside()) == VIRTINE_ABORTED);
	CHECK(strstr(virtine_message(), "invalid pointer"));
	CHECK(virtine_try(NULL, result = complain(&out)) == VIRTINE_REFUSED && !result && !out);
	CHECK(strstr(virtine_message(), "It began: oops"));
	puts("ok");
}
