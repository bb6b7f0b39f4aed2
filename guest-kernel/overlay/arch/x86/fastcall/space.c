// SPDX-License-Identifier: GPL-2.0-only
/* Every mm has a tree in its slot: its own, or an empty one whose limits are 0. */
#include <linux/fastcall_core.h>
#include <linux/mmu_context.h>

/* What the dispatcher takes for granted. */
static_assert(offsetof(struct fastcall_caller, sp) == FASTCALL_CALLER_SP);
static_assert(offsetof(struct fastcall_caller, ip) == FASTCALL_CALLER_IP);
static_assert(offsetof(struct fastcall_caller, flags) == FASTCALL_CALLER_FLAGS);
static_assert(offsetof(struct fastcall_caller, index) == FASTCALL_CALLER_INDEX);

/* Shared by all processes without fastcalls, so that fork allocates nothing. */
static struct fastcall_tree fastcall_empty_tree __ro_after_init;
static LIST_HEAD(fastcall_empty_regions);

static int __init add_empty_header(unsigned long offset)
{
	return fastcall_add_header(&fastcall_empty_tree, &fastcall_empty_regions, offset,
				   __pa_symbol(empty_zero_page));
}

int __init fastcall_init_empty_tree(void)
{
	int err = fastcall_tree_init(&fastcall_empty_tree, NULL) ?: add_empty_header(0);
	unsigned int n;

	for_each_possible_cpu(n)
		err = err ?: add_empty_header(FASTCALL_CPUS_OFFSET + fastcall_cpu_offset(n));

	return err;
}

static void set_slot(struct mm_struct *mm, struct fastcall_tree *tree)
{
	pgd_t entry = native_make_pgd(fastcall_table_entry(__pa(tree->root)));
	pgd_t *pgd = mm->pgd + FASTCALL_PGD_INDEX;

	WRITE_ONCE(*pgd, entry);

#ifdef CONFIG_MITIGATION_PAGE_TABLE_ISOLATION
	/* Fastcalls run on the user's half of the pair. */
	if (cpu_feature_enabled(X86_FEATURE_PTI))
		WRITE_ONCE(*kernel_to_user_pgdp(pgd), entry);
#endif
}

void fastcall_install_tree(struct mm_struct *mm, struct fastcall_tree *tree)
{
	set_slot(mm, tree);
	flush_tlb_mm(mm);
}

void fastcall_remove_tree(struct mm_struct *mm)
{
	fastcall_install_tree(mm, &fastcall_empty_tree);
}

/*
 * For fork and exec. A child starts empty: a copy of private pages could hold
 * a taken lock, and a right to a device is not the parent's to pass on.
 */
void fastcall_init_mm(struct mm_struct *mm)
{
	mm->context.fastcall = NULL;

	/* pgd_ctor() copies the kernel half only from PAGE_OFFSET up. */
	if (fastcall_enabled())
		set_slot(mm, &fastcall_empty_tree);
}
