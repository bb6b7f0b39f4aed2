/* SPDX-License-Identifier: GPL-2.0-only */
/* The dispatcher: the way into a fastcall, and back to its caller. */
#include <linux/linkage.h>
#include <linux/objtool.h>
#include <linux/threads.h>
#include <uapi/linux/fastcall.h>
#include <asm/errno.h>
#include <asm/fastcall_layout.h>
#include <asm/ibt.h>
#include <asm/nospec-branch.h>
#include <asm/unwind_hints.h>

/* The function is not instrumented either, but objtool cannot see it. */
.macro ANNOTATE_INSTR edge:req
#ifdef CONFIG_NOINSTR_VALIDATION
#ifdef ANNOTYPE_INSTR_BEGIN
	.ifc \edge, begin
	ANNOTATE type=ANNOTYPE_INSTR_BEGIN
	.else
	ANNOTATE type=ANNOTYPE_INSTR_END
	.endif
#else /* Linux 6.12 has a section for each kind of annotation. */
.Lhere_\@:
	.pushsection .discard.instr_\edge
	.long	.Lhere_\@ - .
	.popsection
#endif
	nop
#endif
.endm

/*
 * The only load of the function pointer. An empty slot has one too, so there is
 * no test for a removal to race with. The retpoline thunks are not mapped here.
 */
.macro CALL_FUNCTION call:req return:req
	ANNOTATE_INSTR begin
SYM_INNER_LABEL(\call, SYM_L_GLOBAL)
	ANNOTATE_NOENDBR
	ANNOTATE_RETPOLINE_SAFE
	call	*-8(%rdi)
SYM_INNER_LABEL(\return, SYM_L_GLOBAL)
	ANNOTATE_INSTR end
.endm

/* Show the process nothing that the function left behind. */
.macro CLEAR_SCRATCH_REGS
	xorl	%edi, %edi
	xorl	%esi, %esi
	xorl	%edx, %edx
	xorl	%r8d, %r8d
	xorl	%r9d, %r9d
	xorl	%r10d, %r10d
.endm

/* Distances from the top of a CPU's stack. */
#define HEADER(field)	(FASTCALL_CPUS_OFFSET - FASTCALL_STACK_TOP + FASTCALL_TABLE_##field)
#define CALLER(field)	(FASTCALL_CALLER_GAP + FASTCALL_CALLER_##field)

.section .entry.text, "ax"

/*
 * With fastcalls on, each CPU has a stub of its own in MSR_LSTAR. That makes
 * the CPU's stack an immediate. Asking for the CPU's number would take LSL on
 * the CPUs that have Meltdown, and LSL is slower than the rest of the call.
 *
 * Only EAX counts, as for any system call. setup.c rewrites both immediates at
 * boot, for fastcall.nr= and for 5-level paging.
 */
	.balign	64, 0xcc
SYM_CODE_START(fastcall_stubs)
	.set	.Lcpu, 0
	.rept	NR_CPUS
	UNWIND_HINT_ENTRY
	ENDBR
	cmpl	$FASTCALL_NR_DEFAULT, %eax
	jne	entry_SYSCALL_64
	movabsq	$(FASTCALL_BASE_L4 + FASTCALL_STACK_TOP + (.Lcpu << FASTCALL_CPU_SHIFT)), %r9
	jmp	fastcall_dispatch
	.set	.Lcpu, .Lcpu + 1
	.org	fastcall_stubs + .Lcpu * FASTCALL_STUB_SIZE, 0xcc
	.endr
SYM_CODE_END(fastcall_stubs)

/*
 * Registers on entry:
 * rdi                index
 * rsi, rdx, r10, r8  arguments
 * rcx, r11, rsp      the user's RIP, RFLAGS and RSP
 * r9                 the top of this CPU's stack, which may not be mapped
 * rax                free
 *
 * SYSCALL has cleared IF, TF, DF, AC and NT. Interrupts stay off, and the GS
 * base and CR3 stay the user's, until SYSRET: only entry text and fastcall
 * space can be touched. Removal counts on that to wait for a call with an IPI.
 */
	.balign	64, 0xcc
SYM_CODE_START(fastcall_dispatch)
	UNWIND_HINT_END_OF_STACK
	ANNOTATE_NOENDBR
	VALIDATE_UNRET_END

	/*
	 * Only the lowest byte ever indexes anything, which keeps a mispredicted
	 * branch inside the header. One comparison tells that the index is in
	 * range, that the process has stacks, and that the function is not light.
	 */
	movzbl	%dil, %eax
	cmpq	HEADER(FULL_LIMITS)(%r9, %rax, 8), %rdi
	jae	.Lnot_full

	/* The C ABI has the constants in RDI. The call waits for this, so it comes first. */
	movq	HEADER(CONSTANTS)(%r9, %rax, 8), %rdi

	/* A guard page keeps an overrun of the stack away from these. */
	movq	%rsp, CALLER(SP)(%r9)
	movq	%rcx, CALLER(IP)(%r9)
	movq	%r11, CALLER(FLAGS)(%r9)
	movq	%rax, CALLER(INDEX)(%r9)

	/*
	 * Even a function that uses no stack gets one: an exception would push
	 * its frame wherever the user's RSP points.
	 */
	movq	%r9, %rsp

	/* The C ABI has the third argument in RCX. */
	movq	%r10, %rcx
	CALL_FUNCTION fastcall_dispatch_call, fastcall_dispatch_return

	/*
	 * On Intel, SYSRET to a non-canonical RIP faults in ring 0 on the
	 * user's stack. This RIP is the one that SYSCALL produced, out of reach
	 * of ptrace and signals, and TASK_SIZE_MAX keeps code off the last
	 * canonical page. So it is canonical.
	 */
	movq	CALLER(IP)(%rsp), %rcx
	movq	CALLER(FLAGS)(%rsp), %r11
	movq	CALLER(SP)(%rsp), %rsp
.Lsysret:
	CLEAR_SCRATCH_REGS
SYM_INNER_LABEL(fastcall_dispatch_sysret, SYM_L_GLOBAL)
	sysretq

.Lbad_index:
	movq	$-EINVAL, %rax
	jmp	.Lsysret

	/* A light function leaves RCX, R11 and R9 alone, so they hold the way back. */
SYM_INNER_LABEL(fastcall_dispatch_light, SYM_L_GLOBAL)
	ANNOTATE_NOENDBR
.Lnot_full:
	cmpq	HEADER(LIMIT)(%r9), %rdi
	jae	.Lbad_index

	movq	HEADER(CONSTANTS)(%r9, %rax, 8), %rdi
	movq	%rax, CALLER(INDEX)(%r9)
	xchgq	%r9, %rsp
	CALL_FUNCTION fastcall_dispatch_light_call, fastcall_dispatch_light_return

	movq	%r9, %rsp
	CLEAR_SCRATCH_REGS
SYM_INNER_LABEL(fastcall_dispatch_light_sysret, SYM_L_GLOBAL)
	sysretq
SYM_INNER_LABEL(fastcall_dispatch_end, SYM_L_GLOBAL)
	ANNOTATE_NOENDBR
	int3
SYM_CODE_END(fastcall_dispatch)

/* The function of an empty slot. Each space gets a copy. */
.section .rodata, "a"
SYM_DATA_START(fastcall_empty_text)
	endbr64
	movq	$-EINVAL, %rax
	ret
SYM_DATA_END_LABEL(fastcall_empty_text, SYM_L_GLOBAL, fastcall_empty_text_end)
