// SPDX-License-Identifier: GPL-2.0-only
/* Containment: an exception in a fastcall kills its process and nothing else. */
#define pr_fmt(fmt) "fastcall: " fmt

#include <linux/entry-common.h>
#include <linux/init.h>
#include <linux/kstrtox.h>
#include <linux/sched/signal.h>

#include "internal.h"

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

static void kill_caller(struct pt_regs *regs, const struct fastcall_fault *fault)
{
	struct fastcall_space *space = fastcall_space_of(current->mm);
	struct fastcall_caller caller = {};
	struct fastcall *fc = NULL;

	/* Interrupts are still off: a removal has not got past its IPI. */
	rcu_read_lock();
	if (space) {
		struct fastcall_cpu *cpu = &space->cpus[smp_processor_id()];
		unsigned long stack_top = fastcall_base() + FASTCALL_STACK_TOP +
					  fastcall_cpu_offset(smp_processor_id());

		fc = rcu_dereference(space->slots[cpu->caller->index % FASTCALL_MAX]);
		/* Around its registration and removal, it can take the full path. */
		if (fc && fc->light && regs->r9 != stack_top) {
			cpu->caller->ip = regs->cx;
			cpu->caller->sp = regs->r9;
		}
		caller = *cpu->caller;

		/* The frame may point at entry code, and the mm may live on. */
		memset(cpu->stack, 0, FASTCALL_STACK_SIZE);
	}
	if (fc && fc->provider->abort)
		fc->provider->abort(fc->data);
	fastcall_report(fault, space, fc, caller.index);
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
