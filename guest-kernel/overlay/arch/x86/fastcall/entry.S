/* SPDX-License-Identifier: GPL-2.0-only */
/* The dispatcher: the way into a fastcall, and back to its caller. */
#include <linux/linkage.h>
#include <linux/objtool.h>
#include <uapi/linux/fastcall.h>
#include <asm/alternative.h>
#include <asm/errno.h>
#include <asm/fastcall_layout.h>
#include <asm/nospec-branch.h>
#include <asm/segment.h>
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

.section .entry.text, "ax"

/*
 * Reached from the first instructions of entry_SYSCALL_64.
 *
 * Registers on entry:
 * rdi                index
 * rsi, rdx, r10, r8  arguments
 * rcx, r11, rsp      the user's RIP, RFLAGS and RSP
 * rax, r9            free
 *
 * SYSCALL has cleared IF, TF, DF, AC and NT. Interrupts stay off, and the GS
 * base and CR3 stay the user's, until SYSRET: only entry text and fastcall
 * space can be touched. Removal counts on that to wait for a call with an IPI.
 */
SYM_CODE_START(fastcall_dispatch)
	UNWIND_HINT_END_OF_STACK
	ANNOTATE_NOENDBR
	VALIDATE_UNRET_END

	ALTERNATIVE __stringify(movabsq $FASTCALL_BASE_L4, %r9), \
		    __stringify(movabsq $FASTCALL_BASE_L5, %r9), X86_FEATURE_LA57

	/* A process without fastcalls has a limit of 0, and no stacks. */
	cmpq	(%r9), %rdi
	jae	.Lbad_index
	/* Keep a mispredicted branch inside the table. */
	andl	$(FASTCALL_MAX - 1), %edi

	/*
	 * The paranoid entry must avoid RDPID, as TSC_AUX may be a KVM guest's.
	 * Here it cannot be: KVM restores it on the way to user mode.
	 */
	ALTERNATIVE __stringify(movl $__CPUNODE_SEG, %eax; lsl %eax, %eax), \
		    "rdpid %rax", X86_FEATURE_RDPID
	shll	$FASTCALL_CPU_SHIFT, %eax

	/* A guard page keeps an overrun of the stack away from these. */
	movq	%rsp, FASTCALL_CALLER_OFFSET + FASTCALL_CALLER_SP(%r9, %rax)
	movq	%rcx, FASTCALL_CALLER_OFFSET + FASTCALL_CALLER_IP(%r9, %rax)
	movq	%r11, FASTCALL_CALLER_OFFSET + FASTCALL_CALLER_FLAGS(%r9, %rax)
	movq	%rdi, FASTCALL_CALLER_OFFSET + FASTCALL_CALLER_INDEX(%r9, %rax)

	/*
	 * Even a function that uses no stack gets one: an exception would push
	 * its frame wherever the user's RSP points.
	 */
	leaq	FASTCALL_STACK_TOP(%r9, %rax), %rsp

	/* The C ABI: RDI is the entry's constants, RCX the third argument. */
	shll	$FASTCALL_ENTRY_SHIFT, %edi
	leaq	FASTCALL_ENTRIES_OFFSET + 8(%r9, %rdi), %rdi
	movq	%r10, %rcx

	/*
	 * The only load of the function pointer. An empty slot has one too, so
	 * there is no test for a removal to race with. The retpoline thunks
	 * are not mapped here.
	 */
	ANNOTATE_INSTR begin
SYM_INNER_LABEL(fastcall_dispatch_call, SYM_L_GLOBAL)
	ANNOTATE_NOENDBR
	ANNOTATE_RETPOLINE_SAFE
	call	*-8(%rdi)
SYM_INNER_LABEL(fastcall_dispatch_return, SYM_L_GLOBAL)
	ANNOTATE_INSTR end

	/*
	 * On Intel, SYSRET to a non-canonical RIP faults in ring 0 on the
	 * user's stack. This RIP is the one that SYSCALL produced, out of reach
	 * of ptrace and signals, and TASK_SIZE_MAX keeps code off the last
	 * canonical page. So it is canonical.
	 */
	movq	FASTCALL_CALLER_GAP + FASTCALL_CALLER_IP(%rsp), %rcx
	movq	FASTCALL_CALLER_GAP + FASTCALL_CALLER_FLAGS(%rsp), %r11
	movq	FASTCALL_CALLER_GAP + FASTCALL_CALLER_SP(%rsp), %rsp

.Lsysret:
	/* Show the process nothing that the function left behind. */
	xorl	%edi, %edi
	xorl	%esi, %esi
	xorl	%edx, %edx
	xorl	%r8d, %r8d
	xorl	%r9d, %r9d
	xorl	%r10d, %r10d
SYM_INNER_LABEL(fastcall_dispatch_sysret, SYM_L_GLOBAL)
	sysretq

.Lbad_index:
	movq	$-EINVAL, %rax
	jmp	.Lsysret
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
