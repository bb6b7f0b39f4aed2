/* SPDX-License-Identifier: MIT OR Apache-2.0 */
/* clang's <stdint.h>, but with the "fast" types of 16 and 32 bits as wide as gcc has them. */
#ifndef FCLAB_STDINT_H
#define FCLAB_STDINT_H
#pragma clang system_header

#define int_fast16_t __clang_int_fast16_t
#define uint_fast16_t __clang_uint_fast16_t
#define int_fast32_t __clang_int_fast32_t
#define uint_fast32_t __clang_uint_fast32_t
#include_next <stdint.h>
#undef int_fast16_t
#undef uint_fast16_t
#undef int_fast32_t
#undef uint_fast32_t

typedef long int_fast16_t, int_fast32_t;
typedef unsigned long uint_fast16_t, uint_fast32_t;

#undef INT_FAST16_MIN
#undef INT_FAST16_MAX
#undef UINT_FAST16_MAX
#undef INT_FAST32_MIN
#undef INT_FAST32_MAX
#undef UINT_FAST32_MAX
#define INT_FAST16_MIN INT64_MIN
#define INT_FAST16_MAX INT64_MAX
#define UINT_FAST16_MAX UINT64_MAX
#define INT_FAST32_MIN INT64_MIN
#define INT_FAST32_MAX INT64_MAX
#define UINT_FAST32_MAX UINT64_MAX

#endif /* FCLAB_STDINT_H */
