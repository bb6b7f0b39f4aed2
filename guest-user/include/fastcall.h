/* SPDX-License-Identifier: MIT OR Apache-2.0 */
/*
 * Calling fastcalls from C and C++. Needs no library, only the kernel's
 * <linux/fastcall.h> on the include path.
 *
 * Results follow the kernel's convention, not libc's: an error is a negative
 * errno value, and errno is not set.
 */
#ifndef FCLAB_FASTCALL_H
#define FCLAB_FASTCALL_H

#include <errno.h>
#include <stdio.h>
#include <sys/mman.h>

#include <linux/fastcall.h>

/* Calls slot `index` of this process. `nr` comes from fastcall_nr(). */
static inline long fastcall_invoke(long nr, unsigned long index, unsigned long arg0,
				   unsigned long arg1, unsigned long arg2, unsigned long arg3)
{
#ifdef __aarch64__
	register unsigned long x0 __asm__("x0") = arg0;
	register unsigned long x1 __asm__("x1") = arg1;
	register unsigned long x2 __asm__("x2") = arg2;
	register unsigned long x3 __asm__("x3") = arg3;
	register unsigned long x8 __asm__("x8") = index;

	/* A kernel without fastcalls would take the index for a system call's number. */
	if (nr != FASTCALL_NR_DEFAULT)
		return -ENOSYS;

	__asm__ volatile("svc %5"
			 : "+r"(x0), "+r"(x1), "+r"(x2), "+r"(x3), "+r"(x8)
			 : "i"(FASTCALL_NR_DEFAULT)
			 : "x4", "x5", "x6", "x7", "x9", "x10", "x11", "x12", "x13", "x14", "x15",
			   "x16", "x17", "memory");
	return x0;
#else
	register unsigned long r10 __asm__("r10") = arg2;
	register unsigned long r8 __asm__("r8") = arg3;

	/* Unlike a system call, a fastcall clobbers its argument registers. */
	__asm__ volatile("syscall"
			 : "+a"(nr), "+D"(index), "+S"(arg0), "+d"(arg1), "+r"(r10), "+r"(r8)
			 :
			 : "rcx", "r9", "r11", "memory");
	return nr;
#endif
}

/*
 * The system call number in force, or -ENOSYS if this kernel has no fastcalls
 * or they are off. It is fixed from boot, so ask once.
 */
static inline long fastcall_nr(void)
{
	FILE *file = fopen(FASTCALL_NR_PATH, "re");
	long nr;

	if (file) {
		int fields = fscanf(file, "%ld", &nr);

		fclose(file);
		if (fields == 1)
			return nr;
	}

	/*
	 * There may just be no sysfs here. Only the default number can be
	 * probed: mount_setattr(), at the original's, also gives EINVAL.
	 */
	if (fastcall_invoke(FASTCALL_NR_DEFAULT, FASTCALL_PROBE_INDEX, 0, 0, 0, 0) == -EINVAL)
		return FASTCALL_NR_DEFAULT;

	return -ENOSYS;
}

/* Removes the fastcall with this handle, once calls in flight have returned. */
static inline int fastcall_remove(unsigned long handle)
{
	return munmap((void *)handle, FASTCALL_HANDLE_LEN) ? -errno : 0;
}

#endif /* FCLAB_FASTCALL_H */
