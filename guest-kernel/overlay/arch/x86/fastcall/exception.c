// SPDX-License-Identifier: GPL-2.0-only
/* Says what an exception in a fastcall was, for the core to kill its process. */
#define pr_fmt(fmt) "fastcall: " fmt

#include <linux/entry-common.h>
#include <linux/fastcall_core.h>
#include <linux/init.h>
#include <linux/kstrtox.h>
#include <asm/trap_pf.h>
#include <asm/trapnr.h>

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

static bool is_stack_overflow(unsigned int vector, unsigned long cr2)
{
	return vector == X86_TRAP_DF && cr2 - fastcall_base() < FASTCALL_HANDLES_OFFSET;
}

static const char *vector_name(unsigned int vector, unsigned long cr2)
{
	if (is_stack_overflow(vector, cr2))
		return "#DF, stack overflow";

	switch (vector) {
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

static bool before_call(unsigned long ip)
{
	const u8 *at = (const u8 *)ip;

	return (at >= fastcall_stubs[0] && at < fastcall_dispatch_call) ||
	       (at >= fastcall_dispatch_light && at < fastcall_dispatch_light_call);
}

void fastcall_reset_regs(struct pt_regs *regs, const struct fastcall *fc,
			 const struct fastcall_caller *caller)
{
	unsigned long stack_top = fastcall_base() + FASTCALL_STACK_TOP +
				  fastcall_cpu_offset(smp_processor_id());
	/* Around its registration and removal, a light function can take the full path. */
	bool is_light = fc && fc->light && regs->r9 != stack_top;

	*regs = (struct pt_regs) {
		.orig_ax = -1,
		.ip = is_light ? regs->cx : caller->ip,
		.cs = __USER_CS,
		.flags = X86_EFLAGS_IF | X86_EFLAGS_FIXED,
		.sp = is_light ? regs->r9 : caller->sp,
		.ss = __USER_DS,
	};
}

static void handle(struct pt_regs *regs, unsigned int vector, unsigned long cr2)
{
	unsigned long error_code = (long)regs->orig_ax == -1 ? 0 : regs->orig_ax;
	struct fastcall_fault fault = {
		.ip = regs->ip,
		.in_dispatcher = before_call(regs->ip),
		.has_target = vector == X86_TRAP_PF || is_stack_overflow(vector, cr2),
		.target = cr2,
		.is_fetch = error_code & X86_PF_INSTR,
	};
	int used = scnprintf(fault.details, sizeof(fault.details), ", error code %#lx", error_code);

	if (vector == X86_TRAP_PF)
		scnprintf(fault.details + used, sizeof(fault.details) - used, ", address %#lx",
			  cr2);
	scnprintf(fault.cause, sizeof(fault.cause), "vector %u (%s)", vector,
		  vector_name(vector, cr2));
	fastcall_kill_caller(regs, &fault);
}

__visible noinstr void fastcall_handle_exception(struct pt_regs *regs, unsigned int vector)
{
	unsigned long cr2 = native_read_cr2();

	irqentry_enter_from_user_mode(regs);
	instrumentation_begin();
	handle(regs, vector, cr2);
	instrumentation_end();
	irqentry_exit_to_user_mode(regs);
}
