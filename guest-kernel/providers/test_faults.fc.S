/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * The misbehaving functions of <linux/fastcall_test.h>. Where there is just
 * one instruction after ENDBR64, the selftests expect the log to point at it.
 */
#include <linux/linkage.h>
#include <asm/fastcall_layout.h>

/* These break the calling convention on purpose. */
.set underflow.unchecked, 1
.set deep.unchecked, 1
.set jump.unchecked, 1

.text

SYM_FUNC_START(clobber)
	endbr64
	movq	(%rsp), %rax
	.irp reg, rcx, rdx, rsi, rdi, r8, r9, r10, r11
	movq	%rax, %\reg
	.endr
	xorl	%eax, %eax
	ret
SYM_FUNC_END(clobber)

SYM_FUNC_START(ud)
	endbr64
	ud2
SYM_FUNC_END(ud)

SYM_FUNC_START(gp)
	endbr64
	movabsq	0x8000000000000000, %rax
	ret
SYM_FUNC_END(gp)

SYM_FUNC_START(pf)
	endbr64
	movq	0x10, %rax
	ret
SYM_FUNC_END(pf)

/* The quotient is too large, as the divisor equals the upper half. */
SYM_FUNC_START(de)
	endbr64
	divq	%rdx
	ret
SYM_FUNC_END(de)

SYM_FUNC_START(int3)
	endbr64
	int3
	ret
SYM_FUNC_END(int3)

SYM_FUNC_START(overflow)
	endbr64
1:	call	1b
SYM_FUNC_END(overflow)

SYM_FUNC_START(underflow)
	endbr64
1:	popq	%rax
	jmp	1b
SYM_FUNC_END(underflow)

SYM_FUNC_START(deep)
	endbr64
	andl	$(FASTCALL_STACK_SIZE - 1), %esi
	leaq	8 - FASTCALL_STACK_SIZE(%rsp, %rsi), %rax
	movq	%rax, %rsp
	ud2
SYM_FUNC_END(deep)

/* By way of RET, which needs no ENDBR64 at its target. */
SYM_FUNC_START(jump)
	endbr64
	pushq	%rsi
	ret
SYM_FUNC_END(jump)
