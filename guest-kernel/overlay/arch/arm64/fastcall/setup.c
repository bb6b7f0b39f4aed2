// SPDX-License-Identifier: GPL-2.0-only
/* Boot: whether there are fastcalls, and what each CPU needs for them. */
#define pr_fmt(fmt) "fastcall: " fmt

#include <linux/cpuhotplug.h>
#include <linux/export.h>
#include <linux/fastcall_core.h>
#include <linux/init.h>
#include <asm/sysreg.h>

/*
 * TASK_SIZE_MAX shrinks by this too. Page permissions would not do: the kernel
 * uses privileged atomics on a futex, and so could be made to write the space.
 */
unsigned long fastcall_reserved __ro_after_init;
EXPORT_SYMBOL(fastcall_reserved);

/*
 * Any process can steer speculation in the dispatcher, which runs before the
 * branch history is cleared. Only KPTI keeps the rest of the kernel unmapped.
 */
bool fastcall_wants_kpti(void)
{
	return fastcall_requested;
}

/* Runs before the CPU takes user tasks. Suspend and KVM both keep the register. */
static int set_stack(unsigned int cpu)
{
	write_sysreg(FASTCALL_STACK_TOP + fastcall_cpu_offset(cpu), contextidr_el1);
	return 0;
}

noinstr void fastcall_patch_vector(struct alt_instr *alt, __le32 *origptr, __le32 *updptr,
				   int nr_inst)
{
	if (fastcall_reserved)
		alt_cb_patch_nops(alt, origptr, updptr, nr_inst);
}

/* Runs before the other CPUs are up, and so before alternatives are applied. */
static int __init fastcall_setup(void)
{
	if (!fastcall_requested)
		return 0;

	if (cpuhp_setup_state(CPUHP_AP_ONLINE_DYN, "arm64/fastcall:online", set_stack, NULL) < 0) {
		pr_warn("off: no CPU hot-plug state is free\n");
		return 0;
	}

	fastcall_reserved = PGDIR_SIZE;
	pr_warn("on, as SVC #%#x; fastcalls skip the Meltdown, Spectre v2, BHB and SSB mitigations\n",
		fastcall_nr);
	return 0;
}
early_initcall(fastcall_setup);
