// SPDX-License-Identifier: GPL-2.0-only
/* Says what an exception in a fastcall was, for the core to kill its process. */
#include <linux/fastcall_core.h>
#include <linux/sprintf.h>
#include <asm/esr.h>
#include <asm/ptrace.h>

static const char *class_name(unsigned int class)
{
	switch (class) {
	case ESR_ELx_EC_UNKNOWN: return "undefined instruction";
	case ESR_ELx_EC_SVC64: return "SVC";
	case ESR_ELx_EC_IABT_CUR: return "instruction abort";
	case ESR_ELx_EC_PC_ALIGN: return "misaligned PC";
	case ESR_ELx_EC_DABT_CUR: return "data abort";
	case ESR_ELx_EC_SP_ALIGN: return "misaligned SP";
	case ESR_ELx_EC_BRK64: return "BRK";
	default: return "exception";
	}
}

void fastcall_reset_regs(struct pt_regs *regs, const struct fastcall *fc,
			 const struct fastcall_caller *caller)
{
	regs->user_regs = (struct user_pt_regs) {
		.sp = caller->sp,
		.pc = caller->ip,
		.pstate = PSR_MODE_EL0t,
	};
}

/* hooks.S has put what the CPU said into the first three registers. */
void fastcall_handle_exception(struct pt_regs *regs)
{
	unsigned long esr = regs->regs[0], far = regs->regs[1];
	unsigned int class = ESR_ELx_EC(esr);
	struct fastcall_fault fault = {
		.ip = regs->pc,
		.in_dispatcher = !regs->regs[2],
		.has_target = class == ESR_ELx_EC_IABT_CUR || class == ESR_ELx_EC_DABT_CUR,
		.target = far,
		.is_fetch = class == ESR_ELx_EC_IABT_CUR,
	};
	int used = scnprintf(fault.details, sizeof(fault.details), ", syndrome %#lx", esr);

	if (fault.has_target)
		scnprintf(fault.details + used, sizeof(fault.details) - used, ", address %#lx",
			  far);
	scnprintf(fault.cause, sizeof(fault.cause), "class 0x%02x (%s)", class, class_name(class));
	fastcall_kill_caller(regs, &fault);
}
