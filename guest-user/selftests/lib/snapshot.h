/* SPDX-License-Identifier: MIT OR Apache-2.0 */
/* For the tests that try to get at fastcall space from user mode. */
#ifndef SNAPSHOT_H
#define SNAPSHOT_H

#include "selftest.h"

/* Registers regions of every role but MMIO, and records layout and contents. */
void snapshot_take(void);

/* Checks that `refused` holds for each page of each region. */
void check_every_page(bool (*refused)(unsigned long page), const char *what);

/* Checks that all is as snapshot_take() left it. */
void check_unchanged(void);

#endif /* SNAPSHOT_H */
