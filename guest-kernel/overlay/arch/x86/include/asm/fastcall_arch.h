/* SPDX-License-Identifier: GPL-2.0-only */
/* What kernel/fastcall/ needs to know of x86. */
#ifndef _ASM_X86_FASTCALL_ARCH_H
#define _ASM_X86_FASTCALL_ARCH_H

#include <linux/cpufeature.h>
#include <linux/jump_label.h>
#include <linux/mm_types.h>
#include <linux/pgtable.h>
#include <asm/fastcall_layout.h>
#include <asm/tlbflush.h>

/* INT3. */
#define FASTCALL_TRAP_BYTE	0xcc
/* With IBT, the dispatcher's indirect call may land only on ENDBR64. */
#define FASTCALL_LANDING_SIZE	4

/**
 * struct fastcall_caller - what the dispatcher saves of the current call
 * @sp: the user's RSP
 * @ip: the user's RIP, from RCX
 * @flags: the user's RFLAGS, from R11
 * @index: the slot that was called
 *
 * For a light function it saves only @index.
 */
struct fastcall_caller {
	unsigned long sp;
	unsigned long ip;
	unsigned long flags;
	unsigned long index;
};

static inline bool fastcall_enabled(void)
{
	return cpu_feature_enabled(X86_FEATURE_FASTCALL);
}

static inline unsigned long fastcall_base(void)
{
	return pgtable_l5_enabled() ? FASTCALL_BASE_L5 : FASTCALL_BASE_L4;
}

static inline pteval_t fastcall_table_entry(phys_addr_t table)
{
	return table | _KERNPG_TABLE;
}

static inline phys_addr_t fastcall_table_phys(pteval_t entry)
{
	return entry & PTE_PFN_MASK;
}

static inline phys_addr_t fastcall_phys_limit(void)
{
	return BIT_ULL(boot_cpu_data.x86_phys_bits);
}

static inline void fastcall_flush_range(struct mm_struct *mm, unsigned long start,
					unsigned long end)
{
	flush_tlb_mm_range(mm, start, end, PAGE_SHIFT, false);
}

static inline const struct cpumask *fastcall_cpus_of(struct mm_struct *mm)
{
	return mm_cpumask(mm);
}

static inline struct mutex *fastcall_creation_lock(struct mm_struct *mm)
{
	return &mm->context.lock;
}

/* Instruction fetch is coherent with stores, and loads are ordered. */
static inline void fastcall_sync_text(void *text, size_t size) { }
#define FASTCALL_PUBLISH_NEEDS_IPI	false

/* entry.S */
extern u8 fastcall_stubs[][FASTCALL_STUB_SIZE];
extern const u8 fastcall_dispatch_call[];
extern const u8 fastcall_dispatch_light[], fastcall_dispatch_light_call[];

/* exception.c */
DECLARE_STATIC_KEY_FALSE(fastcall_uncontained);
__visible void fastcall_handle_exception(struct pt_regs *regs, unsigned int vector);

/* space.c */
int fastcall_init_empty_tree(void);

#endif /* _ASM_X86_FASTCALL_ARCH_H */
