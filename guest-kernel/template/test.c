// SPDX-License-Identifier: GPL-2.0-only
/* Registers the fastcall, calls it, and prints TAP. */
#include <fastcall.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/ioctl.h>

#include "abi.h"

static int tests, failures;

static void check(const char *what, long got, long expected)
{
	printf("%s %d - %s\n", got == expected ? "ok" : "not ok", ++tests, what);
	if (got != expected) {
		printf("# got %ld, expected %ld\n", got, expected);
		failures++;
	}
	/* A fault in the next call would kill this process. */
	fflush(stdout);
}

int main(int argc, char **argv)
{
	int device = open("/dev/" PROVIDER_DEVICE, O_RDONLY);
	long nr = fastcall_nr();
	struct registration fc;

	if (device < 0 || ioctl(device, PROVIDER_REGISTER, &fc)) {
		perror("/dev/" PROVIDER_DEVICE);
		fprintf(stderr, "%s needs root in a guest with the module: try `make run`\n",
			argc ? argv[0] : "this");
		return 1;
	}

	check("add 2", fastcall_invoke(nr, fc.index, 2, 0, 0, 0), 2);
	check("add 40", fastcall_invoke(nr, fc.index, 40, 0, 0, 0), 42);
	check("too much is refused", fastcall_invoke(nr, fc.index, ADD_MAX + 1, 0, 0, 0), -ERANGE);
	check("the process can read the total", *(const long *)fc.total, 42);
	check("remove the fastcall", fastcall_remove(fc.handle), 0);
	check("it is gone", fastcall_invoke(nr, fc.index, 1, 0, 0, 0), -EINVAL);

	printf("1..%d\n", tests);
	return failures != 0;
}
