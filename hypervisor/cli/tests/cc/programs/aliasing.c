// SPDX-License-Identifier: MIT OR Apache-2.0
/* Arguments alias in a virtine whatever they alias in a plain call. */
#include <stdint.h>
#include "check.h"

#define SIZE 12

/* Each read sees the writes before it, through whichever array. */
#define MIX { \
	for (int i = 0; i < n; i++) { \
		a[i] = a[i] * 3 + b[i] + c[n - 1 - i]; \
		b[n - 1 - i] ^= a[i] + global[i] + local[i]; \
	} \
	return (a == b) + 2 * (c == global) + 4 * (a + n == c); \
}

static unsigned global[SIZE];
static __thread unsigned local[SIZE];
static const char greeting[] = "hello";

struct gaps { char a; long b; };

virtine int mix(int n, unsigned a[n], unsigned b[n], const unsigned c[n]) MIX
static int plain_mix(int n, unsigned *a, unsigned *b, const unsigned *c) MIX

virtine size_t cut(char at[1], virtine_string text) { *at = 0; return strlen(text); }
virtine int is_greeting(virtine_string text) { return text == greeting; }
virtine void set_global(unsigned unused[SIZE]) { (void)unused; global[1] = 5; }

virtine long views(const struct gaps whole[1], long member[1], const unsigned char padding[1])
{
	*member = 40;
	return whole->b + *padding + ((const volatile unsigned char *)whole)[2];
}

/* Passes three windows of `memory`, at every combination of offsets. */
static void sweep(unsigned *memory)
{
	enum { N = 3, STARTS = 7 };

	for (int at = 0; at < STARTS * STARTS * STARTS; at++) {
		unsigned *a = memory + at % STARTS, *b = memory + at / STARTS % STARTS;
		unsigned *c = memory + at / STARTS / STARTS, expected[SIZE];
		int result;

		/* The function also reads the start of both variables, where a virtine has zeros. */
		for (int pass = 0; pass < 2; pass++) {
			memset(memory, 0, sizeof(expected));
			for (int i = 0; i < N; i++)
				a[i] = b[i] = c[i] = at + i + 1;
			if (pass)
				break;
			result = plain_mix(N, a, b, c);
			memcpy(expected, memory, sizeof(expected));
		}
		CHECK(mix(N, a, b, c) == result && !memcmp(memory, expected, sizeof(expected)));
	}
	memset(memory, 0, SIZE * sizeof(*memory));
}

int main(void)
{
	unsigned stack[SIZE];
	char text[] = "abcdef";
	struct gaps gaps;

	sweep(stack);
	sweep(global);
	sweep(local);
	CHECK(cut(text + 2, text) == 2 && !strcmp(text, "ab") && text[3] == 'd');
	CHECK(is_greeting(greeting) && !is_greeting(text));
	set_global(global);
	CHECK(global[1] == 5);

	/* A byte of padding goes in only where another argument asks for it. */
	memset(&gaps, 2, sizeof(gaps));
	CHECK(views(&gaps, &gaps.b, (unsigned char *)&gaps + 1) == 42 && gaps.b == 40);
	puts("ok");
}
