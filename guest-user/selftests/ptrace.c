// SPDX-License-Identifier: MIT OR Apache-2.0
/* To a tracer a fastcall is one user instruction, and no system call. */
#include <elf.h>
#include <sys/ptrace.h>
#include <sys/uio.h>
#include <sys/user.h>

#include "selftest.h"

#define SYSCALL_STOP (SIGTRAP | 0x80)

static pid_t tracee;

#ifdef __aarch64__
#define CALL_SIZE	4
#define PC(r)		((r).pc)
#define SP(r)		((r).sp)
#define RESULT(r)	((r).regs[0])
#define NUMBER(r)	((r).regs[8])

static bool is_fastcall(struct user_regs_struct regs, unsigned long addr)
{
	(void)regs;
	return (uint32_t)ptrace(PTRACE_PEEKTEXT, tracee, addr, 0) == (0xd4000001 | 0xfc << 5);
}

static bool is_cleared(struct user_regs_struct regs)
{
	static const struct user_regs_struct zeros;

	return !memcmp(regs.regs, zeros.regs, sizeof(regs.regs));
}
#else
#define CALL_SIZE	2
#define PC(r)		((r).rip)
#define SP(r)		((r).rsp)
#define RESULT(r)	((r).rax)
#define NUMBER(r)	((r).orig_rax)

/* After the instruction, RAX no longer has the number. */
static bool is_fastcall(struct user_regs_struct regs, unsigned long addr)
{
	return (addr != regs.rip || (long)regs.rax == nr) &&
	       (ptrace(PTRACE_PEEKTEXT, tracee, addr, 0) & 0xffff) == 0x050f;
}

static bool is_cleared(struct user_regs_struct regs)
{
	return !(regs.rax | regs.rbx | regs.rcx | regs.rdx | regs.rsi | regs.rdi | regs.rbp |
		 regs.r8 | regs.r9 | regs.r10 | regs.r11 | regs.r12 | regs.r13 | regs.r14 |
		 regs.r15);
}
#endif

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
	struct iovec place = { &regs, sizeof(regs) };

	require(ptrace(request, tracee, 0, 0) == 0);
	*status = wait_for(tracee);
	require(WIFSTOPPED(*status) && !ptrace(PTRACE_GETREGSET, tracee, NT_PRSTATUS, &place));
	return regs;
}

static int finish(void)
{
	require(ptrace(PTRACE_DETACH, tracee, 0, 0) == 0);
	return wait_for(tracee);
}

static void test_syscall_stops(void)
{
	struct user_regs_struct regs;
	int status;

	start("mix", false);
	regs = resume(PTRACE_SYSCALL, &status);
	check(WSTOPSIG(status) == SYSCALL_STOP && NUMBER(regs) == SYS_getppid,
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
	while (!is_fastcall(before, PC(before)) && ++steps < 1000);

	after = resume(PTRACE_SINGLESTEP, &status);
	check(PC(after) == PC(before) + CALL_SIZE && RESULT(after) == 42,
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
	check(is_fastcall(regs, PC(regs) - CALL_SIZE) &&
	      labs((long)SP(regs) - (long)&regs) < (long)PAGE, "the last stop shows the call site");
	check(is_cleared(regs), "and none of the function's registers");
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
