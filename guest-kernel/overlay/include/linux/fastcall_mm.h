/* SPDX-License-Identifier: GPL-2.0-only */
/* Where fork(), mmput(), munmap() and procfs hand over to fastcall space. */
#ifndef _LINUX_FASTCALL_MM_H
#define _LINUX_FASTCALL_MM_H

#include <linux/errno.h>
#include <linux/mm_types.h>
#include <linux/types.h>

struct seq_file;

#ifdef CONFIG_FASTCALL

unsigned long fastcall_drop_views(struct mm_struct *child, struct vm_area_struct *first);
void fastcall_exit_mm(struct mm_struct *mm);
bool fastcall_is_handle(unsigned long addr);
int fastcall_munmap(unsigned long addr, size_t len);

/* The private pointer of @m is the mm, held as by mmgrab(), or NULL. */
int proc_fastcalls_show(struct seq_file *m, void *unused);
int proc_fastcall_maps_show(struct seq_file *m, void *unused);

#else

static inline unsigned long fastcall_drop_views(struct mm_struct *child,
						struct vm_area_struct *first)
{
	return first->vm_end;
}

static inline void fastcall_exit_mm(struct mm_struct *mm)
{
}

static inline bool fastcall_is_handle(unsigned long addr)
{
	return false;
}

static inline int fastcall_munmap(unsigned long addr, size_t len)
{
	return -EINVAL;
}

#endif /* CONFIG_FASTCALL */
#endif /* _LINUX_FASTCALL_MM_H */
