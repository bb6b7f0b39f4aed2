// SPDX-License-Identifier: MIT OR Apache-2.0
#include <stdarg.h>

#include "selftest.h"

enum { EXIT_SKIP = 4 };

static int results, failures, kernel_log;
static pid_t main_pid;

void tap_begin(void)
{
	/* Otherwise each child would inherit and repeat what is buffered. */
	setvbuf(stdout, NULL, _IOLBF, 0);
	main_pid = getpid();
	puts("TAP version 13");

	if (geteuid())
		skip_all("needs root");
	kernel_log = log_open();
}

static void report(bool ok, const char *format, va_list args)
{
	printf("%s %d - ", ok ? "ok" : "not ok", ++results);
	vprintf(format, args);
	putchar('\n');
	failures += !ok;
}

bool check(bool ok, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	report(ok, format, args);
	va_end(args);
	return ok;
}

bool check_eq(long got, long want, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	report(got == want, format, args);
	va_end(args);

	if (got != want)
		note("got %ld (%#lx), want %ld (%#lx)", got, got, want, want);
	return got == want;
}

void note(const char *format, ...)
{
	va_list args;
	char *text, *rest;

	va_start(args, format);
	require(vasprintf(&text, format, args) >= 0);
	va_end(args);

	for (char *line = strtok_r(text, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest))
		printf("# %s\n", line);
	free(text);
}

void skip(const char *what, const char *why)
{
	printf("ok %d - %s # SKIP %s\n", ++results, what, why);
}

void skip_all(const char *why)
{
	printf("1..0 # SKIP %s\n", why);
	exit(EXIT_SKIP);
}

void give_up(const char *file, int line, const char *condition)
{
	bool child = getpid() != main_pid;

	printf("%s %s:%d: %s is false (errno: %m)\n", child ? "#" : "Bail out!", file, line,
	       condition);
	if (child)
		_exit(EXIT_FAILURE);
	exit(EXIT_FAILURE);
}

int tap_end(void)
{
	char *log = log_read(kernel_log);

	if (!check(!strstr(log, "WARNING:") && !strstr(log, "BUG:") && !strstr(log, "Oops"),
		   "the kernel logged no warning"))
		note("%s", log);
	free(log);

	printf("1..%d\n", results);
	return failures ? EXIT_FAILURE : EXIT_SUCCESS;
}

long scaled(long quick, long full)
{
	const char *value = getenv("FCLAB_SELFTEST_FULL");

	return value && !strcmp(value, "1") ? full : quick;
}
