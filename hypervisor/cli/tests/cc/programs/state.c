// SPDX-License-Identifier: MIT OR Apache-2.0
/* What a function shares with its caller beside its arguments. stdin has the numbers 1 to 3000. */
#include <errno.h>
#include <fcntl.h>
#include <fenv.h>
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>
#include "check.h"

virtine long parse(virtine_string text) { return strtol(text, NULL, 10); }
virtine double divide(double a, double b) { return a / b; }
virtine long double third(long double a) { return a / 3; }
virtine void round_down(void) { fesetround(FE_DOWNWARD); feclearexcept(FE_ALL_EXCEPT); }
virtine void say(void) { printf("lost"); }
virtine void invent(void) { getchar(); ungetc('x', stdin); }

static int scan(void)
{
	int number;

	return scanf("%d", &number) == 1 ? number : -1;
}

virtine int scan_inside(void) { return scan(); }

static void check_errno(void)
{
	errno = EDOM;
	CHECK(parse("1") == 1 && errno == EDOM);
	CHECK(parse("99999999999999999999") > 0 && errno == ERANGE);
}

static void check_floating_point(void)
{
	double low = divide(1, 3);
	long double high = third(1);

	fesetround(FE_UPWARD);
	CHECK(divide(1, 3) > low);
	fesetround(FE_TOWARDZERO);
	CHECK(third(1) < high && !fetestexcept(FE_DIVBYZERO));
	CHECK(divide(1, 0) > 0 && fetestexcept(FE_DIVBYZERO));
	round_down();
	CHECK(fegetround() == FE_TOWARDZERO && !fetestexcept(FE_ALL_EXCEPT));
	fesetround(FE_TONEAREST);
}

static void check_streams(virtine_policy *policy)
{
	int number, saved = dup(1);

	virtine_grant_read(policy, 0);
	for (int next = 1; next < 3000; next++) {
		if (next % 100 == 1 || next % 100 == 2)
			virtine_with(policy, number = scan_inside());
		else
			number = scan();
		CHECK(number == next);
	}
	CHECK(virtine_try(policy, invent()) == VIRTINE_FAILED && getchar() != 'x');

	virtine_grant_write(policy, 1);
	dup2(open("/dev/full", O_WRONLY), 1);
	virtine_with(policy, say());
	CHECK(ferror(stdout));
	dup2(saved, 1);
	clearerr(stdout);
}

static int is_done;

static void *keep_locking(void *policy)
{
	while (!__atomic_load_n(&is_done, __ATOMIC_RELAXED))
		virtine_set(policy, VIRTINE_KEEP, 64);
	return NULL;
}

static void check_fork(virtine_policy *policy)
{
	pthread_t thread;
	int status;

	pthread_create(&thread, NULL, keep_locking, policy);
	for (int i = 0; i < 20; i++) {
		if (!fork()) {
			alarm(60);
			_exit(virtine_try(policy, parse("1")));
		}
		CHECK(wait(&status) > 0 && status == 0);
	}
	__atomic_store_n(&is_done, 1, __ATOMIC_RELAXED);
	pthread_join(thread, NULL);
}

int main(void)
{
	virtine_policy *policy = virtine_policy_new();

	check_errno();
	check_floating_point();
	check_streams(policy);
	check_fork(policy);
	puts("ok");
}
