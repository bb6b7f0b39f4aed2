/* SPDX-License-Identifier: MIT OR Apache-2.0 */
/* Comes before each file. eBPF is only a step on the way: the function runs on x86-64 Linux. */
#pragma clang system_header

#define __x86_64__ 1
#define __x86_64 1
#define __amd64__ 1
#define __amd64 1
#define __linux__ 1
#define __linux 1
#define __gnu_linux__ 1
#define __unix__ 1
#define __unix 1
#define __ELF__ 1
#undef __BIGGEST_ALIGNMENT__
#define __BIGGEST_ALIGNMENT__ 16

/* gcc swaps the bytes of such a struct, and clang would ignore the request. */
#pragma GCC poison scalar_storage_order __scalar_storage_order__
