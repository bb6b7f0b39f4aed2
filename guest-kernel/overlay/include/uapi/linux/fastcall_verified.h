/* SPDX-License-Identifier: GPL-2.0-only WITH Linux-syscall-note */
/*
 * Fastcalls from a provider in user space, which the kernel trusts to have
 * checked them.
 *
 * 1. The client opens the device. That binds the file to its address space.
 * 2. It passes the descriptor to the provider, which stages a function on it.
 * 3. The client claims the function, which registers it.
 *
 * A file serves for one fastcall, which outlives both it and the provider.
 */
#ifndef _UAPI_LINUX_FASTCALL_VERIFIED_H
#define _UAPI_LINUX_FASTCALL_VERIFIED_H

#include <linux/ioctl.h>
#include <linux/types.h>

#define FASTCALL_VERIFIED_PATH		"/dev/fastcall-verified"

/* Includes the NUL. */
#define FASTCALL_VERIFIED_NAME_LEN	32
#define FASTCALL_VERIFIED_REGIONS	8
/* The most bytes of code, and of each region. */
#define FASTCALL_VERIFIED_SIZE_MAX	0x100000

/* Roles. The first region without one ends the list. */
#define FASTCALL_VERIFIED_PRIVATE	1
#define FASTCALL_VERIFIED_SHARED	2
#define FASTCALL_VERIFIED_SHARED_RO	3
#define FASTCALL_VERIFIED_MMIO		4

/**
 * struct fastcall_verified_region - memory that a function needs
 * @name:	 what the client finds it by
 * @role:	 one of the above
 * @offset:	 where the code expects it, counted from the code's start. Regions
 *		 follow the code in order, in whole pages, each after a guard page.
 * @size:	 bytes
 * @source:	 the physical address of MMIO; else a pointer to its first bytes
 * @source_size: how many those are; 0 for MMIO
 */
struct fastcall_verified_region {
	char name[FASTCALL_VERIFIED_NAME_LEN];
	__u64 role;
	__u64 offset;
	__u64 size;
	__u64 source;
	__u64 source_size;
};

/**
 * struct fastcall_verified_stage - a function for whoever opened the file
 * @name:      what to call it
 * @uid:       the effective user that the provider takes the opener for
 * @pid:       the process that it takes it for
 * @code:      a pointer to position-independent code that starts with ENDBR64
 * @code_size: its bytes
 * @regions:   its memory
 */
struct fastcall_verified_stage {
	char name[FASTCALL_VERIFIED_NAME_LEN];
	__u32 uid;
	__s32 pid;
	__u64 code;
	__u64 code_size;
	struct fastcall_verified_region regions[FASTCALL_VERIFIED_REGIONS];
};

/**
 * struct fastcall_verified_view - a shared region, as the client sees it
 * @name: its name
 * @role: FASTCALL_VERIFIED_SHARED or FASTCALL_VERIFIED_SHARED_RO; 0 if unused
 * @addr: where it is mapped
 * @size: bytes
 */
struct fastcall_verified_view {
	char name[FASTCALL_VERIFIED_NAME_LEN];
	__u64 role;
	__u64 addr;
	__u64 size;
};

/**
 * struct fastcall_verified_claim - the client's new fastcall
 * @index:  what to call it by
 * @handle: what to remove it by
 * @views:  its shared regions
 */
struct fastcall_verified_claim {
	__u64 index;
	__u64 handle;
	struct fastcall_verified_view views[FASTCALL_VERIFIED_REGIONS];
};

/*
 * EPERM   the caller lacks CAP_SYS_RAWIO
 * EACCES  @uid or @pid is not the opener's
 * ESRCH   the opener's address space is gone
 * EBUSY   something was staged on this file before
 * EINVAL  a bad name, role or size
 */
#define FASTCALL_VERIFIED_STAGE		_IOW(0xde, 0xc0, struct fastcall_verified_stage)

/*
 * The same for a light function: one that never writes RCX, R9 or R11, and does
 * not take the third argument. Its calls are shorter.
 */
#define FASTCALL_VERIFIED_STAGE_LIGHT	_IOW(0xde, 0xc2, struct fastcall_verified_stage)

/*
 * EACCES  the caller has another address space or user than the opener had
 * ENOENT  nothing is staged
 * EINVAL  a region would not be at its offset, or MMIO is RAM
 *
 * And those of any registration, after which it can be tried again.
 */
#define FASTCALL_VERIFIED_CLAIM		_IOR(0xde, 0xc1, struct fastcall_verified_claim)

#endif /* _UAPI_LINUX_FASTCALL_VERIFIED_H */
