/* SPDX-License-Identifier: GPL-2.0-only WITH Linux-syscall-note */
/*
 * Twins of the example fastcalls: the same work by way of other mechanisms, for
 * benchmarks. Each gives the results and errors of its example in
 * <linux/fastcall_examples.h>, but copies from a pointer, not a shared page.
 *
 * The vDSO has no private memory, so the caller lends it the slots:
 *
 *   long __vdso_fastcall_twin_noop(void);
 *   long __vdso_fastcall_twin_array(slot, size, from, slots);
 *   long __vdso_fastcall_twin_array_nt(slot, from, slots);
 */
#ifndef _UAPI_LINUX_FASTCALL_TWINS_H
#define _UAPI_LINUX_FASTCALL_TWINS_H

#include <linux/ioctl.h>
#include <linux/types.h>

/* System calls, under numbers that the architecture has reserved and never implemented. */
#ifdef __aarch64__
#define FASTCALL_TWIN_NR_NOOP		256				/* () */
#else
#define FASTCALL_TWIN_NR_NOOP		181
#endif
#define FASTCALL_TWIN_NR_ARRAY		(FASTCALL_TWIN_NR_NOOP + 1)	/* (slot, size, from) */
#define FASTCALL_TWIN_NR_ARRAY_NT	(FASTCALL_TWIN_NR_NOOP + 2)	/* (slot, from) */
#define FASTCALL_TWIN_NR_WORK		(FASTCALL_TWIN_NR_NOOP + 3)	/* (state, rounds) */

/*
 * The device and the system calls share one array of slots among all callers.
 * Reading the device gives that array, and needs CAP_SYS_ADMIN.
 */
#define FASTCALL_TWINS_PATH		"/dev/fastcall-twins"

/**
 * struct fastcall_twin_copy - what to copy
 * @from: address of the bytes
 * @slot: where to
 * @size: how many; FASTCALL_TWIN_ARRAY_NT ignores it, and copies a whole slot
 */
struct fastcall_twin_copy {
	__u64 from;
	__u32 slot;
	__u32 size;
};

/*
 * Each is both an ioctl, and a cmd_op for IORING_OP_URING_CMD with the struct
 * in the entry's cmd.
 */
#define FASTCALL_TWIN_MAGIC		0xde
#define FASTCALL_TWIN_NOOP		_IO(FASTCALL_TWIN_MAGIC, 0x40)
#define FASTCALL_TWIN_ARRAY		_IOW(FASTCALL_TWIN_MAGIC, 0x41, struct fastcall_twin_copy)
#define FASTCALL_TWIN_ARRAY_NT		_IOW(FASTCALL_TWIN_MAGIC, 0x42, struct fastcall_twin_copy)

#endif /* _UAPI_LINUX_FASTCALL_TWINS_H */
