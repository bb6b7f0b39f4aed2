/* SPDX-License-Identifier: MIT OR Apache-2.0 */
/*
 * For a function that `fclab verify` checks, which finds this header by itself.
 *
 * An ordinary variable is private: it starts with its initial value in each
 * instance, and the process cannot reach it. The words below declare the rest.
 */
#ifndef FCLAB_FASTCALL_FUNCTION_H
#define FCLAB_FASTCALL_FUNCTION_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define FASTCALL_REGION(kind) volatile __attribute__((section("fastcall." kind), used))

/* Each of these is a region of its own, with the variable's name. All but MMIO start as zeros. */
#define FASTCALL_INPUT FASTCALL_REGION("input")   /* only the process writes it */
#define FASTCALL_OUTPUT FASTCALL_REGION("output") /* only the function writes it */
#define FASTCALL_SHARED FASTCALL_REGION("shared") /* both write it */
#define FASTCALL_MMIO FASTCALL_REGION("mmio")     /* device registers, which the policy places */

/*
 * An integer, or an array of them, that the policy can set. The initial value is the default.
 * Were it const, clang would fold that default into any read that has lost the volatile.
 */
#if defined(__fclab__) || defined(__bpf__)
#define FASTCALL_CONSTANT volatile __attribute__((section(".rodata.fastcall"), used))
#else
#define FASTCALL_CONSTANT const volatile
#endif

/* The time stamp counter. */
unsigned long fastcall_clock(void);

/* A function refuses by returning one of these, negated. */
#define EPERM 1
#define ENOENT 2
#define EIO 5
#define EAGAIN 11
#define EACCES 13
#define EBUSY 16
#define EINVAL 22
#define ENOSPC 28
#define ERANGE 34
#define EMSGSIZE 90
#define EDQUOT 122

#endif /* FCLAB_FASTCALL_FUNCTION_H */
