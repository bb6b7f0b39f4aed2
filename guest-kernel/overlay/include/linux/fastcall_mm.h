/* SPDX-License-Identifier: GPL-2.0-only */
/* Where mmput(), munmap() and procfs hand over to fastcall space. */
#ifndef _LINUX_FASTCALL_MM_H
#define _LINUX_FASTCALL_MM_H

#include <linux/errno.h>
#include <linux/types.h>

struct mm_struct;
struct pid;
struct pid_namespace;
struct seq_file;
struct task_struct;

#ifdef CONFIG_FASTCALL

void fastcall_exit_mm(struct mm_struct *mm);
bool fastcall_is_handle(unsigned long addr);
int fastcall_munmap(unsigned long addr, size_t len);

int proc_pid_fastcalls(struct seq_file *m, struct pid_namespace *ns,
		       struct pid *pid, struct task_struct *task);
int proc_pid_fastcall_maps(struct seq_file *m, struct pid_namespace *ns,
			   struct pid *pid, struct task_struct *task);

#else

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
