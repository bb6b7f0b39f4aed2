/* SPDX-License-Identifier: GPL-2.0-only WITH Linux-syscall-note */
/* What the module and its clients agree on. */
#ifndef PROVIDER_ABI_H
#define PROVIDER_ABI_H

#include <linux/ioctl.h>
#include <linux/types.h>

#define PROVIDER_DEVICE	"provider-@NAME@"

/* The most that one call may add. */
#define ADD_MAX		100

struct registration {
	__u64 index;	/* for fastcall_invoke() */
	__u64 handle;	/* for fastcall_remove() */
	__u64 total;	/* the address of a long, which the process can only read */
};

#define PROVIDER_REGISTER _IOR('p', 0, struct registration)

#endif /* PROVIDER_ABI_H */
