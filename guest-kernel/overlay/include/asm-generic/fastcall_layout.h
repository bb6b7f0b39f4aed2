/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Fastcall space is one top-level page table slot, private to each mm. Each
 * architecture says which.
 *
 *   offset   contents
 *   0        header, then the table
 *   64 KiB   the function that empty slots point at
 *   1 GiB    1 MiB for each CPU: an alias of the header, its stack, its caller
 *   2 GiB    16 MiB for each fastcall: its text, then its other regions
 *   256 GiB  handles, which are never mapped
 */
#ifndef _ASM_GENERIC_FASTCALL_LAYOUT_H
#define _ASM_GENERIC_FASTCALL_LAYOUT_H

#include <linux/const.h>

#define FASTCALL_ENTRIES_OFFSET		0x1000
#define FASTCALL_ENTRY_SHIFT		7
#define FASTCALL_EMPTY_TEXT_OFFSET	0x10000

/* Fields of struct fastcall_table, in its header. */
#define FASTCALL_TABLE_FULL_LIMITS	0
#define FASTCALL_TABLE_LIMIT		0x7f8
#define FASTCALL_TABLE_CONSTANTS	0x800

/* With the alias, one register leads to all that the dispatcher needs. */
#define FASTCALL_CPUS_OFFSET		0x40000000
#define FASTCALL_CPU_SHIFT		20
#define FASTCALL_STACK_SIZE		0x1000
#define FASTCALL_STACK_TOP		(FASTCALL_CPUS_OFFSET + 0x80000)
#define FASTCALL_CALLER_GAP		0x1000
#define FASTCALL_CALLER_OFFSET		(FASTCALL_STACK_TOP + FASTCALL_CALLER_GAP)

#define FASTCALL_SLOTS_OFFSET		_AC(0x80000000, UL)
#define FASTCALL_SLOT_SIZE		_AC(0x1000000, UL)

#define FASTCALL_HANDLES_OFFSET		(_AC(1, UL) << 38)
#define FASTCALL_HANDLES_SIZE		(_AC(1, UL) << 38)

#endif /* _ASM_GENERIC_FASTCALL_LAYOUT_H */
