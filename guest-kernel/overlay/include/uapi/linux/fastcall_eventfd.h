/* SPDX-License-Identifier: GPL-2.0-only WITH Linux-syscall-note */
/*
 * An event between processes: a counter as in eventfd(2), with fastcalls.
 *
 * Each open() of the node makes an event with a count of 0. Processes share it
 * as they share any descriptor. read(), write(), poll() and O_NONBLOCK work as
 * for an eventfd, but a write that would overflow fails and never blocks.
 *
 * signal(n) adds n to the count. It gives 0, or
 *   1         someone may be asleep in the kernel, which a fastcall cannot
 *             enter: the caller must now write() a 0 to the descriptor
 *   -EBUSY    another CPU has just changed the count; call again
 *   -EAGAIN   the count would exceed FASTCALL_EVENTFD_MAX
 *
 * wait(flags) takes the whole count and gives it, or -EAGAIN if it is 0. With
 * FASTCALL_EVENTFD_MWAIT, it first waits for a signal until the next interrupt,
 * if the CPU can. Other flags give -EINVAL.
 */
#ifndef _UAPI_LINUX_FASTCALL_EVENTFD_H
#define _UAPI_LINUX_FASTCALL_EVENTFD_H

#include <linux/ioctl.h>
#include <linux/types.h>

#define FASTCALL_EVENTFD_PATH	"/dev/fastcall-eventfd"
#define FASTCALL_EVENTFD_MAX	0x7fffffffffffffffULL
#define FASTCALL_EVENTFD_MWAIT	0x1

/**
 * struct fastcall_eventfd_instance - a registered fastcall
 * @handle: for munmap()
 * @index: what to call it by
 * @flags: FASTCALL_EVENTFD_MWAIT if this CPU can wait in that way
 */
struct fastcall_eventfd_instance {
	__u64 handle;
	__u32 index;
	__u32 flags;
};

/* Each gives the calling process that fastcall, which keeps the counter alive. */
#define FASTCALL_EVENTFD_SIGNAL	_IOR(0xde, 0x60, struct fastcall_eventfd_instance)
#define FASTCALL_EVENTFD_WAIT	_IOR(0xde, 0x61, struct fastcall_eventfd_instance)

#endif /* _UAPI_LINUX_FASTCALL_EVENTFD_H */
