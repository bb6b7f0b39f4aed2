/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Fastcall space is one top-level page table slot in the kernel half, private
 * to each mm, as the LDT remap is. The slot is the last of the hypervisor
 * hole, which only Xen PV uses.
 *
 *   offset   contents
 *   0        header, then the table
 *   64 KiB   the function that empty slots point at
 *   1 GiB    1 MiB for each CPU: an alias of the header, its stack, its caller
 *   2 GiB    16 MiB for each fastcall: its text, then its other regions
 *   256 GiB  handles, which are never mapped
 *
 * Everything that is mapped lies in the first 4 GiB, so the exception entry
 * can recognise an address by its upper half without a scratch register.
 */
#ifndef _ASM_X86_FASTCALL_LAYOUT_H
#define _ASM_X86_FASTCALL_LAYOUT_H

#include <linux/const.h>

#define FASTCALL_PGD_INDEX		271
#define FASTCALL_BASE_L4		_AC(0xffff878000000000, UL)
#define FASTCALL_BASE_L5		_AC(0xff0f000000000000, UL)

#define FASTCALL_ENTRIES_OFFSET		0x1000
#define FASTCALL_ENTRY_SHIFT		7
#define FASTCALL_EMPTY_TEXT_OFFSET	0x10000

/* Fields of struct fastcall_table, in its header. */
#define FASTCALL_TABLE_FULL_LIMITS	0
#define FASTCALL_TABLE_LIMIT		0x7f8
#define FASTCALL_TABLE_CONSTANTS	0x800

/* Bytes of each CPU's system call entry. */
#define FASTCALL_STUB_SIZE		32

/* With the alias, one register leads to all that the dispatcher needs. */
#define FASTCALL_CPUS_OFFSET		0x40000000
#define FASTCALL_CPU_SHIFT		20
#define FASTCALL_STACK_SIZE		0x1000
#define FASTCALL_STACK_TOP		(FASTCALL_CPUS_OFFSET + 0x80000)
#define FASTCALL_CALLER_GAP		0x1000
#define FASTCALL_CALLER_OFFSET		(FASTCALL_STACK_TOP + FASTCALL_CALLER_GAP)

/* Fields of struct fastcall_caller. */
#define FASTCALL_CALLER_SP		0
#define FASTCALL_CALLER_IP		8
#define FASTCALL_CALLER_FLAGS		16
#define FASTCALL_CALLER_INDEX		24

#define FASTCALL_SLOTS_OFFSET		_AC(0x80000000, UL)
#define FASTCALL_SLOT_SIZE		_AC(0x1000000, UL)

#define FASTCALL_HANDLES_OFFSET		(_AC(1, UL) << 38)
#define FASTCALL_HANDLES_SIZE		(_AC(1, UL) << 38)

#endif /* _ASM_X86_FASTCALL_LAYOUT_H */
