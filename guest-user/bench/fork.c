// SPDX-License-Identifier: MIT OR Apache-2.0
/*
 * Instructions of fork() with no fastcall, and with 100 that have two private
 * pages each. Run it as root under --icount, where the TSC counts instructions,
 * once with fastcall=on and once with fastcall=off.
 *
 * Each line has two figures: until fork() returns in the parent, and until the
 * child has exited and been reaped. For scale, the last line has 100 mappings
 * that fork must skip, as it would if each fastcall had a VMA.
 */
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/personality.h>
#include <sys/wait.h>
#include <unistd.h>
#include <x86intrin.h>

#include <fastcall.h>
#include <linux/fastcall_test.h>

#define PAGE 4096
#define RUNS 500
#define FASTCALLS 100

static void fail(const char *what)
{
	perror(what);
	exit(1);
}

static unsigned long least(unsigned long a, unsigned long b)
{
	return a < b ? a : b;
}

/* The least of many runs has no interrupt and no allocator slow path in it. */
static void measure(const char *name)
{
	unsigned long forked = -1, reaped = -1;

	for (int run = 0; run < RUNS; run++) {
		unsigned long start = __rdtsc();
		pid_t pid = fork();

		if (!pid)
			_exit(0);
		forked = least(forked, __rdtsc() - start);

		if (pid < 0 || waitpid(pid, NULL, 0) != pid)
			fail("fork");
		reaped = least(reaped, __rdtsc() - start);
	}

	printf("%s %lu %lu\n", name, forked, reaped);
}

static void add_fastcalls(void)
{
	struct fastcall_test_args args = { .function = "constant", .private_size = 2 * PAGE };
	int fd = open(FASTCALL_TEST_PATH, O_RDONLY);

	for (int i = 0; i < FASTCALLS; i++) {
		if (fd < 0 || ioctl(fd, FASTCALL_TEST_REGISTER, &args))
			fail(FASTCALL_TEST_PATH);
	}
	close(fd);
}

/* Neighbours differ in protection, or they would merge. */
static void add_skipped_mappings(void)
{
	for (int i = 0; i < FASTCALLS; i++) {
		void *page = mmap(NULL, PAGE, i % 2 ? PROT_READ : PROT_NONE,
				  MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

		if (page == MAP_FAILED || madvise(page, PAGE, MADV_DONTFORK))
			fail("mmap");
	}
}

int main(int argc, char **argv)
{
	/* A random layout changes the number of page tables, and so the count. */
	if (argc && !(personality(-1) & ADDR_NO_RANDOMIZE)) {
		if (personality(ADDR_NO_RANDOMIZE) >= 0)
			execv("/proc/self/exe", argv);
		fail("turning ASLR off");
	}

	/* Keeps the child from running before fork() has returned in the parent. */
	if (sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){ .sched_priority = 1 }))
		fail("sched_setscheduler");

	/* This makes stdio's buffer, which every later fork has to copy. */
	puts("case fork fork+exit+wait");
	measure("0-fastcalls");

	if (fastcall_nr() >= 0) {
		add_fastcalls();
		measure("100-fastcalls");
	}

	add_skipped_mappings();
	measure("100-vmas");
	return 0;
}
