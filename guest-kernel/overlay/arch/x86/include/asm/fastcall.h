/* SPDX-License-Identifier: GPL-2.0-only */
/* Where the x86 boot code hands over to fastcall space. */
#ifndef _ASM_X86_FASTCALL_H
#define _ASM_X86_FASTCALL_H

#ifdef CONFIG_FASTCALL
void fastcall_setup(void);
#else
static inline void fastcall_setup(void) { }
#endif

#endif /* _ASM_X86_FASTCALL_H */
