// SPDX-License-Identifier: MIT OR Apache-2.0
/* Fastcall memory counts towards its process, for as long as the process has it. */
#include "selftest.h"

#define KIB 1024L
#define REGION_KIB 1024L
#define INSTANCES 8
#define TOTAL_KIB (INSTANCES * REGION_KIB)
/* For texts, table and stacks, and for what the test itself touches meanwhile. */
#define SLACK_KIB 512L

static unsigned long handles[INSTANCES];

static long status_kib(const char *field)
{
	char *text = read_file("/proc/self/status"), *line = strstr(text, field);
	long kib;

	require(line && sscanf(line + strlen(field), ": %ld", &kib) == 1);
	free(text);
	return kib;
}

static long badness(void)
{
	char *text = read_file("/proc/self/oom_score");
	long score = atol(text);

	free(text);
	return score;
}

static void check_growth(const char *field, long before, long want, const char *what)
{
	long got = status_kib(field) - before;

	if (!check(got >= want && got <= want + SLACK_KIB, "%s", what))
		note("%s grew by %ld KiB, want %ld", field, got, want);
}

static void add_all(struct fastcall_test_args args)
{
	snprintf(args.function, sizeof(args.function), "constant");
	for (int i = 0; i < INSTANCES; i++)
		handles[i] = add_test(args).handle;
}

static void remove_all(void)
{
	for (int i = 0; i < INSTANCES; i++)
		require(fastcall_remove(handles[i]) == 0);
}

static void has_none(void *unused)
{
	(void)unused;
	require(status_kib("RssAnon") < TOTAL_KIB / 2);
}

static void exit_with_some(void *unused)
{
	(void)unused;
	add_all((struct fastcall_test_args){ .private_size = PAGE, .shared_size = PAGE });
}

static void exec_with_some(void *unused)
{
	(void)unused;
	add_all((struct fastcall_test_args){ .private_size = REGION_KIB * KIB });
	execl("/proc/self/exe", "resident", "after-exec", NULL);
	require(false);
}

int main(int argc, char **argv)
{
	struct fastcall_test_args failing = {
		.function = "constant",
		.private_size = REGION_KIB * KIB,
		.flags = FASTCALL_TEST_FAIL,
	};
	long anon, tables, score;
	char *log;
	int kernel_log;

	if (argc > 1 && !strcmp(argv[1], "after-exec")) {
		has_none(NULL);
		return 0;
	}

	begin();
	kernel_log = log_open();
	anon = status_kib("RssAnon");
	tables = status_kib("VmPTE");
	score = badness();

	add_all((struct fastcall_test_args){ .private_size = REGION_KIB * KIB });
	check_growth("RssAnon", anon, TOTAL_KIB, "private pages are resident");
	check_growth("VmPTE", tables, INSTANCES * PAGE / KIB, "and so are their page tables");
	check(badness() > score, "the OOM killer's score rises");
	check_eq(in_child(has_none, NULL), 0, "a child of fork has none of it");

	remove_all();
	check_growth("RssAnon", anon, 0, "removal takes them off");
	check(status_kib("VmHWM") >= TOTAL_KIB, "the peak is remembered");

	add_all((struct fastcall_test_args){ .shared_size = REGION_KIB * KIB });
	check_growth("RssAnon", anon, TOTAL_KIB, "shared pages count before they are touched");
	remove_all();

	require(try_add_test(&failing) == -ECANCELED);
	check_growth("RssAnon", anon, 0, "a failed registration leaves nothing");

	check_eq(in_child(exec_with_some, NULL), 0, "exec starts from nothing");

	/* Linux checks the counters of each mm that it frees. */
	require(in_child(exit_with_some, NULL) == 0);
	log = log_read(kernel_log);
	if (!check(!strstr(log, "rss-counter") && !strstr(log, "pgtables_bytes"),
		   "exec and exit bring the counters back to 0"))
		note("%s", log);
	return tap_end();
}
