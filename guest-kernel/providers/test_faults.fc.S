/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * The misbehaving and the light functions of <linux/fastcall_test.h>. Where just
 * one instruction follows ENDBR64, the selftests expect the log to point at it.
 */
#include <linux/linkage.h>
#include <asm/fastcall_layout.h>

/* SYM_FUNC_START() has an ENDBR64 only with kernel IBT, and these need just one. */
#define FUNCTION(name) SYM_START(name, SYM_L_GLOBAL, SYM_F_ALIGN) ASM_NL endbr64

/* These break the calling convention on purpose. */
.set underflow.unchecked, 1
.set deep.unchecked, 1
.set jump.unchecked, 1

.text

FUNCTION(clobber)
	movq	(%rsp), %rax
	.irp reg, rcx, rdx, rsi, rdi, r8, r9, r10, r11
	movq	%rax, %\reg
	.endr
	xorl	%eax, %eax
	ret
SYM_FUNC_END(clobber)

/* From here on, each is a light function. */
FUNCTION(empty)
	xorl	%eax, %eax
	ret
SYM_FUNC_END(empty)

FUNCTION(clobber_light)
	leaq	(%rsi, %rdx), %rax
	addq	%r8, %rax
	.irp reg, rdx, rsi, rdi, r8, r10
	movq	(%rsp), %\reg
	.endr
	ret
SYM_FUNC_END(clobber_light)

FUNCTION(ud)
	ud2
SYM_FUNC_END(ud)

FUNCTION(gp)
	movabsq	0x8000000000000000, %rax
	ret
SYM_FUNC_END(gp)

FUNCTION(pf)
	movq	0x10, %rax
	ret
SYM_FUNC_END(pf)

/* The quotient is too large, as the divisor equals the upper half. */
FUNCTION(de)
	divq	%rdx
	ret
SYM_FUNC_END(de)

FUNCTION(int3)
	int3
	ret
SYM_FUNC_END(int3)

FUNCTION(overflow)
1:	call	1b
SYM_FUNC_END(overflow)

FUNCTION(underflow)
1:	popq	%rax
	jmp	1b
SYM_FUNC_END(underflow)

FUNCTION(deep)
	andl	$(FASTCALL_STACK_SIZE - 1), %esi
	leaq	8 - FASTCALL_STACK_SIZE(%rsp, %rsi), %rax
	movq	%rax, %rsp
	ud2
SYM_FUNC_END(deep)

/* By way of RET, which needs no ENDBR64 at its target. */
FUNCTION(jump)
	pushq	%rsi
	ret
SYM_FUNC_END(jump)
