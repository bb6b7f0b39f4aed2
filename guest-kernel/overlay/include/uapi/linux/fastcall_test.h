/* SPDX-License-Identifier: GPL-2.0-only WITH Linux-syscall-note */
/*
 * The test provider: fastcalls that look around fastcall space or misbehave on
 * purpose. Registering one needs CAP_SYS_RAWIO.
 *
 *   mix(a, b, c, d)      returns a + (b << 8) + (c << 16) + (d << 24)
 *   constant()           returns the constant that it was registered with
 *   cpu()                returns the number of its CPU
 *   flags()              returns the RFLAGS or the DAIF that it runs with
 *   peek(addr, size)     reads 4 or 8 bytes of fastcall space
 *   poke(addr, value)    writes 8 bytes of fastcall space
 *   spin(deadline)       see struct fastcall_test_spin
 *   clobber()            leaves a kernel pointer in every scratch register
 *   empty()              returns 0
 *   clobber_light(a, b, c, d)
 *                        does as clobber() as far as a light function may, and
 *                        returns a + b + d
 *   ud(), gp(), pf(), de(), int3()
 *                        raise that exception; the last three only on x86
 *   brk(), svc(), unaligned(), bad_sp()
 *                        likewise on arm64
 *   load(addr)           on arm64, reads 8 bytes anywhere
 *   overflow()           calls itself without end
 *   underflow()          pops without end
 *   deep(left)           raises #UD with that many bytes of stack left
 *   jump(addr)           jumps there
 */
#ifndef _UAPI_LINUX_FASTCALL_TEST_H
#define _UAPI_LINUX_FASTCALL_TEST_H

#include <linux/ioctl.h>
#include <linux/types.h>

#define FASTCALL_TEST_PATH		"/dev/fastcall-test"

/* Add the provider's one device page, which is the same for all processes. */
#define FASTCALL_TEST_DEVICE		0x1
/* Fail with ECANCELED once all regions are added. */
#define FASTCALL_TEST_FAIL		0x2
/* Call it as a light function. For those from empty() on; else EINVAL. */
#define FASTCALL_TEST_LIGHT		0x4

/**
 * struct fastcall_test_args - a request for a fastcall, and the reply
 * @function:	    its name, NUL-terminated
 * @constant:	    for constant()
 * @private_size:   bytes of private memory; as for each size, 0 means none
 * @shared_size:    bytes of memory that the process may write
 * @shared_ro_size: bytes of memory that the process may only read
 * @mmio_phys:	    where an MMIO window starts
 * @mmio_size:	    bytes in it
 * @flags:	    FASTCALL_TEST_DEVICE, FASTCALL_TEST_FAIL, FASTCALL_TEST_LIGHT
 * @index:	    reply: what to call it by
 * @handle:	    reply: what to remove it by
 * @shared_addr:    reply: the process's view
 * @shared_ro_addr: reply: the process's read-only view
 */
struct fastcall_test_args {
	char function[16];
	__u64 constant;
	__u64 private_size;
	__u64 shared_size;
	__u64 shared_ro_size;
	__u64 mmio_phys;
	__u64 mmio_size;
	__u32 flags;
	__u32 index;
	__u64 handle;
	__u64 shared_addr;
	__u64 shared_ro_addr;
};

/**
 * struct fastcall_test_spin - the shared page of spin()
 * @entered:  set when a call begins
 * @removing: set when that call finds its own slot emptied
 * @go:	      ends the call; set FASTCALL_TEST_SPIN_MS after @removing
 *
 * spin() needs shared and private memory. It keeps using the latter until @go
 * is set, and returns the TSC or CNTVCT; or until that passes its argument,
 * and returns -ETIMEDOUT. @go comes from a timer on the CPU that registered it,
 * since with two CPUs no thread could run while one spins and the other waits.
 */
struct fastcall_test_spin {
	__u32 entered;
	__u32 removing;
	__u32 go;
};

#define FASTCALL_TEST_SPIN_MS		100

#define FASTCALL_TEST_MAGIC		0xde
#define FASTCALL_TEST_REGISTER		_IOWR(FASTCALL_TEST_MAGIC, 0x80, struct fastcall_test_args)

/* Returns how many instances, in all processes, are set up and not released. */
#define FASTCALL_TEST_LIVE		_IO(FASTCALL_TEST_MAGIC, 0x81)

#endif /* _UAPI_LINUX_FASTCALL_TEST_H */
