// SPDX-License-Identifier: GPL-2.0-only
/*
 * The page tables of fastcall space.
 *
 * pud_alloc() and its kin will not do: they allow user access in the upper
 * levels, and need the tree to hang in an mm while it is being built.
 */
#include <linux/fastcall_core.h>
#include <linux/mm.h>

static pteval_t *alloc_table(struct fastcall_tree *tree)
{
	struct page *page = alloc_page(GFP_FASTCALL);

	if (!page)
		return NULL;

	/* A table of any level counts the same. */
	if (tree->mm)
		mm_inc_nr_ptes(tree->mm);

	list_add(&page->lru, &tree->pages);
	return page_address(page);
}

/* Returns NULL if a table is missing and is not to be, or cannot be, made. */
static pte_t *walk(struct fastcall_tree *tree, unsigned long addr, bool create)
{
	const unsigned int level_bits = PMD_SHIFT - PAGE_SHIFT;
	pteval_t *table = tree->root;
	unsigned int shift;

	for (shift = PGDIR_SHIFT - level_bits; shift > PAGE_SHIFT; shift -= level_bits) {
		pteval_t *entry = &table[(addr >> shift) % PTRS_PER_PTE];

		if (!*entry) {
			pteval_t *next = create ? alloc_table(tree) : NULL;

			if (!next)
				return NULL;

			/* Another CPU's page walker must find it zeroed. */
			smp_store_release(entry, fastcall_table_entry(__pa(next)));
		}
		table = __va(fastcall_table_phys(*entry));
	}

	return (pte_t *)table + pte_index(addr);
}

int fastcall_tree_init(struct fastcall_tree *tree, struct mm_struct *mm)
{
	tree->mm = mm;
	INIT_LIST_HEAD(&tree->pages);
	tree->root = alloc_table(tree);
	return tree->root ? 0 : -ENOMEM;
}

void fastcall_tree_free(struct fastcall_tree *tree)
{
	struct page *page, *next;

	list_for_each_entry_safe(page, next, &tree->pages, lru) {
		list_del(&page->lru);
		__free_page(page);
		mm_dec_nr_ptes(tree->mm);
	}
}

/*
 * The only place that maps anything. Permissions follow from the role, so no
 * caller can ask for writable text or for a page that user mode can reach.
 * On failure nothing is mapped.
 */
int fastcall_tree_map(struct fastcall_tree *tree, const struct fastcall_region *region)
{
	pgprot_t prot = fastcall_role_prot(region->role);
	unsigned long addr = (unsigned long)region->addr;
	size_t offset;

	for (offset = 0; offset < region->size; offset += PAGE_SIZE) {
		if (!walk(tree, addr + offset, true))
			return -ENOMEM;
	}

	for (offset = 0; offset < region->size; offset += PAGE_SIZE)
		set_pte(walk(tree, addr + offset, false),
			pfn_pte(PHYS_PFN(region->phys + offset), prot));

	return 0;
}

/* The caller flushes the TLB before it lets go of the frames. */
void fastcall_tree_unmap(struct fastcall_tree *tree, const struct fastcall_region *region)
{
	unsigned long addr = (unsigned long)region->addr;
	size_t offset;

	for (offset = 0; offset < region->size; offset += PAGE_SIZE)
		set_pte(walk(tree, addr + offset, false), __pte(0));
}
