// SPDX-License-Identifier: GPL-2.0-only
/* Keeps fork from paying for each view that the child does not inherit. */
#include <linux/fastcall_core.h>
#include <linux/fastcall_mm.h>
#include <linux/mm.h>

/*
 * Where the run of dropped views ends that follows @view without a gap. The
 * ring leads there in a tenth of the instructions that the VMA tree would take.
 */
static unsigned long end_of_run(struct fastcall_view *view)
{
	unsigned long end;

	do {
		end = view->vma->vm_end;
		view = list_next_entry(view, neighbours);
	} while (view->vma->vm_start == end && (view->vma->vm_flags & VM_DONTCOPY));

	return end;
}

/*
 * For dup_mmap(), which is about to clear the parent's VMA @first from the tree
 * of @child. Returns where that store should end. Each store rebalances the
 * tree, so the views that follow a view go with it, and are taken off the
 * child's counters here.
 */
unsigned long fastcall_drop_views(struct mm_struct *child, struct vm_area_struct *first)
{
	struct fastcall_view *view = fastcall_view_of(first);
	unsigned long end;

	if (!view)
		return first->vm_end;

	end = end_of_run(view);

	/* All views count alike, since none can be code, stack or private data. */
	vm_stat_account(child, first->vm_flags, -(long)((end - first->vm_end) >> PAGE_SHIFT));
	return end;
}
