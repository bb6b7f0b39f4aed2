// SPDX-License-Identifier: MIT OR Apache-2.0
/* To a tracer a fastcall is one user instruction, and no system call. */
#include <sys/ptrace.h>
#include <sys/user.h>

#include "selftest.h"

#define SYSCALL_STOP (SIGTRAP | 0x80)

static pid_t tracee;

/* Starts a tracee that stops, makes one fastcall and calls getppid(). */
static void start(const char *function, bool light)
{
	tracee = fork();
	require(tracee >= 0);
	if (!tracee) {
		unsigned int index = light ? add_light(function).index : add_function(function);

		require(ptrace(PTRACE_TRACEME, 0, 0, 0) == 0);
		syscall(SYS_kill, getpid(), SIGSTOP);
		index = call(index, 42, 0);
		syscall(SYS_getppid);
		_exit(index != 42);
	}

	require(WIFSTOPPED(wait_for(tracee)));
	require(!ptrace(PTRACE_SETOPTIONS, tracee, 0,
			PTRACE_O_TRACESYSGOOD | PTRACE_O_TRACEEXIT | PTRACE_O_EXITKILL));
}

static struct user_regs_struct resume(int request, int *status)
{
	struct user_regs_struct regs;

	require(ptrace(request, tracee, 0, 0) == 0);
	*status = wait_for(tracee);
	require(WIFSTOPPED(*status) && ptrace(PTRACE_GETREGS, tracee, 0, &regs) == 0);
	return regs;
}

static int finish(void)
{
	require(ptrace(PTRACE_DETACH, tracee, 0, 0) == 0);
	return wait_for(tracee);
}

static bool is_syscall_at(unsigned long addr)
{
	return (ptrace(PTRACE_PEEKTEXT, tracee, addr, 0) & 0xffff) == 0x050f;
}

static void test_syscall_stops(void)
{
	struct user_regs_struct regs;
	int status;

	start("mix", false);
	regs = resume(PTRACE_SYSCALL, &status);
	check(WSTOPSIG(status) == SYSCALL_STOP && regs.orig_rax == SYS_getppid,
	      "PTRACE_SYSCALL stops first at the system call after the fastcall");
	check_eq(finish(), 0, "the fastcall ran");
}

static void test_single_step(void)
{
	struct user_regs_struct before, after;
	int status, steps = 0;

	start("mix", false);
	do
		before = resume(PTRACE_SINGLESTEP, &status);
	while (((long)before.rax != nr || !is_syscall_at(before.rip)) && ++steps < 1000);

	after = resume(PTRACE_SINGLESTEP, &status);
	check(after.rip == before.rip + 2 && after.rax == 42,
	      "one step goes over a whole fastcall");
	check_eq(finish(), 0, "the tracee goes on unharmed");
}

static void test_fault(bool light)
{
	struct user_regs_struct regs;
	int status;

	note("a fault on the %s path", light ? "light" : "full");
	start("ud", light);
	regs = resume(PTRACE_CONT, &status);
	check_eq(status >> 16, PTRACE_EVENT_EXIT, "a fault gives the tracer no signal to suppress");
	check(is_syscall_at(regs.rip - 2) && labs((long)regs.rsp - (long)&regs) < (long)PAGE,
	      "the last stop shows the call site");
	check(!(regs.rax | regs.rbx | regs.rcx | regs.rdx | regs.rsi | regs.rdi | regs.rbp |
		regs.r8 | regs.r9 | regs.r10 | regs.r11 | regs.r12 | regs.r13 | regs.r14 |
		regs.r15),
	      "and none of the function's registers");
	check(killed_by(finish(), SIGKILL), "the tracee dies");
}

int main(void)
{
	begin();
	test_syscall_stops();
	test_single_step();
	test_fault(false);
	test_fault(true);
	return tap_end();
}
