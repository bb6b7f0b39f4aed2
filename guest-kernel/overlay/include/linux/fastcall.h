/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef _LINUX_FASTCALL_H
#define _LINUX_FASTCALL_H

/**
 * DOC: Fastcall providers
 *
 * A fastcall is a small trusted function that a process runs in ring 0 or
 * at EL1, straight from the system call entry. A provider is a module that gives
 * fastcalls to processes. It has two halves, and both include this header.
 *
 * The functions are in NAME.fc.c or NAME.fc.S, which scripts/Makefile.fastcall
 * turns into a checked, position-independent blob. They run with interrupts
 * off on a 4 KiB stack, on the user's page tables. So they can
 * use nothing of the kernel, must end soon, and may only try locks. Threads
 * can be in the same function on several CPUs at once. An exception kills the
 * calling process.
 *
 * The rest is ordinary kernel code. It calls fastcall_register(), usually from
 * an ioctl, and gives each instance its memory and its constants.
 *
 * Fastcalls skip the speculation mitigations. Assume that the process can read
 * all that is mapped for them: put no kernel pointer and no secret there.
 */

#include <linux/compiler.h>
#include <linux/types.h>
#include <uapi/linux/fastcall.h>
#include <asm/fastcall_layout.h>

struct fastcall;
struct file;
struct mm_struct;
struct module;

/* Bytes of constants in a table entry. */
#define FASTCALL_CONSTANTS_SIZE	120

/* Longer names of providers and functions are cut. Includes the NUL. */
#define FASTCALL_NAME_LEN	32

/**
 * FASTCALL_DEFINE() - begin the definition of a function, in NAME.fc.c
 * @name: its name, as /proc/PID/fastcalls and the log show it
 * @...: its parameters: a pointer to the instance's constants, then up to four
 *	integers that come from the process
 *
 * The function returns a long, negative errno values for failure.
 */
#define FASTCALL_DEFINE(name, ...) __visible long name(__VA_ARGS__)

/**
 * fastcall_cpu() - in a function, the number of the CPU that runs it
 *
 * Return: a number below nr_cpu_ids, which holds for the whole call.
 */
static __always_inline unsigned int fastcall_cpu(void)
{
	return (fastcall_stack_offset() - FASTCALL_CPUS_OFFSET) >> FASTCALL_CPU_SHIFT;
}

/**
 * struct fastcall_function - code that can be registered
 * @name: what to call it
 * @code: a position-independent blob, of which each instance gets a copy
 * @size: bytes in @code
 * @offset: where in @code the function starts; on x86, with ENDBR64
 *
 * The build makes one for each global function of a blob. A provider that
 * generates code fills in its own, which need not outlive fastcall_register().
 */
struct fastcall_function {
	const char *name;
	const void *code;
	size_t size;
	size_t offset;
};

/**
 * FASTCALL_DECLARE() - declare a function of the module's blob
 * @name: the name given to FASTCALL_DEFINE()
 */
#define FASTCALL_DECLARE(name) \
	extern const struct fastcall_function fastcall_function_##name

/**
 * FASTCALL_FUNCTION() - the &struct fastcall_function of a declared function
 * @name: the name given to FASTCALL_DECLARE()
 */
#define FASTCALL_FUNCTION(name) (&fastcall_function_##name)

/**
 * enum fastcall_role - what a region of fastcall space is for
 * @FASTCALL_ROLE_TABLE: the process's table; read-only
 * @FASTCALL_ROLE_TEXT: a blob; read-only, and the only executable role
 * @FASTCALL_ROLE_STACK: one CPU's stack
 * @FASTCALL_ROLE_CALLER: the registers of one CPU's caller
 * @FASTCALL_ROLE_PRIVATE: memory that only fastcalls can reach
 * @FASTCALL_ROLE_SHARED: memory that the process can read and write too
 * @FASTCALL_ROLE_SHARED_RO: memory that the process can read too
 * @FASTCALL_ROLE_MMIO: device registers; uncached
 * @FASTCALL_ROLE_DEVICE: memory that the provider owns, such as a ring
 *
 * Only MMIO and device regions can be in more than one process.
 */
