/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * What kernel/fastcall/ shares with the layer that each architecture adds. That
 * layer has the entry code, the format of the page tables and the boot checks.
 * Providers use <linux/fastcall.h> instead.
 */
#ifndef _LINUX_FASTCALL_CORE_H
#define _LINUX_FASTCALL_CORE_H

#include <linux/fastcall.h>
#include <linux/gfp.h>
#include <linux/mm_types.h>
#include <linux/mutex.h>
#include <linux/pgtable.h>
#include <asm/fastcall_arch.h>

/* At its cgroup's limit a registration fails, and nobody is killed for it. */
#define GFP_FASTCALL \
	(GFP_KERNEL_ACCOUNT | __GFP_ZERO | __GFP_RETRY_MAYFAIL | __GFP_NOWARN)

/**
 * struct fastcall_entry - one slot of the table
 * @function: what the dispatcher calls; in an empty slot, a stub that fails
 * @constants: what the function's first parameter points at
 */
struct fastcall_entry {
	unsigned long function;
	u64 constants[FASTCALL_CONSTANTS_SIZE / sizeof(u64)];
};

/**
 * struct fastcall_table - the start of fastcall space
 * @full_limits: By the lowest byte of an index. An index that is below its
 *	limit here takes the dispatcher's full path. The limit is 0 for a light
 *	function, and beyond the last slot. Only x86 has two paths.
 * @limit: The dispatcher refuses an index that is not below this. It is 0 until
 *	the space is complete. It also serves as the last of @full_limits, as
 *	no such index is below it.
 * @constants: By the same byte, where in fastcall space the constants of a slot
 *	are. Beyond the last slot they repeat, for a mispredicted branch.
 * @entries: the slots
 *
 * All but @entries is the header, which fills one page.
 */
struct fastcall_table {
	unsigned long full_limits[U8_MAX];
	unsigned long limit;
	unsigned long constants[U8_MAX + 1];
	struct fastcall_entry entries[FASTCALL_MAX] __aligned(PAGE_SIZE);
};

/**
 * struct fastcall_tree - the page tables below one top-level entry
 * @root: the highest of them
 * @pages: all of them. None is freed before the rest, so no CPU can be walking
 *	a freed one while the process lives.
 * @mm: whose page tables they count as; NULL for one that processes share
 */
struct fastcall_tree {
	pteval_t *root;
	struct list_head pages;
	struct mm_struct *mm;
};

/**
 * struct fastcall_cpu - the kernel's addresses of one CPU's pages
 * @stack: the lowest byte of its stack
 * @caller: its saved registers
 */
struct fastcall_cpu {
	void *stack;
	struct fastcall_caller *caller;
};

/**
 * struct fastcall_space - the fastcalls of one mm
 * @lock: guards all below
 * @mm: whose they are
 * @tree: its page tables
 * @regions: the regions that belong to no one fastcall
 * @table: the kernel's, writable, address of the table
 * @slots: the fastcalls by index; the exception path reads this under RCU
 * @cpus: by CPU number; filled for all possible CPUs, so hot-plug needs no work
 */
struct fastcall_space {
	struct mutex lock; /* nests outside the mmap lock */
	struct mm_struct *mm;
	struct fastcall_tree tree;
	struct list_head regions;
	struct fastcall_table *table;
	struct fastcall __rcu *slots[FASTCALL_MAX];
	struct fastcall_cpu cpus[];
};

/**
 * struct fastcall - one registered instance of a function
 * @space: where it lives
 * @index: its slot
 * @handle: &fastcall_handle.addr
 * @name: the function's name
 * @provider_name: the provider's name
 * @provider: the provider, whose module it pins
 * @data: for &fastcall_provider.release
 * @text: where its copy of the blob starts
 * @text_size: bytes in the blob
 * @function: where in that copy it is entered
 * @light: whether fastcall_set_light() was called
 * @regions: its regions by address, the text first; freed under RCU, as it is
 * @next_addr: where the next region would go
 * @rcu: for freeing
 */
struct fastcall {
	struct fastcall_space *space;
	unsigned int index;
	unsigned long handle;
	char name[FASTCALL_NAME_LEN];
	char provider_name[FASTCALL_NAME_LEN];
	const struct fastcall_provider *provider;
	void *data;
	unsigned long text;
	size_t text_size;
	unsigned long function;
	bool light;
	struct list_head regions;
	unsigned long next_addr;
	struct rcu_head rcu;
};

