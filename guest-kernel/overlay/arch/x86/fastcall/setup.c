// SPDX-License-Identifier: GPL-2.0-only
/* Boot: whether there are fastcalls, and under which system call number. */
#define pr_fmt(fmt) "fastcall: " fmt

#include <linux/cc_platform.h>
#include <linux/fastcall_core.h>
#include <linux/init.h>
#include <linux/kstrtox.h>
#include <linux/memory.h>
#include <asm/fastcall.h>
#include <asm/ibt.h>
#include <asm/msr.h>
#include <asm/text-patching.h>
#include <asm/unistd.h>

/* Above every system call, those of x32 included, with room for new ones. */
#define LOWEST_FREE_NR	1024

/* The start of one of fastcall_stubs, for the places of its immediates. */
struct stub {
	u8 endbr[ENDBR_INSN_SIZE];
	u8 cmp;
	u32 nr;
	u8 jne[6];
	u8 movabs[2];
	u64 stack_top;
} __packed;

static int __init parse_nr(char *arg)
{
	u32 nr;

	if (arg && !kstrtou32(arg, 0, &nr) &&
	    (nr == FASTCALL_NR_ORIGINAL || (nr >= LOWEST_FREE_NR && nr < __X32_SYSCALL_BIT)))
		fastcall_nr = nr;
	else
		pr_warn("ignoring fastcall.nr=%s: it must be %d, or from %d to %#lx\n", arg ?: "",
			FASTCALL_NR_ORIGINAL, LOWEST_FREE_NR, __X32_SYSCALL_BIT - 1UL);

	return 0;
}
early_param("fastcall.nr", parse_nr);

static const char * __init unsupported_setup(void)
{
	/* Nothing can take back a feature that setcpuid= has forced. */
	if (test_bit(X86_FEATURE_FRED, (unsigned long *)cpu_caps_set))
		return "setcpuid=fred";

	/* The kernel is not in ring 0, and the slot is the hypervisor's. */
	if (cpu_feature_enabled(X86_FEATURE_XENPV))
		return "Xen PV";

	/* #VC and #VE can interrupt a correct function, and need the kernel. */
	if (cpu_feature_enabled(X86_FEATURE_TDX_GUEST))
		return "TDX";
	if (cc_platform_has(CC_ATTR_GUEST_STATE_ENCRYPT))
		return "SEV-ES";

	return NULL;
}

/*
 * Any process can steer speculation in the dispatcher, which runs on the user's
 * page tables. Only PTI keeps the rest of the kernel out of those.
 */
bool __init fastcall_wants_pti(void)
{
	return fastcall_requested && !unsupported_setup();
}

/*
 * Runs once the early parameters are parsed, and before the boot CPU would
 * enable FRED. With FRED, SYSCALL does not use MSR_LSTAR.
 */
void __init fastcall_early_setup(void)
{
	if (fastcall_requested && !unsupported_setup() && cpu_feature_enabled(X86_FEATURE_FRED)) {
		pr_warn("turning FRED off, since fastcalls need the SYSCALL entry\n");
		setup_clear_cpu_cap(X86_FEATURE_FRED);
	}
}

/* Runs once the CPU is identified, and before alternatives are applied. */
void __init fastcall_setup(void)
{
	const char *unsupported = unsupported_setup();

	if (!fastcall_requested)
		return;

	if (unsupported) {
		pr_warn("off: not supported with %s\n", unsupported);
		return;
	}

	if (fastcall_init_empty_tree()) {
		pr_warn("off: out of memory\n");
		return;
	}

	setup_force_cpu_cap(X86_FEATURE_FASTCALL);
	pr_warn("on, as system call %u; fastcalls skip the Meltdown, MDS, Spectre v2 and BHI mitigations\n",
		fastcall_nr);

	if (fastcall_nr == FASTCALL_NR_ORIGINAL)
		pr_warn("mount_setattr() is hidden from 64-bit programs\n");
}

/*
 * Runs on each CPU that starts or resumes, before KVM notes the value to which
 * it restores MSR_LSTAR on that CPU.
 */
void fastcall_syscall_init(void)
{
	unsigned long stub = (unsigned long)fastcall_stubs[raw_smp_processor_id()];

	if (fastcall_enabled())
		wrmsr(MSR_LSTAR, lower_32_bits(stub), upper_32_bits(stub));
}

/* Runs before any other CPU is up, so none can hold the old instructions. */
static int __init fastcall_init_stubs(void)
{
	unsigned int cpu;

	if (!fastcall_enabled())
		return 0;

	guard(mutex)(&text_mutex);
	for_each_possible_cpu(cpu) {
		struct stub stub;

		memcpy(&stub, fastcall_stubs[cpu], sizeof(stub));
		stub.nr = fastcall_nr;
		stub.stack_top = fastcall_base() + FASTCALL_STACK_TOP + fastcall_cpu_offset(cpu);
		text_poke(fastcall_stubs[cpu], &stub, sizeof(stub));
	}

	/* The boot CPU started before fastcalls were on. */
	fastcall_syscall_init();
	return 0;
}
early_initcall(fastcall_init_stubs);
