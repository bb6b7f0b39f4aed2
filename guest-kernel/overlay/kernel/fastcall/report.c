// SPDX-License-Identifier: GPL-2.0-only
/* The one line that the log gets for an exception in a fastcall. */
#define pr_fmt(fmt) "fastcall: " fmt

#include <linux/fastcall_core.h>
#include <linux/module.h>
#include <linux/sched.h>
#include <linux/seq_buf.h>
#include <linux/string_choices.h>

/* An access further below a region than this may have overrun the one before. */
#define PLAIN_UNDERRUN	256

static const char * const role_words[] = {
	[FASTCALL_ROLE_TABLE]		= "read-only table",
	[FASTCALL_ROLE_TEXT]		= "read-only text",
	[FASTCALL_ROLE_STACK]		= "stack",
	[FASTCALL_ROLE_PRIVATE]		= "private region",
	[FASTCALL_ROLE_SHARED]		= "shared region",
	[FASTCALL_ROLE_SHARED_RO]	= "shared region",
	[FASTCALL_ROLE_MMIO]		= "MMIO region",
	[FASTCALL_ROLE_DEVICE]		= "device region",
};

/* The regions around an address: the last that starts at or below it, and the next. */
struct neighbours {
	const struct fastcall_region *lower, *upper;
};

static void consider(struct neighbours *around, const struct fastcall_region *region,
		     unsigned long addr)
{
	if ((unsigned long)region->addr <= addr)
		around->lower = region;
	else if (!around->upper)
		around->upper = region;
}

/* Among the regions that this call has business with. Both lists are in order. */
static struct neighbours find_neighbours(const struct fastcall_space *space,
					 const struct fastcall *fc, unsigned long addr)
{
	const void *stack = space->cpus[smp_processor_id()].stack;
	const struct fastcall_region *region;
	struct neighbours around = {};

	list_for_each_entry(region, &space->regions, node) {
		if (region->mem == space->table || region->mem == stack)
			consider(&around, region, addr);
	}
	if (fc) {
		list_for_each_entry(region, &fc->regions, node)
			consider(&around, region, addr);
	}

	return around;
}

static void put_miss(struct seq_buf *line, unsigned long distance, const char *side,
		     const struct fastcall_region *region)
{
	if (distance)
		seq_buf_printf(line, ", %lu byte%s", distance, str_plural(distance));
	else
		seq_buf_puts(line, ", just");

	seq_buf_printf(line, " %s of its %s (%zu bytes at %#lx)", side, role_words[region->role],
		       region->size, (unsigned long)region->addr);
}

/* For an address in fastcall space, which starts with the table. */
static void put_region(struct seq_buf *line, const struct fastcall_fault *fault,
		       struct neighbours around)
{
	unsigned long end = (unsigned long)around.lower->addr + around.lower->size;
	unsigned long past = fault->target - end, before = ULONG_MAX;

	if (fault->target < end) {
		seq_buf_printf(line, ", in its %s", role_words[around.lower->role]);
		if (fault->is_fetch)
			seq_buf_puts(line, ", which is not executable");
		return;
	}

	if (around.upper)
		before = (unsigned long)around.upper->addr - fault->target;

	if (past < before || (past < PAGE_SIZE && before > PLAIN_UNDERRUN))
		put_miss(line, past, "past the end", around.lower);
	if (past >= before)
		put_miss(line, before, "before the start", around.upper);
}

static void put_target(struct seq_buf *line, const struct fastcall_fault *fault,
		       const struct fastcall_space *space, const struct fastcall *fc)
{
	if (fault->target < PAGE_SIZE)
		seq_buf_puts(line, ", a null pointer");
	else if (fault->target < TASK_SIZE_MAX)
		seq_buf_puts(line, ", in user space");
	else if (space && fault->target - fastcall_base() < PGDIR_SIZE)
		put_region(line, fault, find_neighbours(space, fc, fault->target));
	else
		seq_buf_puts(line, ", in kernel space");
}

/* Runs with interrupts off, and under RCU. @space and @fc may be NULL. */
void fastcall_report(const struct fastcall_fault *fault, const struct fastcall_space *space,
		     const struct fastcall *fc, unsigned long index)
{
	bool in_text = fc && fault->ip - fc->text < fc->text_size;
	DECLARE_SEQ_BUF(line, 512);

	if (fault->in_dispatcher)
		seq_buf_puts(&line, "the dispatcher");
	else
		seq_buf_printf(&line, "%s/%s (index %lu)",
			       fc ? fc->provider_name : "-", fc ? fc->name : "-", index);

	seq_buf_printf(&line, " raised %s at ", fault->cause);
	if (in_text)
		seq_buf_printf(&line, "offset %#lx", fault->ip - fc->text);
	else
		seq_buf_printf(&line, "%pS, outside its text", (void *)fault->ip);
	seq_buf_puts(&line, fault->details);
	if (fault->has_target)
		put_target(&line, fault, space, fc);

	/* The module has the blob's debug information. */
	if (in_text && fc->provider->owner)
		seq_buf_printf(&line, " [%s]", module_name(fc->provider->owner));

	pr_err("killing %s[%d]: %s\n", current->comm, task_tgid_nr(current), seq_buf_str(&line));
}
