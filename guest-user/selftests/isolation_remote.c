// SPDX-License-Identifier: MIT OR Apache-2.0
/* A debugger cannot reach fastcall space, not even root's. */
#include <sys/ptrace.h>
#include <sys/uio.h>

#include "snapshot.h"

static pid_t target;
static int mem_fd;
static long ordinary_word;

static bool ptrace_refused(unsigned long page)
{
	long word;

	return syscall(SYS_ptrace, PTRACE_PEEKDATA, target, page, &word) &&
	       syscall(SYS_ptrace, PTRACE_POKEDATA, target, page, -1L);
}

static bool mem_refused(unsigned long page)
{
	long word = -1;

	/* This file takes offsets that look negative, but pread() does not. */
	require(lseek(mem_fd, page, SEEK_SET) == (off_t)page);
	return write(mem_fd, &word, sizeof(word)) < 0 && read(mem_fd, &word, sizeof(word)) < 0;
}

static bool process_vm_refused(unsigned long page)
{
	long word = -1;
	struct iovec local = { &word, sizeof(word) }, remote = { (void *)page, sizeof(word) };

	return process_vm_writev(target, &local, 1, &remote, 1, 0) < 0 &&
	       process_vm_readv(target, &local, 1, &remote, 1, 0) < 0;
}

static const char *mem_path(pid_t pid)
{
	static char path[32];

	snprintf(path, sizeof(path), "/proc/%d/mem", pid);
	return path;
}

/*
 * The reporting process owns the fastcalls, so a child is the debugger: it
 * answers one question at a time through this.
 */
static struct question {
	bool (*refused)(unsigned long page);
	unsigned long page;
} question;

static void debugger(void *unused)
{
	bool refused;

	(void)unused;
	mem_fd = open(mem_path(target), O_RDWR);
	require(mem_fd >= 0 && ptrace(PTRACE_SEIZE, target, 0, 0) == 0);
	require(ptrace(PTRACE_INTERRUPT, target, 0, 0) == 0 && WIFSTOPPED(wait_for(target)));

	refused = question.refused(question.page);
	require(ptrace(PTRACE_DETACH, target, 0, 0) == 0);
	_exit(refused ? 0 : 2);
}

static int ask(unsigned long page)
{
	question.page = page;
	return in_child(debugger, NULL);
}

static bool refused_to_debugger(unsigned long page)
{
	return ask(page) == 0;
}

static void test(bool (*refused)(unsigned long page), const char *what)
{
	question.refused = refused;
	check_eq(ask((unsigned long)&ordinary_word), W_EXITCODE(2, 0),
		 "%s reaches ordinary memory", what);
	check_every_page(refused_to_debugger, what);
}

int main(void)
{
	begin();
	target = getpid();
	snapshot_take();

	test(ptrace_refused, "ptrace");
	test(mem_refused, "/proc/PID/mem");
	test(process_vm_refused, "process_vm_readv and process_vm_writev");

	check_unchanged();
	return tap_end();
}
