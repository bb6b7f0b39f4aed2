/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef _VDSO_FASTCALL_TWINS_H
#define _VDSO_FASTCALL_TWINS_H

#include <linux/types.h>

long __vdso_fastcall_twin_noop(void);
long __vdso_fastcall_twin_array(unsigned long slot, unsigned long size, const u64 *from,
				u64 *slots);
long __vdso_fastcall_twin_array_nt(unsigned long slot, const u64 *from, u64 *slots);

#endif /* _VDSO_FASTCALL_TWINS_H */
