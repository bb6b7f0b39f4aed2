# SPDX-License-Identifier: MIT OR Apache-2.0
#
# All of this runs in ring 0 with interrupts off. Any port write ends a run.

	.text

# The host has set RSP, and RDI to the command.
	.globl _start
_start:
	movq	$0, harness_stack(%rip)
	call	{main}
	movq	${no_exception}, %rdi
.Lstop:
	outb	%al, $0x80
	jmp	.Lstop

# RDI is a CallFrame. Gives the result or the faulting address in RAX, and the reason in RDX.
	.globl harness_call
harness_call:
	.irp register, rbx, rbp, r12, r13, r14, r15, rdi
	pushq	%\register
	.endr
	movq	%rsp, harness_stack(%rip)
	movq	%rdi, %rax
	movq	8(%rax), %rsp
	movq	16(%rax), %rdi
	movq	24(%rax), %rsi
	movq	32(%rax), %rdx
	movq	40(%rax), %rcx
	movq	48(%rax), %r8
	movq	56(%rax), %xmm2
	movq	64(%rax), %xmm3
	call	*(%rax)
	.long	{landing}
	movq	${no_exception}, %rdx
.Lunwind:
	movq	harness_stack(%rip), %rsp
	movq	$0, harness_stack(%rip)
	popq	%rdi
	movq	%xmm2, 56(%rdi)
	movq	%xmm3, 64(%rdi)
	.irp register, r15, r14, r13, r12, rbp, rbx
	popq	%\register
	.endr
	cld
	ret

	.globl harness_out_of_fuel
harness_out_of_fuel:
	xorps	%xmm2, %xmm2
	movq	${out_of_fuel}, %rdx
	jmp	.Lunwind

	.balign {vector_stub_size}
	.globl harness_vectors
harness_vectors:
	.set vector, 0
	.rept {vectors}
	.balign {vector_stub_size}
	movl	$vector, %edi
	jmp	.Lexception
	.set vector, vector + 1
	.endr

# Outside `harness_call` it leaves RAX alone, which may be the result of a function.
.Lexception:
	# The frame starts at a multiple of 16 bytes if it has an error code, and else 8 above.
	movq	%rsp, %rsi
	orq	$8, %rsi
	movq	(%rsi), %rsi
	cmpq	$0, harness_stack(%rip)
	je	.Lstop
	movq	%rsi, %rax
	movq	%rdi, %rdx
	jmp	.Lunwind

# What compiled code expects of a C library. Words go first, since emulated string instructions are slow.
	.globl memcpy, memmove, memset, rust_eh_personality
memmove:
	movq	%rdi, %rax
	subq	%rsi, %rax
	cmpq	%rdx, %rax
	jae	memcpy
	movq	%rdi, %rax
1:	cmpq	$8, %rdx
	jb	2f
	movq	-8(%rsi, %rdx), %rcx
	movq	%rcx, -8(%rdi, %rdx)
	subq	$8, %rdx
	jmp	1b
2:	subq	$1, %rdx
	jb	3f
	movb	(%rsi, %rdx), %cl
	movb	%cl, (%rdi, %rdx)
	jmp	2b
3:	ret

memcpy:
	movq	%rdi, %rax
	jmp	2f
1:	movq	(%rsi), %rcx
	movq	%rcx, (%rdi)
	addq	$8, %rsi
	addq	$8, %rdi
2:	subq	$8, %rdx
	jae	1b
	leaq	8(%rdx), %rcx
	jrcxz	3f
	rep movsb
3:	ret

memset:
	xchgq	%rsi, %rax
	movq	%rdx, %rcx
	movq	%rdi, %rdx
	rep stosb
	movq	%rdx, %rax
	ret

rust_eh_personality:
	ud2

	.bss
	.balign 8
# The harness's own RSP during a call, and else 0.
harness_stack:
	.zero	8
	.text
