/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * The misbehaving functions of <linux/fastcall_test.h>, for arm64. The selftests
 * know which instruction of each raises its exception.
 */
#include <linux/linkage.h>
#include <asm/fastcall_layout.h>

/* Without the BTI of SYM_FUNC_START(). */
#define FUNCTION(name) SYM_START(name, SYM_L_GLOBAL, SYM_A_ALIGN)

/* These break the rules on purpose. */
.irp name, svc, bad_sp, overflow, underflow, deep, jump
.set \name\().unchecked, 1
.endr

.text

FUNCTION(clobber)
	.irp n,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17
	mov	x\n, x30
	.endr
	cmp	x1, x30
	mov	x0, #0
	ret
SYM_FUNC_END(clobber)

FUNCTION(empty)
	mov	x0, #0
	ret
SYM_FUNC_END(empty)

FUNCTION(clobber_light)
	add	x0, x1, x2
	add	x0, x0, x4
	mov	x1, x30
	ret
SYM_FUNC_END(clobber_light)

FUNCTION(ud)
	udf	#1
SYM_FUNC_END(ud)

FUNCTION(pf)
	mov	x1, #0x10
	ldr	x0, [x1]
	ret
SYM_FUNC_END(pf)

FUNCTION(load)
	ldr	x0, [x1]
	ret
SYM_FUNC_END(load)

FUNCTION(brk)
	brk	#1
SYM_FUNC_END(brk)

FUNCTION(svc)
	svc	#0xfc
	ret
SYM_FUNC_END(svc)

/* The table's constants, but across two granules. */
FUNCTION(unaligned)
	add	x0, x0, #7
	ldxr	x0, [x0]
	ret
SYM_FUNC_END(unaligned)

/* Leaves the kernel nothing in SP. */
FUNCTION(bad_sp)
	mov	sp, x1
	udf	#1
SYM_FUNC_END(bad_sp)

FUNCTION(overflow)
1:	stp	x29, x30, [sp, #-16]!
	bl	1b
SYM_FUNC_END(overflow)

FUNCTION(underflow)
1:	ldp	x0, x1, [sp], #16
	b	1b
SYM_FUNC_END(underflow)

FUNCTION(deep)
	and	x1, x1, #(FASTCALL_STACK_SIZE - 1)
	sub	sp, sp, #FASTCALL_STACK_SIZE
	add	sp, sp, x1
	udf	#1
SYM_FUNC_END(deep)

FUNCTION(jump)
	br	x1
SYM_FUNC_END(jump)
