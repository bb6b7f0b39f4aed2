/* SPDX-License-Identifier: GPL-2.0-only */
/* Where the arm64 kernel hands over to fastcall space. */
#ifndef __ASM_FASTCALL_H
#define __ASM_FASTCALL_H

#include <linux/types.h>

struct mm_struct;
struct pt_regs;

#ifdef CONFIG_FASTCALL
/* The bytes that fastcall space takes from the top of the user's addresses, or 0. */
extern unsigned long fastcall_reserved;

bool fastcall_wants_kpti(void);
void fastcall_init_mm(struct mm_struct *mm);
void fastcall_handle_exception(struct pt_regs *regs);
#else
#define fastcall_reserved 0UL

static inline bool fastcall_wants_kpti(void) { return false; }
static inline void fastcall_init_mm(struct mm_struct *mm) { }
static inline void fastcall_handle_exception(struct pt_regs *regs) { }
#endif

#endif /* __ASM_FASTCALL_H */
