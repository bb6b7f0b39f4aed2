/* SPDX-License-Identifier: GPL-2.0-only WITH Linux-syscall-note */
/*
 * Calling a fastcall on x86-64: execute SYSCALL with
 *
 *   rax                 the fastcall system call number
 *   rdi                 the index that a provider gave out
 *   rsi, rdx, r10, r8   up to four arguments
 *
 * The result is in rax: -EINVAL for a bad index or an empty slot, -ENOSYS from
 * a kernel without fastcalls. rcx, rdx, rsi, rdi and r8 to r11 are clobbered.
 * Every other register is kept, flags and vector state included.
 *
 * On arm64, execute SVC #0xFC with the index in x8 and the arguments in x0 to
 * x3. The result is in x0, and x1 to x17 are clobbered. A kernel without
 * fastcalls ignores the immediate, and makes system call x8. So look for
 * FASTCALL_NR_PATH first, or probe with an index of FASTCALL_PROBE_INDEX.
 *
 * A provider also gives out a handle: an address and a length at which nothing
 * is mapped. Passing them to munmap() removes the fastcall.
 */
#ifndef _UAPI_LINUX_FASTCALL_H
#define _UAPI_LINUX_FASTCALL_H

#ifdef __aarch64__
/* The immediate of SVC. */
#define FASTCALL_NR_DEFAULT	0xfc
#else
/* The system call number, unless fastcall.nr= chose another. */
#define FASTCALL_NR_DEFAULT	0xfca11
#endif

/* Neither a fastcall nor a system call: it gives -EINVAL, or -ENOSYS without fastcalls. */
#define FASTCALL_PROBE_INDEX	0xfca11

/* The number of the original prototype. It hides mount_setattr(). */
#define FASTCALL_NR_ORIGINAL	442

/* Holds the number in force, in decimal. Absent if fastcalls are off. */
#define FASTCALL_NR_PATH	"/sys/kernel/fastcall/nr"

/* Fastcalls that a process can have. One more gives ENOSPC. */
#define FASTCALL_MAX		128

/* The length that goes with the address of a handle. */
#define FASTCALL_HANDLE_LEN	4096

#endif /* _UAPI_LINUX_FASTCALL_H */
