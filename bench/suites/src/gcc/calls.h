/* SPDX-License-Identifier: MIT OR Apache-2.0 */
/*
 * What gcc's build of any function offers. Its other symbols are local.
 *
 * The variables that the caller writes are FCLAB_IN bytes, one after another,
 * and those that the function writes are FCLAB_OUT bytes.
 */
#pragma once
#include "sizes.h"

#define FCLAB_CALL __attribute__((externally_visible, noipa))

FCLAB_CALL long fclab_function(long, long, long, long);
/* Also sets the constants that the user has overridden. */
FCLAB_CALL void fclab_store(const char *);
FCLAB_CALL void fclab_load(char *);
/* All three, for a caller that shares no memory with the function. */
FCLAB_CALL long fclab_exchange(long, long, long, long, const char *, char *);
