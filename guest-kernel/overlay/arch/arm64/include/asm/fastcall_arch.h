/* SPDX-License-Identifier: GPL-2.0-only */
/* What kernel/fastcall/ needs to know of arm64. */
#ifndef __ASM_FASTCALL_ARCH_H
#define __ASM_FASTCALL_ARCH_H

#include <linux/cacheflush.h>
#include <linux/cpumask.h>
#include <linux/mm_types.h>
#include <linux/pgtable.h>
#include <asm/alternative.h>
#include <asm/fastcall.h>
#include <asm/fastcall_layout.h>
#include <asm/tlbflush.h>

/* A word of zeros is UDF. */
#define FASTCALL_TRAP_BYTE	0
/* The text is not in guarded pages, so a function needs no BTI. */
#define FASTCALL_LANDING_SIZE	0

/*
 * Another CPU is sure to see new translations and new instructions only after
 * it has taken an exception. A call that begins after the IPI has done so.
 */
#define FASTCALL_PUBLISH_NEEDS_IPI	true

/**
 * struct fastcall_caller - what the dispatcher saves of the current call
 * @sp: the user's SP
 * @lr: the user's X30
 * @ip: the user's PC, which an exception would overwrite in ELR_EL1
 * @index: the slot that was called
 */
struct fastcall_caller {
	unsigned long sp;
	unsigned long lr;
	unsigned long ip;
	unsigned long index;
};

static inline bool fastcall_enabled(void)
{
	return fastcall_reserved;
}

static inline unsigned long fastcall_base(void)
{
	return FASTCALL_BASE;
}

/* A second barrier to EL0: APTable[0] and UXNTable, which a CPU with S1PIE or POE ignores. */
static inline pteval_t fastcall_table_entry(phys_addr_t table)
{
	return __phys_to_pte_val(table) | PUD_TYPE_TABLE | PUD_TABLE_UXN | BIT_ULL(61);
}

static inline phys_addr_t fastcall_table_phys(pteval_t entry)
{
	return __pte_to_phys(__pte(entry));
}

static inline phys_addr_t fastcall_phys_limit(void)
{
	return PHYS_MASK + 1;
}

/* Under KPTI, calls run with the user's ASID of the pair. This flushes both. */
static inline void fastcall_flush_range(struct mm_struct *mm, unsigned long start,
					unsigned long end)
{
	flush_tlb_mm(mm);
}

/* TLB invalidation is broadcast, so nothing tracks where an mm runs. */
static inline const struct cpumask *fastcall_cpus_of(struct mm_struct *mm)
{
	return cpu_online_mask;
}

static inline void fastcall_sync_text(void *text, size_t size)
{
	sync_icache_aliases((unsigned long)text, (unsigned long)text + size);
}

/* space.c */
struct mutex *fastcall_creation_lock(struct mm_struct *mm);

/* setup.c */
void fastcall_patch_vector(struct alt_instr *alt, __le32 *origptr, __le32 *updptr, int nr_inst);

#endif /* __ASM_FASTCALL_ARCH_H */
