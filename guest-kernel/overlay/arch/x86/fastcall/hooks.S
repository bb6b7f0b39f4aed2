/* SPDX-License-Identifier: GPL-2.0-only */
/* The macro that entry_64.S includes, to hand over to exception_entry.S. */
#include <asm/alternative.h>
#include <asm/cpufeatures.h>
#include <asm/fastcall_layout.h>
#include <asm/nops.h>
#include <asm/ptrace-abi.h>

/* A static branch, since no variable is mapped while CR3 is the user's. */
.macro FASTCALL_JUMP_IF_UNCONTAINED target:req
#ifdef CONFIG_FASTCALL_DEBUG
.Lsite_\@:
	.byte	BYTES_NOP5
	.pushsection __jump_table, "aw"
	.balign	8
	.long	.Lsite_\@ - ., \target - .
	.quad	fastcall_uncontained - .
	.popsection
#endif
.endm

/* Jump if the frame's RIP is at least \start and below \end. */
.macro FASTCALL_JUMP_IF_IN start:req end:req target:req
	cmpq	$\start, RIP-ORIG_RAX(%rsp)
	jb	.Loutside_\@
	cmpq	$\end, RIP-ORIG_RAX(%rsp)
	jb	\target
.Loutside_\@:
.endm

/* Set ZF if \field of the frame points into the mapped part of the space. */
.macro FASTCALL_TEST_ADDRESS field:req
	ALTERNATIVE __stringify(cmpl $(FASTCALL_BASE_L4 >> 32), \field + 4-ORIG_RAX(%rsp)), \
		    __stringify(cmpl $(FASTCALL_BASE_L5 >> 32), \field + 4-ORIG_RAX(%rsp)), \
		    X86_FEATURE_LA57
.endm

/*
 * For exception entries, with RSP at the error code and all registers live.
 *
 * An exception in a fastcall has a kernel CS but the user's GS base and CR3,
 * so it must leave before any code concludes from CS that those are the
 * kernel's. RSP gives away a wild jump, and a stack overflow in this very
 * entry code; RIP gives away the rest, from the first instruction on.
 *
 * User space can aim RSP at fastcall space and enter the kernel, but until
 * the stack is switched only NMI, #DB and #MC can happen. They do not come
 * here: their paranoid entry copes with any GS base and CR3, and resumes.
 */
.macro FASTCALL_CATCH_EXCEPTION vector:req
#ifdef CONFIG_FASTCALL
	.if \vector < NUM_EXCEPTION_VECTORS
	ALTERNATIVE "jmp .Lnot_fastcall_\@", "", X86_FEATURE_FASTCALL
	testb	$3, CS-ORIG_RAX(%rsp)
	jnz	.Lnot_fastcall_\@

	FASTCALL_TEST_ADDRESS RIP
	je	.Lfastcall_\@
	FASTCALL_TEST_ADDRESS RSP
	je	.Lfastcall_\@
	FASTCALL_JUMP_IF_IN fastcall_stubs, fastcall_dispatch_end, .Lfastcall_\@
	jmp	.Lnot_fastcall_\@
.Lfastcall_\@:
	FASTCALL_JUMP_IF_UNCONTAINED .Lnot_fastcall_\@
	movl	$\vector, %edi
	jmp	fastcall_exception
.Lnot_fastcall_\@:
	.endif
#endif
.endm
