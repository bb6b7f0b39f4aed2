/* SPDX-License-Identifier: GPL-2.0-only */
/* Where the x86 boot code hands over to fastcall space. */
#ifndef _ASM_X86_FASTCALL_H
#define _ASM_X86_FASTCALL_H

#include <linux/types.h>

#ifdef CONFIG_FASTCALL
void fastcall_early_setup(void);
bool fastcall_wants_pti(void);
void fastcall_setup(void);
void fastcall_syscall_init(void);
#else
static inline void fastcall_early_setup(void) { }
static inline bool fastcall_wants_pti(void) { return false; }
static inline void fastcall_setup(void) { }
static inline void fastcall_syscall_init(void) { }
#endif

#endif /* _ASM_X86_FASTCALL_H */
