// SPDX-License-Identifier: GPL-2.0-only
/* The slot of an mm, which is empty until the first registration. */
#include <linux/fastcall_core.h>

/* What the dispatcher takes for granted. */
static_assert(offsetof(struct fastcall_caller, sp) == FASTCALL_CALLER_SP);
static_assert(offsetof(struct fastcall_caller, lr) == FASTCALL_CALLER_SP + 8);
static_assert(offsetof(struct fastcall_caller, ip) == FASTCALL_CALLER_IP);
static_assert(offsetof(struct fastcall_caller, index) == FASTCALL_CALLER_IP + 8);
static_assert(FASTCALL_BASE == (unsigned long)FASTCALL_PGD_INDEX << PGDIR_SHIFT);

/* A shared page needs this alias: PAN stops EL1 at any page that EL0 can use. */
pgprot_t fastcall_role_prot(enum fastcall_role role)
{
	pgprot_t prot;

	switch (role) {
	case FASTCALL_ROLE_TABLE:
		prot = PAGE_KERNEL_RO;
		break;
	case FASTCALL_ROLE_TEXT:
		prot = PAGE_KERNEL_ROX;
		break;
	case FASTCALL_ROLE_MMIO:
		prot = pgprot_device(PAGE_KERNEL);
		break;
	default:
		prot = PAGE_KERNEL;
	}

	/* A global entry would survive the switch to another process. */
	return __pgprot(pgprot_val(prot) | PTE_NG);
}

/* Nothing tracks the memory types of device ranges here. */
int fastcall_reserve_mmio(phys_addr_t phys, size_t size)
{
	return 0;
}

void fastcall_release_mmio(phys_addr_t phys, size_t size)
{
}

/*
 * Processes cannot share an empty tree, as they do on x86. Replacing it would
 * need break-before-make, during which their other threads would fault.
 */
void fastcall_install_tree(struct mm_struct *mm, struct fastcall_tree *tree)
{
	dsb(ishst);
	WRITE_ONCE(mm->pgd[FASTCALL_PGD_INDEX], __pgd(fastcall_table_entry(__pa(tree->root))));
	dsb(ishst);
	isb();
}

void fastcall_remove_tree(struct mm_struct *mm)
{
	WRITE_ONCE(mm->pgd[FASTCALL_PGD_INDEX], __pgd(0));
	flush_tlb_mm(mm);
}

/* An mm has no mutex here, and each needs this only until it has a space. */
static DEFINE_MUTEX(fastcall_creation_mutex);

struct mutex *fastcall_creation_lock(struct mm_struct *mm)
{
	return &fastcall_creation_mutex;
}

/* For fork and exec. A child starts empty, as its new page tables do. */
void fastcall_init_mm(struct mm_struct *mm)
{
	mm->context.fastcall = NULL;
}
