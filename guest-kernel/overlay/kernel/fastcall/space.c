// SPDX-License-Identifier: GPL-2.0-only
/* The life of a fastcall space: made on first use, freed with the mm. */
#include <linux/fastcall_core.h>
#include <linux/fastcall_mm.h>
#include <linux/slab.h>

/* What the dispatcher takes for granted. */
static_assert(offsetof(struct fastcall_table, limit) == FASTCALL_TABLE_LIMIT);
static_assert(offsetof(struct fastcall_table, constants) == FASTCALL_TABLE_CONSTANTS);
static_assert(offsetof(struct fastcall_table, full_limits) == FASTCALL_TABLE_FULL_LIMITS);
static_assert(offsetof(struct fastcall_table, entries) == FASTCALL_ENTRIES_OFFSET);
static_assert(offsetof(struct fastcall_entry, constants) == 8);
static_assert(sizeof(struct fastcall_entry) == 1 << FASTCALL_ENTRY_SHIFT);
static_assert(sizeof_field(struct fastcall_table, full_limits) / sizeof(long) >= FASTCALL_MAX);

static int add_table(struct fastcall_space *space)
{
	size_t size = fastcall_empty_text_end - fastcall_empty_text;
	unsigned int index;
	void *text;

	space->table = fastcall_space_add(space, 0, sizeof(*space->table),
					  FASTCALL_ROLE_TABLE);
	if (!space->table)
		return -ENOMEM;

	text = fastcall_space_add(space, FASTCALL_EMPTY_TEXT_OFFSET, size,
				  FASTCALL_ROLE_TEXT);
	if (!text)
		return -ENOMEM;

	fastcall_copy_text(text, fastcall_empty_text, size);
	for (index = 0; index < FASTCALL_MAX; index++)
		space->table->entries[index].function = fastcall_empty_function();
	for (index = 0; index < ARRAY_SIZE(space->table->constants); index++)
		space->table->constants[index] = fastcall_base() +
			offsetof(struct fastcall_table, entries[index % FASTCALL_MAX].constants);

	return 0;
}

static int add_cpus(struct fastcall_space *space)
{
	unsigned int n;

	for_each_possible_cpu(n) {
		unsigned long offset = fastcall_cpu_offset(n);
		unsigned long bottom = offset + FASTCALL_STACK_TOP - FASTCALL_STACK_SIZE;
		struct fastcall_cpu *cpu = &space->cpus[n];

		if (fastcall_add_header(&space->tree, &space->regions,
					offset + FASTCALL_CPUS_OFFSET, __pa(space->table)))
			return -ENOMEM;

		cpu->stack = fastcall_space_add(space, bottom, FASTCALL_STACK_SIZE,
						FASTCALL_ROLE_STACK);
		if (!cpu->stack)
			return -ENOMEM;

		cpu->caller = fastcall_space_add(space, offset + FASTCALL_CALLER_OFFSET,
						 sizeof(*cpu->caller), FASTCALL_ROLE_CALLER);
		if (!cpu->caller)
			return -ENOMEM;
	}

	return 0;
}

static void free_space(struct fastcall_space *space)
{
	fastcall_release_regions(&space->regions, space->mm);
	fastcall_free_regions(&space->regions);
	fastcall_tree_free(&space->tree);
	mutex_destroy(&space->lock);
	kfree(space);
}

static struct fastcall_space *create_space(struct mm_struct *mm)
{
	struct fastcall_space *space;
	unsigned int index;

	space = kzalloc(struct_size(space, cpus, nr_cpu_ids), GFP_FASTCALL);
	if (!space)
		return NULL;

	mutex_init(&space->lock);
	INIT_LIST_HEAD(&space->regions);
	space->mm = mm;

	if (fastcall_tree_init(&space->tree, mm) || add_table(space) || add_cpus(space)) {
		free_space(space);
		return NULL;
	}

	/*
	 * Until this is done, another thread may see a new limit and yet miss
	 * the stacks through an older translation. So the limits stay 0.
	 */
	fastcall_install_tree(mm, &space->tree);
	for (index = 0; index < FASTCALL_MAX; index++)
		WRITE_ONCE(space->table->full_limits[index], FASTCALL_MAX);

	/* A call that has just read one of those as 0 would pass for a light one. */
	fastcall_wait_for_callers(mm);
	WRITE_ONCE(space->table->limit, FASTCALL_MAX);

	return space;
}

/* The space of @mm, made if need be. Returns NULL if memory is short. */
struct fastcall_space *fastcall_space_get(struct mm_struct *mm)
{
	struct fastcall_space *space = fastcall_space_of(mm);

	if (space)
		return space;

	guard(mutex)(fastcall_creation_lock(mm));

	space = mm->context.fastcall;
	if (!space) {
		space = create_space(mm);
		/* Pairs with the acquire in fastcall_space_of(). */
		smp_store_release(&mm->context.fastcall, space);
	}

	return space;
}

/* The last user of @mm is gone, so no call is in flight and none can start. */
void fastcall_exit_mm(struct mm_struct *mm)
{
	struct fastcall_space *space = mm->context.fastcall;

	if (!space)
		return;

	/* A CPU in lazy TLB mode may still walk the tree speculatively. */
	fastcall_remove_tree(mm);
	mm->context.fastcall = NULL;

	fastcall_remove_all(space);
	free_space(space);
}
