/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * The macros that entry.S includes: the way into a fastcall, back to its caller,
 * and out of one that has raised an exception.
 *
 * A call runs at EL1t, on SP_EL0, which Linux itself never does. So its faults
 * have a vector of their own, and find the task's kernel stack in SP_EL1.
 */
#include <uapi/linux/fastcall.h>
#include <asm/fastcall_layout.h>

#ifdef CONFIG_FASTCALL

#define FASTCALL_ESR \
	((ESR_ELx_EC_SVC64 << ESR_ELx_EC_SHIFT) | ESR_ELx_IL | FASTCALL_NR_DEFAULT)
/* Where the vector for synchronous exceptions from EL0 is in a table. */
#define EL0_SYNC	0x400

/* Distances from the top of a CPU's stack. */
#define HEADER		(FASTCALL_STACK_TOP - FASTCALL_CPUS_OFFSET)
#define CALLER		FASTCALL_CALLER_GAP

	/* The branch becomes a NOP if fastcalls are on. */
	.macro	fastcall_skip_if_off, target:req
alternative_cb	ARM64_ALWAYS_SYSTEM, fastcall_patch_vector
	b	\target
alternative_cb_end
	.endm

	/* With the syndrome in X30, and the user's X30 in TPIDRRO_EL0. */
	.macro	fastcall_compare, kpti:req, otherwise:req
	sub	w30, w30, #FASTCALL_NR_DEFAULT
	ror	w30, w30, #24
	cmp	w30, #(FASTCALL_ESR >> 24)
	.if	\kpti
	b.eq	fastcall_tramp_dispatch
	.else
	b.eq	fastcall_dispatch
	.endif
	b	\otherwise
	.endm

	/*
	 * For EL0's synchronous vector, in the seven tables where it starts by
	 * saving X30. One bit of the immediate sorts out the ordinary SVC #0. The
	 * rest is out of line, as a vector has room for only 32 instructions.
	 */
	.macro	fastcall_tramp_hook, kpti:req
	fastcall_skip_if_off .Lother_\@
	mrs	x30, esr_el1
	tbnz	w30, #7, .Lcompare_\@
.Lother_\@:
	.subsection 2
.Lcompare_\@:
	fastcall_compare \kpti, .Lother_\@
	.subsection 0
	.endm

	/* For the eighth, in place of its first branch, which skips what restores X30. */
	.macro	fastcall_vector_hook, skip:req
	b	.Lhook_\@
.Lother_\@:
	.subsection 2
.Lhook_\@:
	fastcall_skip_if_off \skip
	msr	tpidrro_el0, x30
	mrs	x30, esr_el1
	tbz	w30, #7, .Lother_\@
	fastcall_compare 0, .Lother_\@
	.subsection 0
	.endm

	/* For the first vector of each table, which is for synchronous exceptions from EL1t. */
	.macro	fastcall_fault_hook, kpti:req
.Ltable_\@:
	fastcall_skip_if_off .Loff_\@
	adr	x17, .Ltable_\@ + EL0_SYNC
	.if	\kpti
	b	fastcall_tramp_exception
	.else
	b	fastcall_exception
	.endif
.Loff_\@:
	.endm

	/* As in kernel_exit. KPTI does not help, since it leaves fastcall space mapped. */
	.macro	fastcall_before_eret
#ifdef CONFIG_ARM64_WORKAROUND_SPECULATIVE_UNPRIV_LOAD
alternative_if ARM64_WORKAROUND_SPECULATIVE_UNPRIV_LOAD
	tlbi	vale1, xzr
	dsb	nsh
alternative_else_nop_endif
#endif
	.endm

	/*
	 * There are two copies. With KPTI, only the trampoline's text is mapped.
	 *
	 * Registers on entry:
	 * x8           index
	 * x0 to x3     arguments
	 * tpidrro_el0  the user's X30
	 * x9 to x17    free, as is x30
	 *
	 * SVC has set all of DAIF, and PAN. They stay so, and TTBR1 stays as it
	 * is, until ERET: only this text and fastcall space can be touched.
	 * Removal counts on that to wait for a call with an IPI.
	 */
	.macro	fastcall_dispatcher, name:req
	.align	6
