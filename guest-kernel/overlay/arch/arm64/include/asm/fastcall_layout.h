/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * All processes share the tables of TTBR1, so fastcall space is the last
 * top-level slot of TTBR0, in pages that only EL1 can use. With fastcall=on,
 * user addresses end below it.
 */
#ifndef __ASM_FASTCALL_LAYOUT_H
#define __ASM_FASTCALL_LAYOUT_H

#include <linux/compiler.h>
#include <asm-generic/fastcall_layout.h>

#define FASTCALL_PGD_INDEX		511
#define FASTCALL_BASE			_AC(0x0000ff8000000000, UL)

/* Fields of struct fastcall_caller. */
#define FASTCALL_CALLER_SP		0
#define FASTCALL_CALLER_IP		16

/* No CPU reports this exception class. It marks a fault in a fastcall for the EL0 handler. */
#define FASTCALL_FAULT_EC		0x3f

#ifndef __ASSEMBLY__
/* The low half of the stack pointer. */
static __always_inline unsigned int fastcall_stack_offset(void)
{
	unsigned long sp;

	asm("mov %0, sp" : "=r" (sp));
	return sp;
}
#endif

#endif /* __ASM_FASTCALL_LAYOUT_H */