enum fastcall_role {
	FASTCALL_ROLE_TABLE,
	FASTCALL_ROLE_TEXT,
	FASTCALL_ROLE_STACK,
	FASTCALL_ROLE_CALLER,
	FASTCALL_ROLE_PRIVATE,
	FASTCALL_ROLE_SHARED,
	FASTCALL_ROLE_SHARED_RO,
	FASTCALL_ROLE_MMIO,
	FASTCALL_ROLE_DEVICE,
};

/**
 * struct fastcall_region - a mapping in fastcall space, between guard pages
 * @addr: its address for functions; pass it to them in the constants
 * @size: its size, in whole pages
 * @role: what it is for, which decides its permissions
 * @phys: where its frames start; they are contiguous
 * @mem: its address for the kernel; NULL for MMIO and device regions
 * @user_addr: where a shared region was mapped for the process; else 0
 *
 * Valid until &fastcall_provider.release has returned.
 */
struct fastcall_region {
	void *addr;
	size_t size;
	enum fastcall_role role;
	phys_addr_t phys;
	void *mem;
	unsigned long user_addr;
	/* private: */
	size_t length;	/* the bytes that were asked for */
	struct file *view;
	struct list_head node;
};

/**
 * struct fastcall_provider - a source of fastcalls
 * @name: what to call it
 * @owner: THIS_MODULE, which cannot be unloaded while a fastcall of it lives
 * @permit: Decides whether the current task may register a function; returns
 *	0 or a negative errno. If NULL, the task needs CAP_SYS_RAWIO.
 * @setup: Optional. Gives a new instance its regions and constants; returns 0
 *	or a negative errno. On failure the regions are undone for it, and
 *	@release is not called.
 * @release: Optional. Called with the value of fastcall_set_data() once no CPU
 *	can run the instance or reach its regions: on removal, exec or exit.
 *	The current task may belong to another process.
 * @abort: Optional. Called with the same value when an exception has ended a
 *	call, on its CPU and with interrupts still off, to undo what others would
 *	wait for. The call may have had any part of its effect, or none.
 *
 * The first three may sleep. @setup and @release run under the lock of the
 * process's fastcall space, so they must not register or unregister.
 */
struct fastcall_provider {
	const char *name;
	struct module *owner;
	int (*permit)(const struct fastcall_function *function, void *arg);
	int (*setup)(struct fastcall *fc, void *arg);
	void (*release)(void *data);
	void (*abort)(void *data);
};

/**
 * struct fastcall_handle - what a process needs to know of its new fastcall
 * @addr: munmap(@addr, FASTCALL_HANDLE_LEN) removes it
 * @index: what to call it by
 */
struct fastcall_handle {
	unsigned long addr;
	unsigned int index;
};

/**
 * fastcall_register() - give the current process a fastcall
 * @provider: whose it is
 * @function: its code
 * @arg: passed to the provider's permit and setup hooks
 * @handle: filled in on success
 *
 * The fastcall takes the lowest free index, and its memory is charged to the
 * current cgroup. If any step fails, no trace of it is left.
 *
 * Context: Process context; sleeps. The mmap lock must not be held.
 * Return: 0; -ENOSYS if fastcalls are off or this is a 32-bit system call;
 * -ENOSPC if the process has FASTCALL_MAX already; -ENOEXEC if @function does
 * not start as it must; -ENODEV if the module is being unloaded; -ENOMEM;
 * -EINTR; or the error of a hook.
 */
int fastcall_register(const struct fastcall_provider *provider,
		      const struct fastcall_function *function, void *arg,
		      struct fastcall_handle *handle);

