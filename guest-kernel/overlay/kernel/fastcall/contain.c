// SPDX-License-Identifier: GPL-2.0-only
/* Containment: an exception in a fastcall kills its process and nothing else. */
#include <linux/fastcall_core.h>
#include <linux/sched/signal.h>

/* As on an entry from user mode, but interrupts are still off: no removal has got past its IPI. */
void fastcall_kill_caller(struct pt_regs *regs, const struct fastcall_fault *fault)
{
	struct fastcall_space *space = fastcall_space_of(current->mm);
	struct fastcall_caller caller = {};
	struct fastcall *fc = NULL;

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
	fastcall_report(fault, space, fc, caller.index);
	fastcall_reset_regs(regs, fc, &caller);
	rcu_read_unlock();

	/*
	 * The function may have stopped halfway through an update or with a
	 * lock held, so no handler gets the chance to call it again.
	 */
	force_exit_sig(SIGKILL);
}
