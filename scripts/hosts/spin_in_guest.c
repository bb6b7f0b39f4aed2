// SPDX-License-Identifier: MIT OR Apache-2.0
/* Runs a guest that spins with interrupts off, until the host's timer ends that after 10 ms. */
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <termios.h>
#include <unistd.h>

#include "tiny_guest.h"

static void on_alarm(int signal)
{
	(void)signal;
}

int main(void)
{
	static const unsigned char cli_and_spin[] = { 0xfa, 0xeb, 0xfe };
	unsigned char *ram;
	int vcpu = create_guest(&ram);

	memcpy(ram + CODE, cli_and_spin, sizeof(cli_and_spin));
	puts("freeze: the guest spins");
	fflush(stdout);
	tcdrain(STDOUT_FILENO);
	signal(SIGALRM, on_alarm);
	ualarm(10000, 10000);
	ioctl(vcpu, KVM_RUN, 0);
	warn("freeze: the host has its CPU back");
	return 0;
}
