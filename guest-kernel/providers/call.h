/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * What the device functions share. Each is an inline function in KIND.h, which
 * is compiled twice: in devices.fc.c as a fastcall, and in KIND.c for the ioctl.
 */
#ifndef FASTCALL_PROVIDER_CALL_H
#define FASTCALL_PROVIDER_CALL_H

#include <linux/errno.h>
#include <linux/fastcall.h>
#include <linux/fastcall_devices.h>

/**
 * struct grant_state - an instance's private page
 * @revoked: set by the kernel, which then waits for calls under way
 * @lock: pmem: keeps the process's threads apart
 * @tags: blk: a bit for each tag that is in use
 */
struct grant_state {
	u32 revoked;
	u32 lock;
	u32 tags;
};

/*
 * An exception can kill the holder of a lock, so a lock says who that is: a
 * fastcall on some CPU, or the kernel.
 */
#define CALL_TOKEN(cpu)		((cpu) + 1)
#define CALL_KERNEL_TOKEN	(~0U)

/*
 * Interrupts are off, so nobody waits for a lock. The kernel's own atomics are
 * patched at load time, and a blob is not.
 */
static __always_inline bool call_trylock(u32 *lock, u32 token)
{
	u32 holder = 0;
	bool taken;

	asm volatile("lock cmpxchgl %3, %1"
		     : "=@ccz" (taken), "+m" (*lock), "+a" (holder) : "r" (token) : "memory");
	return taken;
}

static __always_inline void call_unlock(u32 *lock)
{
	barrier();
	WRITE_ONCE(*lock, 0);
}

/* Also keeps later loads behind earlier stores. */
static __always_inline void call_unlock_fenced(u32 *lock)
{
	asm volatile("lock andl $0, %0" : "+m" (*lock) : : "memory", "cc");
}

/* Holds even while the CPU speculates past a check. @count is a power of 2. */
static __always_inline unsigned long call_mask(unsigned long index, unsigned long count)
{
	OPTIMIZER_HIDE_VAR(index);
	return index & (count - 1);
}

/* Reads each word once. A string instruction takes longer to start than this to run. */
static __always_inline void call_copy(u64 *to, const u64 *from, const unsigned int words)
{
	unsigned int n;

#pragma GCC unroll 8
	for (n = 0; n < words; n++)
		WRITE_ONCE(to[n], READ_ONCE(from[n]));
}

#endif /* FASTCALL_PROVIDER_CALL_H */
