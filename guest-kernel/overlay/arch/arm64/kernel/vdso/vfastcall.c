// SPDX-License-Identifier: GPL-2.0-only
#include "../../../../lib/vdso/fastcall_twins.c"
