/* SPDX-License-Identifier: MIT OR Apache-2.0 */
/* What the examples' header means in a module. gcc gets to fold the constants too. */
#pragma once

#include <linux/errno.h>
#include <linux/fastcall.h>

#define FASTCALL_INPUT volatile
#define FASTCALL_OUTPUT volatile
#define FASTCALL_CONSTANT static const
#define fastcall_clock __builtin_ia32_rdtsc
