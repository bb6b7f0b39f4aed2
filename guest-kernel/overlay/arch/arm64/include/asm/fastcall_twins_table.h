/* SPDX-License-Identifier: GPL-2.0-only */
/* More of the system call table. As the rest of it, this is included twice. */
__SYSCALL(FASTCALL_TWIN_NR_NOOP, sys_fastcall_twin_noop)
__SYSCALL(FASTCALL_TWIN_NR_ARRAY, sys_fastcall_twin_array)
__SYSCALL(FASTCALL_TWIN_NR_ARRAY_NT, sys_fastcall_twin_array_nt)
__SYSCALL(FASTCALL_TWIN_NR_WORK, sys_fastcall_twin_work)
