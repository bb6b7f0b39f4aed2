// SPDX-License-Identifier: MIT OR Apache-2.0
/* When any allocation of a registration fails, no trace of it is left. */
#include "selftest.h"

#define DEBUGFS "/sys/kernel/debug"

enum { NOTHING_FAILED = 10, FAILED_CLEANLY, COPED };

/* By default Linux spares allocations that may sleep, and single pages. */
static struct setting {
	const char *file, *value;
	char *saved;
} settings[] = {
	{ "failslab/ignore-gfp-wait", "N", NULL },
	{ "failslab/verbose", "0", NULL },
	{ "fail_page_alloc/ignore-gfp-wait", "N", NULL },
	{ "fail_page_alloc/min-order", "0", NULL },
	{ "fail_page_alloc/verbose", "0", NULL },
};

static const struct fastcall_test_args request = {
	.function = "constant",
	.constant = 42,
	.private_size = 2 * PAGE,
	.shared_size = PAGE,
	.shared_ro_size = PAGE,
	.flags = FASTCALL_TEST_DEVICE,
};

static void restore_settings(void)
{
	for (size_t i = 0; i < COUNT(settings) && settings[i].saved; i++)
		write_file(settings[i].saved, DEBUGFS "/%s", settings[i].file);
}

static void require_no_trace(void)
{
	for (struct region *r = read_regions(); r->start; r++)
		require(r->index < 0);

	require(call(0, 0, 0) == -EINVAL && count_fastcalls(getpid()) == 0);
	require(!strstr(read_file("/proc/self/maps"), "[fastcall]"));
	require(live_instances() == 0);
	require(add_test(request).index == 0 && call(0, 0, 0) == 42);
}

/* In a new process each time, so that making the space is covered too. */
static void fail_nth(void *nth)
{
	struct fastcall_test_args args = request;
	int fd, err;
	char text[16];

	cgroup_enter();
	fd = open("/proc/thread-self/fail-nth", O_RDWR);
	snprintf(text, sizeof(text), "%d", *(int *)nth);

	/* Run all code once first: its page faults would count as allocations. */
	require(fd >= 0 && pread(fd, text + 8, 8, 0) > 0);
	require(write(fd, text, strlen(text)) > 0);
	err = try_add_test(&args);
	require(pread(fd, text, sizeof(text), 0) > 0 && write(fd, "0", 1) == 1);

	if (!err) {
		require(call(args.index, 0, 0) == 42);
		_exit(text[0] == '0' ? COPED : NOTHING_FAILED);
	}

	require(err == -ENOMEM);
	require_no_trace();
	_exit(FAILED_CLEANLY);
}

static void fail_in_setup(void *unused)
{
	struct fastcall_test_args args = request;

	(void)unused;
	args.flags |= FASTCALL_TEST_FAIL;
	require(try_add_test(&args) == -ECANCELED);
	require_no_trace();
}

static void test_every_allocation(void)
{
	int status, clean = 0, bad = 0, nth = 0;

	do {
		nth++;
		status = in_child(fail_nth, &nth);
		if (status == W_EXITCODE(FAILED_CLEANLY, 0)) {
			clean++;
		} else if (status != W_EXITCODE(COPED, 0) &&
			   status != W_EXITCODE(NOTHING_FAILED, 0)) {
			note("failing allocation %d gave wait status %#x", nth, status);
			bad++;
		}
	} while (status != W_EXITCODE(NOTHING_FAILED, 0) && bad < 5);

	check(clean >= 20 && !bad, "each of %d failed allocations is undone", clean);
}

int main(void)
{
	char *users;

	begin();
	mount_if_absent("debugfs", DEBUGFS, DEBUGFS "/failslab");
	cgroup_create();
	users = read_file("/sys/module/fastcall_test/refcnt");

	atexit(restore_settings);
	for (size_t i = 0; i < COUNT(settings); i++) {
		settings[i].saved = read_file(DEBUGFS "/%s", settings[i].file);
		require(write_file(settings[i].value, DEBUGFS "/%s", settings[i].file) == 0);
	}

	check_eq(in_child(fail_in_setup, NULL), 0, "a provider's own failure is undone");
	test_every_allocation();

	check(!strcmp(read_file("/sys/module/fastcall_test/refcnt"), users),
	      "no reference to the module is left");
	check(cgroup_settle(4 * PAGE) <= 4 * (long)PAGE, "no memory is left");
	return tap_end();
}
