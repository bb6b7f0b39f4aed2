// SPDX-License-Identifier: MIT OR Apache-2.0
/* Root's watchpoint on a supervisor alias fires in a fastcall, which resumes. */
#include <asm/prctl.h>
#include <linux/hw_breakpoint.h>
#include <linux/perf_event.h>

#include "selftest.h"

#define CALLS 100

static int watch(unsigned long addr)
{
	struct perf_event_attr attr = {
		.type = PERF_TYPE_BREAKPOINT,
		.size = sizeof(attr),
		.bp_type = HW_BREAKPOINT_W,
		.bp_addr = addr,
		.bp_len = HW_BREAKPOINT_LEN_8,
		/* Sampling makes the handler unwind from the fastcall's frame. */
		.sample_period = 1,
		.sample_type = PERF_SAMPLE_IP | PERF_SAMPLE_CALLCHAIN,
	};

	return syscall(SYS_perf_event_open, &attr, 0, -1, -1, 0);
}

static long hits(int fd)
{
	long count;

	require(read(fd, &count, sizeof(count)) == sizeof(count));
	close(fd);
	return count;
}

static bool watchpoints_work(void)
{
	static _Atomic long word;
	int fd = watch((unsigned long)&word);

	if (fd < 0)
		return false;
	word = 1;
	return hits(fd) == 1;
}

static void watch_as_nobody(void *addr)
{
	become_nobody();
	require(watch((unsigned long)addr) < 0 && (errno == EACCES || errno == EPERM));
}

int main(void)
{
	struct fastcall_test_args fc;
	unsigned long alias, gs_base;
	unsigned int poke;
	bool ok = true;
	int fd;

	begin();
	if (!watchpoints_work())
		skip_all("even a watchpoint on user memory does not fire here; try --engine qemu");

	fc = add_with_all_regions(0);
	alias = find_region(fc.index, "shared").start;
	poke = add_function("poke");
	fd = watch(alias);
	require(fd >= 0 && syscall(SYS_arch_prctl, ARCH_SET_GS, &fc) == 0);

	for (long i = 1; i <= CALLS; i++)
		ok &= call(poke, alias, i) == 0 && *(long *)fc.shared_addr == i;
	check(ok, "the fastcall resumes and does its work");
	check(!syscall(SYS_arch_prctl, ARCH_GET_GS, &gs_base) && gs_base == (unsigned long)&fc,
	      "the user's GS base is kept");
	check_eq(hits(fd), CALLS, "the watchpoint fires once a call");
	check_eq(in_child(watch_as_nobody, (void *)alias), 0, "only root can set it");
	return tap_end();
}
