// SPDX-License-Identifier: MIT OR Apache-2.0
/*
 * Runs a KVM guest that spins with interrupts off, until the host's timer ends
 * that after 10 ms. It uses neither fclab nor a fastcall.
 */
#include <err.h>
#include <fcntl.h>
#include <linux/kvm.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <termios.h>
#include <unistd.h>

#define PAGE 4096
/* Where a CPU starts, in the last page below 4 GiB. */
#define RESET_OFFSET 0xff0

static void on_alarm(int signal)
{
	(void)signal;
}

int main(void)
{
	static const unsigned char cli_and_spin[] = { 0xfa, 0xeb, 0xfe };
	char *page = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	struct kvm_userspace_memory_region memory = {
		.guest_phys_addr = (1UL << 32) - PAGE,
		.memory_size = PAGE,
		.userspace_addr = (unsigned long)page,
	};
	int vm = ioctl(open("/dev/kvm", O_RDWR), KVM_CREATE_VM, 0);
	int vcpu = ioctl(vm, KVM_CREATE_VCPU, 0);

	if (page == MAP_FAILED || vcpu < 0 || ioctl(vm, KVM_SET_USER_MEMORY_REGION, &memory))
		err(1, "cannot make a guest");
	memcpy(page + RESET_OFFSET, cli_and_spin, sizeof(cli_and_spin));

	puts("freeze: the guest spins");
	fflush(stdout);
	tcdrain(STDOUT_FILENO);
	signal(SIGALRM, on_alarm);
	ualarm(10000, 10000);
	ioctl(vcpu, KVM_RUN, 0);
	warn("freeze: the host has its CPU back");
	return 0;
}
