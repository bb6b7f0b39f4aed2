// SPDX-License-Identifier: GPL-2.0-only
/* Regions: the memory behind fastcall space, and where it goes. */
#include <linux/export.h>
#include <linux/fastcall_core.h>
#include <linux/file.h>
#include <linux/ioport.h>
#include <linux/mm.h>
#include <linux/slab.h>

static int reserve_mmio(phys_addr_t phys, size_t size)
{
	if (region_intersects(phys, size, IORESOURCE_SYSTEM_RAM,
			      IORES_DESC_NONE) != REGION_DISJOINT)
		return -EINVAL;

	return fastcall_reserve_mmio(phys, size);
}

/*
 * Memory that is allocated here is freed with its process, so it counts as that
 * process's resident memory. The OOM killer would pick a bystander otherwise.
 */
static int get_frames(struct fastcall_region *region, struct mm_struct *mm)
{
	if (region->role == FASTCALL_ROLE_MMIO)
		return reserve_mmio(region->phys, region->size);
	if (region->role == FASTCALL_ROLE_DEVICE)
		return 0;

	region->mem = alloc_pages_exact(region->size, GFP_FASTCALL);
	if (!region->mem)
		return -ENOMEM;

	region->phys = __pa(region->mem);
	add_mm_counter(mm, MM_ANONPAGES, region->size >> PAGE_SHIFT);
	return 0;
}

static void put_frames(struct fastcall_region *region, struct mm_struct *mm)
{
	if (region->role == FASTCALL_ROLE_MMIO)
		fastcall_release_mmio(region->phys, region->size);
	if (!region->mem)
		return;

	update_hiwater_rss(mm);
	add_mm_counter(mm, MM_ANONPAGES, -(long)(region->size >> PAGE_SHIFT));
	free_pages_exact(region->mem, region->size);
}

/* @phys counts only for the roles whose frames are not allocated here. */
static struct fastcall_region *create_region(struct fastcall_space *space,
					     unsigned long addr, size_t size,
					     enum fastcall_role role, phys_addr_t phys)
{
	struct fastcall_region *region;
	int err;

	region = kzalloc(sizeof(*region), GFP_FASTCALL);
	if (!region)
		return ERR_PTR(-ENOMEM);

	region->addr = (void *)addr;
	region->size = PAGE_ALIGN(size);
	region->length = size;
	region->role = role;
	region->phys = phys;

	err = get_frames(region, space->mm);
	if (err)
		goto free_region;

	err = fastcall_tree_map(&space->tree, region);
	if (err)
		goto put_frames;

	return region;

put_frames:
	put_frames(region, space->mm);
free_region:
	kfree(region);
	return ERR_PTR(err);
}

/* Let go of the memory, which no CPU may be able to reach any more. */
void fastcall_release_regions(struct list_head *regions, struct mm_struct *mm)
{
	struct fastcall_region *region;

	list_for_each_entry(region, regions, node) {
		if (region->view)
			fput(region->view);
		put_frames(region, mm);
	}
}

/* Free what describes released regions. */
void fastcall_free_regions(struct list_head *regions)
{
	struct fastcall_region *region, *next;

	list_for_each_entry_safe(region, next, regions, node)
		kfree(region);
}

/* Add a region at a fixed place. Returns its kernel address, or NULL. */
void *fastcall_space_add(struct fastcall_space *space, unsigned long offset,
			 size_t size, enum fastcall_role role)
{
	struct fastcall_region *region;

	region = create_region(space, fastcall_base() + offset, size, role, 0);
	if (IS_ERR(region))
		return NULL;

	list_add_tail(&region->node, &space->regions);
	return region->mem;
}

/* Map the header of a table, which the page at @phys holds, at @offset. */
int fastcall_add_header(struct fastcall_tree *tree, struct list_head *regions,
			unsigned long offset, phys_addr_t phys)
{
	struct fastcall_region *region = kzalloc(sizeof(*region), GFP_FASTCALL);

	if (!region)
		return -ENOMEM;

	region->addr = (void *)fastcall_base() + offset;
	region->size = PAGE_SIZE;
	region->length = PAGE_SIZE;
	region->role = FASTCALL_ROLE_TABLE;
	region->phys = phys;
	list_add_tail(&region->node, regions);

	return fastcall_tree_map(tree, region);
}

static struct fastcall_region *add_region(struct fastcall *fc, size_t size,
					  enum fastcall_role role, phys_addr_t phys)
{
	size_t room = fc->text + FASTCALL_SLOT_SIZE - fc->next_addr;
	struct fastcall_region *region;

	lockdep_assert_held(&fc->space->lock);

	if (!size)
		return ERR_PTR(-EINVAL);

	/* Each region is followed by a guard page. */
	if (size >= room || PAGE_ALIGN(size) >= room)
		return ERR_PTR(-E2BIG);

	if (!PAGE_ALIGNED(phys) || phys > fastcall_phys_limit() - size)
		return ERR_PTR(-EINVAL);

	region = create_region(fc->space, fc->next_addr, size, role, phys);
	if (IS_ERR(region))
		return region;

	list_add_tail(&region->node, &fc->regions);
	fc->next_addr += region->size + PAGE_SIZE;
	return region;
}

/* Running off the end of the code traps at once. */
void fastcall_copy_text(void *text, const void *code, size_t size)
{
	memcpy_and_pad(text, PAGE_ALIGN(size), code, size, FASTCALL_TRAP_BYTE);
	fastcall_sync_text(text, PAGE_ALIGN(size));
}

/* Must be the first region of @fc. */
int fastcall_add_text(struct fastcall *fc, const struct fastcall_function *function)
{
	struct fastcall_region *region;

	region = add_region(fc, function->size, FASTCALL_ROLE_TEXT, 0);
	if (IS_ERR(region))
		return PTR_ERR(region);

	fastcall_copy_text(region->mem, function->code, function->size);
	return 0;
}

struct fastcall_region *fastcall_add_private(struct fastcall *fc, size_t size)
{
	return add_region(fc, size, FASTCALL_ROLE_PRIVATE, 0);
}
EXPORT_SYMBOL_GPL(fastcall_add_private);

struct fastcall_region *fastcall_add_shared(struct fastcall *fc, size_t size,
					    bool writable)
{
	struct fastcall_region *region;
	int err;

	region = add_region(fc, size,
			    writable ? FASTCALL_ROLE_SHARED : FASTCALL_ROLE_SHARED_RO, 0);
	if (IS_ERR(region))
		return region;

	/* On failure the region stays on the list and goes with the instance. */
	err = fastcall_view_map(region);
	return err ? ERR_PTR(err) : region;
}
EXPORT_SYMBOL_GPL(fastcall_add_shared);

struct fastcall_region *fastcall_add_mmio(struct fastcall *fc, phys_addr_t phys,
					  size_t size)
{
	return add_region(fc, size, FASTCALL_ROLE_MMIO, phys);
}
EXPORT_SYMBOL_GPL(fastcall_add_mmio);

struct fastcall_region *fastcall_add_device(struct fastcall *fc, phys_addr_t phys,
					    size_t size)
{
	return add_region(fc, size, FASTCALL_ROLE_DEVICE, phys);
}
EXPORT_SYMBOL_GPL(fastcall_add_device);
