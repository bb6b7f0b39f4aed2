/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef PROVIDER_FUNCTIONS_H
#define PROVIDER_FUNCTIONS_H

/* The constants of one instance. Its pointers lead into fastcall space. */
struct counter {
	long *total;
};

#endif /* PROVIDER_FUNCTIONS_H */