/**
 * struct fastcall_view - the file behind the process's mapping of a shared region
 * @neighbours: A ring, with no head, of views that were mapped side by side, in
 *	ascending order. It only suggests where to look. The mmap lock guards it.
 * @vma: the VMA that the view was given, until that is closed; else NULL
 * @mem: the kernel's address of the pages
 * @nr_pages: how many they are
 */
struct fastcall_view {
	struct list_head neighbours;
	struct vm_area_struct *vma;
	void *mem;
	unsigned long nr_pages;
};

/**
 * struct fastcall_fault - an exception that has ended a call
 * @ip: where it happened
 * @in_dispatcher: it came before the call, so the saved index may be stale
 * @has_target: an access to @target has raised it
 * @target: the address
 * @is_fetch: that access was for an instruction
 * @cause: the architecture's name for it
 * @details: what else its registers say, each with a comma before it
 */
struct fastcall_fault {
	unsigned long ip;
	bool in_dispatcher;
	bool has_target;
	unsigned long target;
	bool is_fetch;
	char cause[64];
	char details[64];
};

static inline unsigned long fastcall_cpu_offset(unsigned int cpu)
{
	return (unsigned long)cpu << FASTCALL_CPU_SHIFT;
}

static inline unsigned long fastcall_empty_function(void)
{
	return fastcall_base() + FASTCALL_EMPTY_TEXT_OFFSET;
}

static inline struct fastcall_space *fastcall_space_of(struct mm_struct *mm)
{
	/* Pairs with the release in fastcall_space_get(). */
	return smp_load_acquire(&mm->context.fastcall);
}

static inline struct fastcall *fastcall_slot(struct fastcall_space *space,
					     unsigned int index)
{
	return rcu_dereference_protected(space->slots[index],
					 lockdep_is_held(&space->lock));
}

/*
 * The architecture defines these, beside what <asm/fastcall_arch.h> has inline.
 *
 * fastcall_empty_text is the function of an empty slot. A role's protection
 * allows no user access and is not global. Once a tree is installed or removed,
 * no CPU has a translation from before. The last is for a process that a fault
 * has ended: it sets the registers that a tracer may still read.
 */
extern const u8 fastcall_empty_text[], fastcall_empty_text_end[];
pgprot_t fastcall_role_prot(enum fastcall_role role);
void fastcall_install_tree(struct mm_struct *mm, struct fastcall_tree *tree);
void fastcall_remove_tree(struct mm_struct *mm);
int fastcall_reserve_mmio(phys_addr_t phys, size_t size);
void fastcall_release_mmio(phys_addr_t phys, size_t size);
void fastcall_reset_regs(struct pt_regs *regs, const struct fastcall *fc,
			 const struct fastcall_caller *caller);

/* contain.c */
void fastcall_kill_caller(struct pt_regs *regs, const struct fastcall_fault *fault);

/* instance.c */
void fastcall_wait_for_callers(struct mm_struct *mm);
void fastcall_remove_all(struct fastcall_space *space);

/* pgtable.c */
int fastcall_tree_init(struct fastcall_tree *tree, struct mm_struct *mm);
void fastcall_tree_free(struct fastcall_tree *tree);
int fastcall_tree_map(struct fastcall_tree *tree, const struct fastcall_region *region);
void fastcall_tree_unmap(struct fastcall_tree *tree, const struct fastcall_region *region);

/* region.c */
void *fastcall_space_add(struct fastcall_space *space, unsigned long offset,
			 size_t size, enum fastcall_role role);
int fastcall_add_header(struct fastcall_tree *tree, struct list_head *regions,
			unsigned long offset, phys_addr_t phys);
int fastcall_add_text(struct fastcall *fc, const struct fastcall_function *function);
void fastcall_copy_text(void *text, const void *code, size_t size);
void fastcall_release_regions(struct list_head *regions, struct mm_struct *mm);
void fastcall_free_regions(struct list_head *regions);

/* report.c */
void fastcall_report(const struct fastcall_fault *fault, const struct fastcall_space *space,
		     const struct fastcall *fc, unsigned long index);

/* setup.c */
extern bool fastcall_requested;
extern u32 fastcall_nr;

/* space.c */
struct fastcall_space *fastcall_space_get(struct mm_struct *mm);

/* view.c */
struct fastcall_view *fastcall_view_of(struct vm_area_struct *vma);
int fastcall_view_map(struct fastcall_region *region);
void fastcall_view_unmap(struct fastcall_region *region, struct mm_struct *mm);

#endif /* _LINUX_FASTCALL_CORE_H */
