/* SPDX-License-Identifier: GPL-2.0-only WITH Linux-syscall-note */
/*
 * The example provider. Each ioctl registers one fastcall for the calling
 * process. munmap(fn_addr, fn_len) removes it; closing the device does not.
 * The first five ioctls are those of the original prototype.
 */
#ifndef _UAPI_LINUX_FASTCALL_EXAMPLES_H
#define _UAPI_LINUX_FASTCALL_EXAMPLES_H

#include <linux/ioctl.h>
#include <linux/types.h>

#define FASTCALL_EXAMPLES_PATH		"/dev/fastcall-examples"

/* The private array of the two copying examples. */
#define FASTCALL_EXAMPLES_SLOTS		64
#define FASTCALL_EXAMPLES_SLOT_SIZE	64

/* The most work in one call, which a fastcall does with interrupts off. */
#define FASTCALL_EXAMPLES_MAX_ROUNDS	0x100000

/**
 * struct fastcall_examples_args - a registered fastcall
 * @fn_addr:	address of its handle
 * @fn_len:	length of its handle
 * @index:	what to call it by
 * @reserved:	zero
 */
struct fastcall_examples_args {
	__u64 fn_addr;
	__u64 fn_len;
	__u32 index;
	__u32 reserved;
};

/**
 * struct fastcall_examples_array_args - a registered fastcall with a shared page
 * @fn_addr:	 address of its handle
 * @fn_len:	 length of its handle
 * @shared_addr: a page that the process may write; it goes with the fastcall
 * @index:	 what to call it by
 * @reserved:	 zero
 */
struct fastcall_examples_array_args {
	__u64 fn_addr;
	__u64 fn_len;
	__u64 shared_addr;
	__u32 index;
	__u32 reserved;
};

#define FASTCALL_EXAMPLES_MAGIC		0xde

/* (): returns 0. */
#define FASTCALL_EXAMPLES_NOOP \
	_IOR(FASTCALL_EXAMPLES_MAGIC, 0, struct fastcall_examples_args)

/* (value): returns value, by way of the stack. */
#define FASTCALL_EXAMPLES_STACK \
	_IOR(FASTCALL_EXAMPLES_MAGIC, 1, struct fastcall_examples_args)

/* (value): returns value + 1, by way of a private page. */
#define FASTCALL_EXAMPLES_PRIVATE \
	_IOR(FASTCALL_EXAMPLES_MAGIC, 2, struct fastcall_examples_args)

/*
 * (slot, size): copies the first size bytes of the shared page to a private
 * slot. Returns 0, or -EINVAL if slot or size is too large.
 */
#define FASTCALL_EXAMPLES_ARRAY \
	_IOR(FASTCALL_EXAMPLES_MAGIC, 3, struct fastcall_examples_array_args)

/* (slot): the same for a whole slot, with non-temporal stores. */
#define FASTCALL_EXAMPLES_ARRAY_NT \
	_IOR(FASTCALL_EXAMPLES_MAGIC, 4, struct fastcall_examples_array_args)

/* (): returns CS, whose low two bits are the privilege level; on arm64, CurrentEL. */
#define FASTCALL_EXAMPLES_CS \
	_IOR(FASTCALL_EXAMPLES_MAGIC, 5, struct fastcall_examples_args)

/*
 * (state, rounds): returns half of the state after that many rounds of xorshift,
 * or -EINVAL if they are too many.
 */
#define FASTCALL_EXAMPLES_WORK \
	_IOR(FASTCALL_EXAMPLES_MAGIC, 6, struct fastcall_examples_args)

#endif /* _UAPI_LINUX_FASTCALL_EXAMPLES_H */
