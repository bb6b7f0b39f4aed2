/* SPDX-License-Identifier: GPL-2.0-only */
/* The constants that test.c sets and test.fc.c reads. */
#ifndef FASTCALL_PROVIDER_TEST_H
#define FASTCALL_PROVIDER_TEST_H

#include <linux/fastcall_test.h>

struct test_constants {
	u64 constant;
	u64 *private;
	struct fastcall_test_spin *shared;
};

#endif /* FASTCALL_PROVIDER_TEST_H */
