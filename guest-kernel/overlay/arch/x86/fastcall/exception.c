// SPDX-License-Identifier: GPL-2.0-only
/* Containment: an exception in a fastcall kills its process and nothing else. */
#define pr_fmt(fmt) "fastcall: " fmt

#include <linux/entry-common.h>
#include <linux/init.h>
#include <linux/kstrtox.h>
#include <linux/sched/signal.h>
#include <asm/proto.h>
#include <asm/trapnr.h>

#include "internal.h"

struct fastcall_fault {
	unsigned int vector;
	unsigned long error_code;
	unsigned long ip;
	unsigned long cr2;
};

#ifdef CONFIG_FASTCALL_DEBUG
DEFINE_STATIC_KEY_FALSE(fastcall_uncontained);

static int __init parse_containment(char *arg)
{
	bool on;

	if (kstrtobool(arg, &on))
		return -EINVAL;

	if (!on) {
		static_branch_enable(&fastcall_uncontained);
		pr_warn("containment is off: an exception in a fastcall crashes the kernel\n");
	}

	return 0;
}
early_param("fastcall.containment", parse_containment);
#endif

static const char *vector_name(const struct fastcall_fault *fault)
{
	if (fault->vector == X86_TRAP_DF && fault->cr2 - fastcall_base() < FASTCALL_HANDLES_OFFSET)
		return "#DF, stack overflow";

	switch (fault->vector) {
	case X86_TRAP_DE: return "#DE";
	case X86_TRAP_BP: return "#BP";
	case X86_TRAP_UD: return "#UD";
	case X86_TRAP_DF: return "#DF";
	case X86_TRAP_SS: return "#SS";
	case X86_TRAP_GP: return "#GP";
	case X86_TRAP_PF: return "#PF";
	case X86_TRAP_AC: return "#AC";
	case X86_TRAP_CP: return "#CP";
	default: return "exception";
	}
}

/* So early, the saved index may still be that of the previous call. */
static bool before_call(unsigned long ip)
{
	const u8 *at = (const u8 *)ip;

	return (at >= fastcall_dispatch && at < fastcall_dispatch_call) ||
	       (ip >= (unsigned long)entry_SYSCALL_64 &&
		ip < (unsigned long)entry_SYSCALL_64_safe_stack);
}

static void log_fault(const struct fastcall_fault *fault, const struct fastcall *fc,
		      unsigned long index)
{
	char who[2 * FASTCALL_NAME_LEN + 32] = "the dispatcher", place[64], address[32] = "";

	if (!before_call(fault->ip))
		snprintf(who, sizeof(who), "%s/%s (index %lu)",
			 fc ? fc->provider_name : "-", fc ? fc->name : "-", index);

	if (fc && fault->ip - fc->text < fc->text_size)
		snprintf(place, sizeof(place), "offset %#lx", fault->ip - fc->text);
	else
		snprintf(place, sizeof(place), "%pS, outside its text", (void *)fault->ip);

	if (fault->vector == X86_TRAP_PF)
		snprintf(address, sizeof(address), ", address %#lx", fault->cr2);

	pr_err("killing %s[%d]: %s raised vector %u (%s) at %s, error code %#lx%s\n",
	       current->comm, task_tgid_nr(current), who,
	       fault->vector, vector_name(fault), place,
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
	if (fc && fc->provider->abort)
		fc->provider->abort(fc->data);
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
