// SPDX-License-Identifier: GPL-2.0-only
/* Containment: an exception in a fastcall kills its process and nothing else. */
#define pr_fmt(fmt) "fastcall: " fmt

#include <linux/entry-common.h>
#include <linux/sched/signal.h>
#include <asm/trapnr.h>

#include "internal.h"

struct fastcall_fault {
	unsigned int vector;
	unsigned long error_code;
	unsigned long ip;
	unsigned long cr2;
};

static const char *vector_name(unsigned int vector)
{
	switch (vector) {
	case X86_TRAP_DE: return "#DE";
	case X86_TRAP_BP: return "#BP";
	case X86_TRAP_UD: return "#UD";
	case X86_TRAP_DF: return "#DF, stack overflow";
	case X86_TRAP_SS: return "#SS";
	case X86_TRAP_GP: return "#GP";
	case X86_TRAP_PF: return "#PF";
	case X86_TRAP_AC: return "#AC";
	case X86_TRAP_CP: return "#CP";
	default: return "exception";
	}
}

static void log_fault(const struct fastcall_fault *fault, const struct fastcall *fc,
		      unsigned long index)
{
	char place[64], address[32] = "";

	if (fc && fault->ip - fc->text < fc->text_size)
		snprintf(place, sizeof(place), "offset %#lx", fault->ip - fc->text);
	else
		snprintf(place, sizeof(place), "%pS, outside its text", (void *)fault->ip);

	if (fault->vector == X86_TRAP_PF)
		snprintf(address, sizeof(address), ", address %#lx", fault->cr2);

	pr_err("killing %s[%d]: %s/%s (index %lu) raised vector %u (%s) at %s, error code %#lx%s\n",
	       current->comm, task_tgid_nr(current),
	       fc ? fc->provider_name : "-", fc ? fc->name : "-", index,
	       fault->vector, vector_name(fault->vector), place,
	       (long)fault->error_code == -1 ? 0 : fault->error_code, address);
}

static void kill_caller(struct pt_regs *regs, const struct fastcall_fault *fault)
{
	struct fastcall_space *space = fastcall_space_of(current->mm);
	struct fastcall_caller caller = {};
	struct fastcall *fc = NULL;

	/* Interrupts are still off: a removal has not got past its IPI. */
	rcu_read_lock();
	if (space) {
		struct fastcall_cpu *cpu = &space->cpus[smp_processor_id()];

		caller = *cpu->caller;
		fc = rcu_dereference(space->slots[caller.index % FASTCALL_MAX]);

		/* The frame may point at entry code, and the mm may live on. */
		memset(cpu->stack, 0, FASTCALL_STACK_SIZE);
	}
	log_fault(fault, fc, caller.index);
	rcu_read_unlock();

	/* A tracer can still read these, in the stop before exit. */
	*regs = (struct pt_regs) {
		.orig_ax = -1,
		.ip = caller.ip,
		.cs = __USER_CS,
		.flags = X86_EFLAGS_IF | X86_EFLAGS_FIXED,
		.sp = caller.sp,
		.ss = __USER_DS,
	};

	/*
	 * The function may have stopped halfway through an update or with a
	 * lock held, so no handler gets the chance to call it again.
	 */
	force_exit_sig(SIGKILL);
}

__visible noinstr void fastcall_handle_exception(struct pt_regs *regs, unsigned int vector)
{
	struct fastcall_fault fault = {
		.vector = vector,
		.error_code = regs->orig_ax,
		.ip = regs->ip,
		.cr2 = native_read_cr2(),
	};

	irqentry_enter_from_user_mode(regs);
	instrumentation_begin();
	kill_caller(regs, &fault);
	instrumentation_end();
	irqentry_exit_to_user_mode(regs);
}
