/* SPDX-License-Identifier: MIT OR Apache-2.0 */
/* What the selftests share. */
#ifndef SELFTEST_H
#define SELFTEST_H

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <fastcall.h>
#include <linux/fastcall_examples.h>
#include <linux/fastcall_test.h>

#ifdef __aarch64__
#define IS_ARM64 true
#else
#define IS_ARM64 false
#endif

#define PAGE 4096UL
#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define __printf(string, first) __attribute((format(printf, string, first)))

/* tap.c: reporting */

void tap_begin(void);
/* Also checks that the kernel logged no warning. Returns the exit status. */
int tap_end(void);
__printf(2, 3) bool check(bool ok, const char *format, ...);
__printf(3, 4) bool check_eq(long got, long want, const char *format, ...);
__printf(1, 2) void note(const char *format, ...);
void skip(const char *what, const char *why);
_Noreturn void skip_all(const char *why);

/* For what must hold before there is anything to check, and for children. */
#define require(condition) ((condition) ? (void)0 : give_up(__FILE__, __LINE__, #condition))
_Noreturn void give_up(const char *file, int line, const char *condition);

/* `full` under FCLAB_SELFTEST_FULL=1, else `quick`. */
long scaled(long quick, long full);

/* calls.c: fastcalls */

extern long nr;
extern int examples_fd, test_fd;

/* tap_begin(), then sets the three above; skips the test if it cannot. */
void begin(void);

static inline long call(unsigned long index, unsigned long arg0, unsigned long arg1)
{
	return fastcall_invoke(nr, index, arg0, arg1, 0, 0);
}

/* These three give up on failure. */
struct fastcall_examples_args add_example(unsigned long request);
struct fastcall_examples_array_args add_array_example(unsigned long request);
struct fastcall_test_args add_test(struct fastcall_test_args args);

/* Returns 0 or a negative errno. */
int try_add_test(struct fastcall_test_args *args);

/* A test function with no regions. Returns its index. */
unsigned int add_function(const char *name);

/* The same, to be called by the light path. */
struct fastcall_test_args add_light(const char *name);

/* A fastcall with one page of every kind but MMIO; it returns `constant`. */
struct fastcall_test_args add_with_all_regions(unsigned long constant);

/* Instances of the test provider, in all processes. */
int live_instances(void);

/* A line of /proc/PID/fastcall_maps. */
struct region {
	unsigned long start, end, user_addr;
	char perms[4], role[16];
	int index;
};

/* This process's regions, ended by one that starts at 0. To be freed. */
struct region *read_regions(void);
struct region find_region(int index, const char *role);
int count_fastcalls(pid_t pid);

/* system.c: processes, files and the kernel log */

/* Runs `function` in a child that then exits with 0. Returns its wait status. */
int in_child(void (*function)(void *), void *arg);
int wait_for(pid_t pid);
bool killed_by(int status, int signal);

enum access { READ, WRITE, EXECUTE };
/* Tries the access, and returns the signal that it raised, or 0. */
int try_access(unsigned long addr, enum access access);

/* Zeroed memory that children share. */
void *shared_memory(size_t size);

/* The CPUs that this process could use when it first asked. */
int cpu_count(void);
int nth_cpu(int n);
void pin_to(int cpu);

void become_nobody(void);
double seconds(void);

/* To be freed. Gives up on failure. */
__printf(1, 2) char *read_file(const char *format, ...);
/* Returns 0 or a negative errno. */
__printf(2, 3) int write_file(const char *text, const char *format, ...);
int count_matches(const char *text, const char *needle);
void mount_if_absent(const char *type, const char *dir, const char *probe);

/* A reader of the kernel log from now on; and its news since the last call. */
int log_open(void);
char *log_read(int fd);
bool boot_log_has(const char *text);
bool has_kpti(void);

/* cgroup.c: one memory cgroup for this test, removed when it ends */

void cgroup_create(void);
void cgroup_enter(void);
void cgroup_set_limit(long bytes);
/* Bytes that reclaim cannot free. Not for use from inside the cgroup. */
long cgroup_usage(void);
/* The same, once it is at most `goal` or deferred frees have had their time. */
long cgroup_settle(long goal);

#endif /* SELFTEST_H */
