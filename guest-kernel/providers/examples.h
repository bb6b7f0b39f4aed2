/* SPDX-License-Identifier: GPL-2.0-only */
/* The constants that examples.c sets and examples.fc.c reads. */
#ifndef FASTCALL_PROVIDER_EXAMPLES_H
#define FASTCALL_PROVIDER_EXAMPLES_H

#include <linux/fastcall_examples.h>

struct private_constants {
	unsigned long *per_cpu;
};

struct array_slot {
	u64 words[FASTCALL_EXAMPLES_SLOT_SIZE / sizeof(u64)];
};

struct array_constants {
	const struct array_slot *shared;
	struct array_slot *slots;
};

#endif /* FASTCALL_PROVIDER_EXAMPLES_H */
