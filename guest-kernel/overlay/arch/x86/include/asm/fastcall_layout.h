/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Fastcall space is one top-level page table slot in the kernel half, private
 * to each mm, as the LDT remap is. The slot is the last of the hypervisor
 * hole, which only Xen PV uses.
 *
 * Everything that is mapped lies in the first 4 GiB, so the exception entry
 * can recognise an address by its upper half without a scratch register.
 */
#ifndef _ASM_X86_FASTCALL_LAYOUT_H
#define _ASM_X86_FASTCALL_LAYOUT_H

#include <linux/compiler.h>
#include <asm-generic/fastcall_layout.h>

#define FASTCALL_PGD_INDEX		271
#define FASTCALL_BASE_L4		_AC(0xffff878000000000, UL)
#define FASTCALL_BASE_L5		_AC(0xff0f000000000000, UL)

/* Bytes of each CPU's system call entry. */
#define FASTCALL_STUB_SIZE		32

/* Fields of struct fastcall_caller. */
#define FASTCALL_CALLER_SP		0
#define FASTCALL_CALLER_IP		8
#define FASTCALL_CALLER_FLAGS		16
#define FASTCALL_CALLER_INDEX		24

#ifndef __ASSEMBLY__
/* The low half of the stack pointer. */
static __always_inline unsigned int fastcall_stack_offset(void)
{
	unsigned int sp;

	asm("movl %%esp, %0" : "=r" (sp));
	return sp;
}
#endif

#endif /* _ASM_X86_FASTCALL_LAYOUT_H */
