// SPDX-License-Identifier: MIT OR Apache-2.0
/* A call sees nothing of an earlier call, and nothing of the host. */
#include <stdint.h>
#include "check.h"

#define MARK 0x5ec2e75ec2e7UL

extern char **environ;
static int changed = 1;
static __thread int local = 1;

struct gaps {
	char a;
	long b;
	long double c;
	struct { unsigned low : 3, : 13, high : 2; union { char one; short two[1]; } both; } d[2];
};
struct seen { unsigned long data, heap, stack, general, vector, segment, rounding; };

/* Reports what it finds, and then leaves its mark in each place. */
virtine struct seen look(void)
{
	static unsigned long data;
	volatile unsigned long *heap = malloc(1 << 16), *stack = __builtin_frame_address(0);
	struct seen seen = { 0 };
	unsigned control;

	asm volatile("mov %%r15, %0; movq %%xmm15, %1; mov %%es, %k2; stmxcsr %3"
		     : "=a"(seen.general), "=c"(seen.vector), "=d"(seen.segment), "=m"(control));
	seen.rounding = control & 0x6000;
	seen.data = data;
	seen.heap = heap[4000];
	seen.stack = stack[-4000];
	data = heap[4000] = stack[-4000] = MARK;
	control |= 0x6000;
	/* With no clobber of r15, the function does not put it back. */
	asm volatile("mov %0, %%r15; movq %0, %%xmm15; mov %%ss, %%ecx; mov %%ecx, %%es; ldmxcsr %1"
		     : : "a"(MARK), "m"(control) : "rcx", "xmm15");
	return seen;
}

virtine int statics(void) { return changed + local; }
virtine int environment(void) { return strcmp(environ[0], "TZ=:") || environ[1]; }
virtine unsigned long peek(uintptr_t address) { return *(unsigned long *)address; }

static int count(const void *data, size_t size)
{
	int set = 0;

	for (size_t i = 0; i < size; i++)
		set += ((const volatile unsigned char *)data)[i] == 0xee;
	return set;
}

virtine int padding(struct gaps value, int n, const struct gaps array[n])
{
	for (int i = 0; i < 2; i++)
		if (value.d[i].low != 5 || array[1].d[i].high != 3 || array[1].d[i].both.two[0] != -1)
			return -1;
	/* Of the byte that has `low`, the other bits are padding. */
	if (*(const volatile char *)array[1].d != 5 || value.c != -1.0L / 3)
		return -2;
	return count(&value, sizeof(value)) + count(array, n * sizeof(*array));
}

int main(void)
{
	unsigned long *secret = malloc(sizeof(*secret)), found = 0;
	struct gaps gaps[2];

	for (int i = 0; i < 3; i++) {
		struct seen seen = look();

		CHECK(seen.data != MARK && seen.heap != MARK && seen.stack != MARK);
		CHECK(seen.general != MARK && seen.vector != MARK && !seen.segment && !seen.rounding);
	}
	changed = local = 5;
	CHECK(statics() == 2);
	CHECK(!setenv("SECRET", "1", 1) && !environment());
	*secret = MARK;
	(void)virtine_try(NULL, found = peek((uintptr_t)secret));
	CHECK(found != MARK);

	memset(gaps, 0xee, sizeof(gaps));
	for (int i = 0; i < 2; i++) {
		gaps[i].a = gaps[i].b = 1;
		gaps[i].c = -1.0L / 3;
		for (int j = 0; j < 2; j++) {
			gaps[i].d[j].low = 5;
			gaps[i].d[j].high = 3;
			gaps[i].d[j].both.two[0] = -1;
		}
	}
	CHECK(padding(gaps[0], 2, gaps) == 0 && count(gaps, sizeof(gaps)) > 0);
	puts("ok");
}