/**
 * fastcall_unregister() - remove a fastcall
 * @mm: the address space that has it, kept alive by the caller as by mmget()
 * @addr: &fastcall_handle.addr
 *
 * Waits for calls in flight, then frees the regions and unmaps the process's
 * views of the shared ones. If @mm is not the caller's own, the views stay as
 * plain memory.
 *
 * Context: Process context; sleeps. The mmap lock must not be held.
 * Return: 0, or -ENOENT if it is gone already.
 */
int fastcall_unregister(struct mm_struct *mm, unsigned long addr);

/**
 * fastcall_add_private() - add zeroed memory that the process cannot reach
 * @fc: the instance being set up
 * @size: bytes, rounded up to pages
 *
 * The regions of one instance share 16 MiB of addresses. Memory is physically
 * contiguous, so one region has at most 4 MiB and small ones are surer. Ask for
 * what the function uses: a checker takes an access beyond @size for a bug.
 *
 * Context: &fastcall_provider.setup only, as for all that take an instance.
 * Return: the region, or an ERR_PTR(): -EINVAL if @size is 0, -E2BIG if the
 * instance is out of addresses, -ENOMEM.
 */
struct fastcall_region *fastcall_add_private(struct fastcall *fc, size_t size);

/**
 * fastcall_add_shared() - add zeroed memory that the process can see too
 * @fc: the instance being set up
 * @size: bytes, rounded up to pages
 * @writable: whether the process may write it; functions always may
 *
 * The process gets a mapping of its own, which it may unmap or replace without
 * any effect on the functions'. If it may write, then it can do so at any
 * moment: copy a value out before checking it.
 *
 * Return: as for fastcall_add_private(), or an error of mmap().
 */
struct fastcall_region *fastcall_add_shared(struct fastcall *fc, size_t size,
					    bool writable);

/**
 * fastcall_add_mmio() - add an uncached window on device registers
 * @fc: the instance being set up
 * @phys: where they start; page-aligned
 * @size: bytes, rounded up to pages
 *
 * Return: as for fastcall_add_private(); -EINVAL also if @phys is misaligned
 * or the range holds RAM; -EBUSY if it is mapped elsewhere as cacheable.
 */
struct fastcall_region *fastcall_add_mmio(struct fastcall *fc, phys_addr_t phys,
					  size_t size);

/**
 * fastcall_add_device() - add cacheable memory that the provider owns
 * @fc: the instance being set up
 * @phys: where it starts; page-aligned
 * @size: bytes, rounded up to pages
 *
 * For rings, DMA buffers and persistent memory, which several processes may
 * use and which may have to outlive them. The provider must keep the memory
 * until its release hook has run or, if setup fails, until fastcall_register()
 * has returned.
 *
 * Return: as for fastcall_add_private(); -EINVAL also if @phys is misaligned.
 */
struct fastcall_region *fastcall_add_device(struct fastcall *fc, phys_addr_t phys,
					    size_t size);

/**
 * fastcall_set_constants() - set what the function's first parameter points at
 * @fc: the instance being set up
 * @constants: copied to the table, padding and all, so clear it first
 * @size: bytes at @constants
 *
 * Return: 0, or -E2BIG if @size is above FASTCALL_CONSTANTS_SIZE.
 */
int fastcall_set_constants(struct fastcall *fc, const void *constants, size_t size);

/**
 * fastcall_set_data() - set the argument of the release and abort hooks
 * @fc: the instance being set up
 * @data: anything; it stays in kernel memory
 */
void fastcall_set_data(struct fastcall *fc, void *data);

/**
 * fastcall_set_light() - promise that the function needs few registers
 * @fc: the instance being set up
 *
 * A light function never writes RCX, R9 or R11, not even to restore them later,
 * and does not take the third argument, which comes in RCX. The dispatcher then
 * keeps the caller's state in those registers, and saves four instructions.
 *
 * Nothing checks the promise, and a broken one lets the process take over the
 * kernel. It is for generated code and assembly, never for what a C compiler
 * has made. On other architectures than x86 it changes nothing.
 */
void fastcall_set_light(struct fastcall *fc);

#endif /* _LINUX_FASTCALL_H */
