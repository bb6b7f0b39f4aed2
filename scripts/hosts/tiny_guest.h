/* SPDX-License-Identifier: MIT OR Apache-2.0 */
/* A KVM guest in real mode, for showing what Bochs does with neither fclab nor a fastcall. */
#include <err.h>
#include <fcntl.h>
#include <linux/kvm.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#define RAM_SIZE 0x10000
/* The vectors, the code and the stack share a page. */
#define CODE 0x400
#define STACK_TOP 0x1000

/* Gives the vCPU, which starts at CODE, and sets `*ram`. */
static int create_guest(unsigned char **ram)
{
	int vm = ioctl(open("/dev/kvm", O_RDWR), KVM_CREATE_VM, 0);
	int vcpu = ioctl(vm, KVM_CREATE_VCPU, 0);
	struct kvm_regs regs = { .rip = CODE, .rsp = STACK_TOP, .rflags = 2 };
	struct kvm_userspace_memory_region memory = { .memory_size = RAM_SIZE };
	struct kvm_sregs sregs;

	*ram = mmap(NULL, RAM_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	memory.userspace_addr = (unsigned long)*ram;
	if (*ram == MAP_FAILED || ioctl(vcpu, KVM_GET_SREGS, &sregs))
		err(1, "cannot make a guest");
	sregs.cs.base = sregs.cs.selector = 0;
	if (ioctl(vm, KVM_SET_USER_MEMORY_REGION, &memory) || ioctl(vcpu, KVM_SET_SREGS, &sregs) ||
	    ioctl(vcpu, KVM_SET_REGS, &regs))
		err(1, "cannot set the guest up");
	return vcpu;
}
