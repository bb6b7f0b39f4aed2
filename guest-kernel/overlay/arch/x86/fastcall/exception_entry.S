/* SPDX-License-Identifier: GPL-2.0-only */
/* The way out of a fastcall that has raised an exception. */
#include <linux/linkage.h>
#include <linux/objtool.h>
#include <asm/asm-offsets.h>
#include <asm/nospec-branch.h>
#include <asm/segment.h>
#include <asm/unwind_hints.h>

#include "../entry/calling.h"

.section .entry.text, "ax"

/*
 * Reached from FASTCALL_CATCH_EXCEPTION.
 *
 * Registers on entry:
 * rdi  vector
 * rsp  the error code and IRET frame, on the fastcall stack or that of #DF
 *
 * Interrupts are off, and the GS base and CR3 are the user's. The fastcall is
 * never resumed, so its registers and both stacks can be abandoned. From here
 * on this is an entry from user mode, with a frame that the C code completes.
 * Like any other, it starts on the entry stack, which SYSCALL has left empty.
 */
SYM_CODE_START(fastcall_exception)
	UNWIND_HINT_END_OF_STACK
	ANNOTATE_NOENDBR

	movq	(%rsp), %rsi
	movq	RIP-ORIG_RAX(%rsp), %rdx

	swapgs
	FENCE_SWAPGS_USER_ENTRY
	SWITCH_TO_KERNEL_CR3 scratch_reg=%rax
	movq	PER_CPU_VAR(cpu_tss_rw + TSS_sp0), %rsp

	pushq	$__USER_DS		/* pt_regs->ss */
	pushq	$0			/* pt_regs->sp */
	pushq	$X86_EFLAGS_IF		/* pt_regs->flags */
	pushq	$__USER_CS		/* pt_regs->cs */
	pushq	%rdx			/* pt_regs->ip: where it happened */
	pushq	%rsi			/* pt_regs->orig_ax: the error code */
	PUSH_AND_CLEAR_REGS

	IBRS_ENTER
	UNTRAIN_RET
	CLEAR_BRANCH_HISTORY

	movq	%rsp, %rdi
	call	sync_regs
	movq	%rax, %rsp		/* the task's stack */
	UNWIND_HINT_REGS

	movq	%rsp, %rdi
	movl	RDI(%rsp), %esi
	call	fastcall_handle_exception
	jmp	swapgs_restore_regs_and_return_to_usermode
SYM_CODE_END(fastcall_exception)
