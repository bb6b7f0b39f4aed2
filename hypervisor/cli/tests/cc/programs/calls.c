// SPDX-License-Identifier: MIT OR Apache-2.0
/* Every kind of argument and result. */
#include <complex.h>
#include <math.h>
#include <pthread.h>
#include <stdbool.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>
#include "check.h"

struct point { char tag; double x, y; };
typedef struct { const int id; struct point corners[100]; unsigned flag : 1; } shape;
typedef unsigned char key[16];
typedef float quad __attribute__((vector_size(16)));
enum side { LEFT, RIGHT };
#define API virtine static
#define SCALE(type) API type scale_##type(type n) { return n * 3; }

SCALE(float)
SCALE(long)

virtine int fib(int n) { return n < 2 ? n : fib(n - 1) + fib(n - 2); }
virtine bool inside(void) { return virtine_is_inside(); }
static virtine inline int nested(register int n) { return fib(n) + inside(); }
virtine __attribute__((noinline, weak)) int (named)(int named) { return named + sizeof(__func__); }
#ifdef __clang__
virtine __attribute__((cold)) enum side other(const enum side side) { return !side; }
#else
virtine [[gnu::cold]] enum side other([[maybe_unused]] const enum side side) { return !side; }
#endif
virtine quad twice(quad q) { return q + q; }

virtine long double many(char a, short b, int c, long d, float e, double f, long double g,
			 __int128 h, double complex i)
{
	return a + b + c + d + e + f + g + (h >> 100) + sqrt(cimag(i));
}

virtine shape turn(shape s, struct point by)
{
	s.corners[99].x += by.y;
	s.flag = 1;
	return s;
}

virtine size_t shout(size_t n, const char in[static n], char out[const n])
{
	for (size_t i = 0; i < n; i++)
		out[i] = in[i] & ~32;
	return n;
}

virtine double trace(int rows, int columns, const double m[rows][columns], struct point sum[1])
{
	for (int i = 0; i < rows; i++)
		sum->x += m[i][i];
	return sum->x;
}

virtine void seven(key a, const key b, int c[1], int d[1], int e[1], int f[1], int g[2])
{
	a[15] = b[15];
	g[1] = *c + *d + *e + *f;
}

#ifdef __clang__
virtine int late(const char text[0], int n) { return text ? n : -1; }
#else
virtine int late(int n; const char text[n], int n) { return text ? n : -1; }
#endif
virtine int hides(const key key, shape shape) { return key[15] + shape.id; }
virtine char first(char text[1]) { return *text; }

virtine int library(virtine_string text, char out[32])
{
	char *copy = strdup(text), *large = calloc(1, 1 << 20);
	int length = snprintf(out, 32, "%s %.2f %d", strchr(copy, ' ') + 1, atof(copy), large[999]);

	free(copy);
	free(large);
	return length;
}

static int compare(const void *a, const void *b) { return *(const int *)b - *(const int *)a; }

/* In glibc, both make system calls. */
virtine void sort_and_date(int n, int numbers[n], char out[32])
{
	qsort(numbers, n, sizeof(*numbers), compare);
	strftime(out, 32, "%F %H %Z", localtime(&(time_t){ 86400 }));
}

static void *keep_calling(void *n)
{
	for (int i = 0; i < 20; i++)
		CHECK(scale_long((long)n + i) == 3 * ((long)n + i));
	return NULL;
}

static void at_end(void)
{
	CHECK(virtine_try(NULL, fib(1)) == VIRTINE_OK);
	puts("ok");
}

int main(void)
{
	int (*pointer)(int) = fib, one = 1, pair[2] = { 0 }, numbers[1000] = { [999] = 5 }, status;
	shape s = { .id = 7, .corners[99].x = 1 };
	double m[2][3] = { { 1, 2, 3 }, { 4, 5, 6 } };
	struct point sum = { 's', 1, 2 };
	char text[32] = "hello";
	key a = { 0 }, b = { [15] = 9 };
	pthread_t threads[3];

	CHECK(fib(20) == 6765 && pointer(10) == 55 && nested(10) == 56);
	CHECK(inside() && !virtine_is_inside());
	CHECK(scale_float(1.5f) == 4.5f && named(1) == 7 && other(LEFT) == RIGHT);
	CHECK(twice((quad){ 1, 2, 3, 4 })[3] == 8);
	CHECK(many(-1, -2, 3, 4, .5f, .25, .125L, (__int128)1 << 101, 9 * I) == 9.875L);

	shape turned = turn(s, sum);

	CHECK(turned.id == 7 && turned.corners[99].x == 3 && turned.flag && !s.flag);
	CHECK(shout(4, text, text) == 4 && !strcmp(text, "HELLo"));
	CHECK(trace(2, 3, m, &sum) == 7 && sum.x == 7 && sum.tag == 's');
	seven(a, b, &one, &one, &one, &one, pair);
	CHECK(a[15] == 9 && pair[1] == 4 && hides(a, s) == 16);
	CHECK(late("", 0) == 0 && late(NULL, 0) == -1 && first("read-only") == 'r');
	CHECK(library("2.5 apples", text) == 13 && !strcmp(text, "apples 2.50 0"));
	sort_and_date(1000, numbers, text);
	CHECK(numbers[0] == 5 && !strcmp(text, "1970-01-02 00 UTC"));

	for (long i = 0; i < 3; i++)
		pthread_create(&threads[i], NULL, keep_calling, (void *)(i << 40));
	for (int i = 0; i < 3; i++)
		pthread_join(threads[i], NULL);
	if (!fork())
		_exit(fib(10));
	CHECK(wait(&status) > 0 && WEXITSTATUS(status) == 55);
	return atexit(at_end);
}
