// SPDX-License-Identifier: MIT OR Apache-2.0
#include <sched.h>
#include <setjmp.h>
#include <stdarg.h>
#include <sys/mount.h>
#include <time.h>

#include "selftest.h"

int in_child(void (*function)(void *), void *arg)
{
	pid_t pid = fork();

	require(pid >= 0);
	if (!pid) {
		function(arg);
		_exit(0);
	}
	return wait_for(pid);
}

int wait_for(pid_t pid)
{
	int status;

	require(waitpid(pid, &status, 0) == pid);
	return status;
}

bool killed_by(int status, int signal)
{
	return WIFSIGNALED(status) && WTERMSIG(status) == signal;
}

static sigjmp_buf access_failed;

static void on_failed_access(int signal)
{
	siglongjmp(access_failed, signal);
}

static void make_access(unsigned long addr, enum access access)
{
	if (access == READ)
		__atomic_load_n((char *)addr, __ATOMIC_RELAXED);
	else if (access == WRITE)
		__atomic_store_n((char *)addr, 0x5a, __ATOMIC_RELAXED);
	else
		((void (*)(void))addr)();
}

int try_access(unsigned long addr, enum access access)
{
	int raised;

	signal(SIGSEGV, on_failed_access);
	signal(SIGBUS, on_failed_access);

	raised = sigsetjmp(access_failed, true);
	if (!raised)
		make_access(addr, access);

	signal(SIGSEGV, SIG_DFL);
	signal(SIGBUS, SIG_DFL);
	return raised;
}

void *shared_memory(size_t size)
{
	void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

	require(memory != MAP_FAILED);
	return memory;
}

static const cpu_set_t *first_cpus(void)
{
	static cpu_set_t cpus;

	if (!CPU_COUNT(&cpus))
		require(sched_getaffinity(0, sizeof(cpus), &cpus) == 0);
	return &cpus;
}

int cpu_count(void)
{
	return CPU_COUNT(first_cpus());
}

int nth_cpu(int n)
{
	int cpu = 0;

	require(n < cpu_count());
	while (!CPU_ISSET(cpu, first_cpus()) || n--)
		cpu++;
	return cpu;
}

void pin_to(int cpu)
{
	cpu_set_t set;

	first_cpus();
	CPU_ZERO(&set);
	CPU_SET(cpu, &set);
	require(sched_setaffinity(0, sizeof(set), &set) == 0);
}

void become_nobody(void)
{
	require(setgid(65534) == 0 && setuid(65534) == 0);
}

double seconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec + now.tv_nsec / 1e9;
}

/* Reads up to the end, or until a non-blocking `fd` has no more. */
static char *read_all(int fd)
{
	char *text, chunk[8192];
	size_t size;
	ssize_t got;
	FILE *out = open_memstream(&text, &size);

	require(out);
	while ((got = read(fd, chunk, sizeof(chunk))) > 0)
		fwrite(chunk, 1, got, out);
	require(got == 0 || errno == EAGAIN);
	fclose(out);
	return text;
}

static int open_formatted(int flags, const char *format, va_list args)
{
	char path[256];

	vsnprintf(path, sizeof(path), format, args);
	return open(path, flags | O_CLOEXEC);
}

char *read_file(const char *format, ...)
{
	va_list args;
	char *text;
	int fd;

	va_start(args, format);
	fd = open_formatted(O_RDONLY, format, args);
	va_end(args);
	if (fd < 0)
		note("cannot open %s: %m", format);
	require(fd >= 0);

	text = read_all(fd);
	close(fd);
	return text;
}

int write_file(const char *text, const char *format, ...)
{
	va_list args;
	int fd, result;

	va_start(args, format);
	fd = open_formatted(O_WRONLY, format, args);
	va_end(args);
	if (fd < 0)
		return -errno;

	result = write(fd, text, strlen(text)) < 0 ? -errno : 0;
	close(fd);
	return result;
}

int count_matches(const char *text, const char *needle)
{
	int count = 0;

	while ((text = strstr(text, needle))) {
		text += strlen(needle);
		count++;
	}
	return count;
}

void mount_if_absent(const char *type, const char *dir, const char *probe)
{
	if (access(probe, F_OK))
		require(mount(type, dir, type, 0, NULL) == 0);
}

int log_open(void)
{
	int fd = open("/dev/kmsg", O_RDONLY | O_NONBLOCK | O_CLOEXEC);

	require(fd >= 0 && lseek(fd, 0, SEEK_END) >= 0);
	return fd;
}

char *log_read(int fd)
{
	return read_all(fd);
}

bool boot_log_has(const char *text)
{
	int fd = open("/dev/kmsg", O_RDONLY | O_NONBLOCK | O_CLOEXEC);
	char *log = read_all(fd);
	bool found = strstr(log, text);

	close(fd);
	free(log);
	return found;
}

/* On an arm64 CPU without Meltdown, only the log says so. */
bool has_kpti(void)
{
	char *cpus = read_file("/proc/cpuinfo");
	bool has_flag = strstr(cpus, " pti ") || strstr(cpus, " pti\n");

	free(cpus);
	return has_flag || boot_log_has("detected: Kernel page table isolation");
}