SYM_CODE_START(\name\()_dispatch)
	msr	spsel, #0
	mrs	x30, tpidrro_el0
	msr	tpidrro_el0, xzr
	mrs	x11, elr_el1
	mrs	x12, spsr_el1

	/* The top of this CPU's stack. Below it is an alias of the table's header. */
	mrs	x9, contextidr_el1
	movk	x9, #(FASTCALL_BASE >> 32), lsl #32
	sub	x10, x9, #HEADER

	/* It faults if the process has no fastcall space. */
.L\name\()_first_load:
	ldr	x13, [x10, #FASTCALL_TABLE_LIMIT]
	cmp	x8, x13
	b.hs	.L\name\()_bad_index

	/* A guard page keeps an overrun of the stack away from these. */
	mov	x13, sp
	add	x14, x9, #CALLER
	stp	x13, x30, [x14, #FASTCALL_CALLER_SP]
	stp	x11, x8, [x14, #FASTCALL_CALLER_IP]
	mov	sp, x9

	/* The C ABI has the constants in X0. One byte keeps a mispredicted branch in the header. */
	mov	x4, x3
	mov	x3, x2
	mov	x2, x1
	mov	x1, x0
	add	x10, x10, w8, uxtb #3
	ldr	x0, [x10, #FASTCALL_TABLE_CONSTANTS]

	/* The only load of the function pointer. An empty slot has one too. */
	ldr	x13, [x0, #-8]
SYM_INNER_LABEL(\name\()_dispatch_call, SYM_L_GLOBAL)
	blr	x13
SYM_INNER_LABEL(\name\()_dispatch_return, SYM_L_GLOBAL)
	add	x14, sp, #CALLER
	ldp	x13, x30, [x14, #FASTCALL_CALLER_SP]
	mov	sp, x13

	/* Show the process nothing that the function left behind. */
.L\name\()_eret:
	.irp	n,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17
	mov	x\n, xzr
	.endr
	fastcall_before_eret
SYM_INNER_LABEL(\name\()_dispatch_eret, SYM_L_GLOBAL)
	eret
	sb

.L\name\()_no_space:
	msr	elr_el1, x11
	msr	spsr_el1, x12
.L\name\()_bad_index:
	mov	x0, #-EINVAL
	b	.L\name\()_eret
SYM_INNER_LABEL(\name\()_dispatch_end, SYM_L_GLOBAL)
SYM_CODE_END(\name\()_dispatch)

	/*
	 * The fastcall is never resumed, so its registers can be abandoned. From
	 * here on this is an exception from EL0, which takes the vector in X17
	 * with all of its mitigations. The handler gets the real syndrome in X0,
	 * the address in X1, and in X2 whether the call had begun.
	 */
SYM_CODE_START(\name\()_exception)
	mrs	x15, elr_el1
	adr	x16, .L\name\()_first_load
	cmp	x15, x16
	b.eq	.L\name\()_no_space

	adr	x16, \name\()_dispatch
	sub	x15, x15, x16
	cmp	x15, #(\name\()_dispatch_call - \name\()_dispatch)
	cset	x2, hs
	mrs	x0, esr_el1
	mrs	x1, far_el1
	mov	x16, #(FASTCALL_FAULT_EC << ESR_ELx_EC_SHIFT)
	msr	esr_el1, x16
	msr	spsr_el1, xzr
	/* Like the trampoline's own, this is a return and not an indirect branch. */
	bl	.L\name\()_enter
	b	.
.L\name\()_enter:
	ret	x17
SYM_CODE_END(\name\()_exception)
	.endm

	/* The function of an empty slot. Each space gets a copy. */
	.pushsection .rodata, "a"
	.align	2
SYM_DATA_START(fastcall_empty_text)
	mov	x0, #-EINVAL
	ret
SYM_DATA_END_LABEL(fastcall_empty_text, SYM_L_GLOBAL, fastcall_empty_text_end)
	.popsection

#else /* CONFIG_FASTCALL */

	.macro	fastcall_tramp_hook, kpti:req
	.endm

	.macro	fastcall_vector_hook, skip:req
	b	\skip
	.endm

	.macro	fastcall_fault_hook, kpti:req
	.endm

	.macro	fastcall_before_eret
	.endm

	.macro	fastcall_dispatcher, name:req
	.endm

#endif /* CONFIG_FASTCALL */
