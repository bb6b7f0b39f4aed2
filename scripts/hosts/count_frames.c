// SPDX-License-Identifier: MIT OR Apache-2.0
/*
 * Runs a guest that divides by zero, with the handler on a page that EPT has not mapped yet. Prints
 * the number of exception frames on its stack, which on a real CPU is 1.
 */
#include <stdio.h>
#include <string.h>

#include "tiny_guest.h"

#define HANDLER 0x8000
#define HLT 0xf4
/* IP, CS and FLAGS. */
#define FRAME_SIZE 6

int main(void)
{
	/* div %cl */
	static const unsigned char divide[] = { 0xf6, 0xf1 };
	static const unsigned short first_vector[] = { HANDLER, 0 };
	struct kvm_regs regs;
	unsigned char *ram;
	int vcpu = create_guest(&ram);

	memcpy(ram, first_vector, sizeof(first_vector));
	memcpy(ram + CODE, divide, sizeof(divide));
	ram[HANDLER] = HLT;
	if (ioctl(vcpu, KVM_RUN, 0) || ioctl(vcpu, KVM_GET_REGS, &regs))
		err(1, "cannot run the guest");
	printf("%llu\n", (STACK_TOP - regs.rsp) / FRAME_SIZE);
	return 0;
}
