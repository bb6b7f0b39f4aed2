// SPDX-License-Identifier: GPL-2.0-only
/*
 * /proc/PID/fastcalls and /proc/PID/fastcall_maps. Addresses in fastcall space
 * are the same in every boot, so they give nothing away.
 */
#include <linux/fastcall_core.h>
#include <linux/fastcall_mm.h>
#include <linux/sched/mm.h>
#include <linux/seq_file.h>

static const char * const role_names[] = {
	[FASTCALL_ROLE_TABLE]		= "table",
	[FASTCALL_ROLE_TEXT]		= "text",
	[FASTCALL_ROLE_STACK]		= "stack",
	[FASTCALL_ROLE_CALLER]		= "caller",
	[FASTCALL_ROLE_PRIVATE]		= "private",
	[FASTCALL_ROLE_SHARED]		= "shared",
	[FASTCALL_ROLE_SHARED_RO]	= "shared-ro",
	[FASTCALL_ROLE_MMIO]		= "mmio",
	[FASTCALL_ROLE_DEVICE]		= "device",
};

static void show_fastcalls(struct seq_file *m, struct fastcall_space *space)
{
	unsigned int index;

	for (index = 0; index < FASTCALL_MAX; index++) {
		struct fastcall *fc = fastcall_slot(space, index);

		if (fc)
			seq_printf(m, "%u %s %s %016lx %016lx\n", index, fc->provider_name,
				   fc->name, fc->function, fc->handle);
	}
}

/* @index is -1 for the regions that belong to no one fastcall. */
static void show_regions(struct seq_file *m, struct list_head *regions, int index)
{
	struct fastcall_region *region;

	list_for_each_entry(region, regions, node) {
		unsigned long start = (unsigned long)region->addr;

		seq_printf(m, "%016lx-%016lx %s %s %d %lx\n", start, start + region->size,
			   region->role == FASTCALL_ROLE_TEXT ? "r-x" :
			   region->role == FASTCALL_ROLE_TABLE ? "r--" : "rw-",
			   role_names[region->role], index, region->user_addr);
	}
}

static void show_maps(struct seq_file *m, struct fastcall_space *space)
{
	unsigned int index;

	show_regions(m, &space->regions, -1);

	for (index = 0; index < FASTCALL_MAX; index++) {
		struct fastcall *fc = fastcall_slot(space, index);

		if (fc)
			show_regions(m, &fc->regions, index);
	}
}

static int show_space(struct seq_file *m, void (*show)(struct seq_file *, struct fastcall_space *))
{
	struct mm_struct *mm = m->private;
	struct fastcall_space *space;
	int err = 0;

	/* A kernel thread has no mm, and exec or exit ends the one that was opened. */
	if (!mm || !mmget_not_zero(mm))
		return 0;

	space = fastcall_space_of(mm);
	if (space) {
		err = mutex_lock_killable(&space->lock);
		if (!err) {
			show(m, space);
			mutex_unlock(&space->lock);
		}
	}

	mmput(mm);
	return err;
}

int proc_fastcalls_show(struct seq_file *m, void *unused)
{
	return show_space(m, show_fastcalls);
}

int proc_fastcall_maps_show(struct seq_file *m, void *unused)
{
	return show_space(m, show_maps);
}
