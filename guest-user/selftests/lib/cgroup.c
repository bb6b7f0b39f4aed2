// SPDX-License-Identifier: MIT OR Apache-2.0
#include <sys/stat.h>

#include "selftest.h"

#define ROOT "/sys/fs/cgroup"

/* Long enough for several RCU grace periods on a loaded emulator. */
#define SETTLE_SECONDS 10

static char dir[64];

static void cgroup_remove(void)
{
	rmdir(dir);
}

void cgroup_create(void)
{
	mount_if_absent("cgroup2", ROOT, ROOT "/cgroup.controllers");
	require(write_file("+memory", ROOT "/cgroup.subtree_control") == 0);

	snprintf(dir, sizeof(dir), ROOT "/fastcall-%d", getpid());
	require(mkdir(dir, 0755) == 0);
	atexit(cgroup_remove);
}

void cgroup_enter(void)
{
	require(write_file("0", "%s/cgroup.procs", dir) == 0);
}

void cgroup_set_limit(long bytes)
{
	char text[32];

	snprintf(text, sizeof(text), "%ld", bytes);
	require(write_file(text, "%s/memory.max", dir) == 0);
}

long cgroup_usage(void)
{
	char *text;
	long bytes;

	/* Pressure gives back the page cache, and what each CPU charged ahead. */
	require(write_file("0", "%s/memory.high", dir) == 0);
	usleep(20000);
	text = read_file("%s/memory.current", dir);
	require(write_file("max", "%s/memory.high", dir) == 0);

	bytes = atol(text);
	free(text);
	return bytes;
}

/*
 * When an interrupt finds a CPU's stock of charged bytes locked, the bytes
 * go to a reserve of the cgroup. That is only given back at the first
 * allocation after pressure has emptied the stocks.
 */
static void flush_reserve(void *unused)
{
	(void)unused;
	cgroup_enter();
	require(open("/dev/null", O_RDONLY) >= 0);
}

/*
 * Linux 7.3 sometimes leaves what a CPU has charged ahead in memory.current,
 * whatever the pressure. memory.stat has only what is in use, but is exact only
 * when nothing has changed for two seconds.
 */
static long bytes_in_use(void)
{
	char *line, *stat = read_file("%s/memory.stat", dir);
	long bytes, sum = 0;

	while ((line = strsep(&stat, "\n"))) {
		if (sscanf(line, "anon %ld", &bytes) == 1 ||
		    sscanf(line, "file %ld", &bytes) == 1 ||
		    sscanf(line, "kernel %ld", &bytes) == 1)
			sum += bytes;
	}
	return sum;
}

long cgroup_settle(long goal)
{
	double start = seconds();
	int flushes = 0;
	long bytes;

	while ((bytes = cgroup_usage()) > goal && seconds() < start + SETTLE_SECONDS) {
		if (seconds() > start + flushes + 1) {
			require(in_child(flush_reserve, NULL) == 0);
			flushes++;
		}
	}
	if (bytes <= goal)
		return bytes;

	sleep(3);
	return bytes_in_use();
}
