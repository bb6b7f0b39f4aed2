// SPDX-License-Identifier: MIT OR Apache-2.0
/* The verifier's own <string.h>. The C library's strcmp() and the kernel's give other numbers. */
#include <fclab_library.h>

#pragma GCC visibility push(hidden)

typedef unsigned long size_t;

void *memcpy(void *to, const void *from, size_t size)
{
	__fclab_memcpy(to, from, size);
	return to;
}

void *memmove(void *to, const void *from, size_t size)
{
	__fclab_memmove(to, from, size);
	return to;
}

void *memset(void *to, int byte, size_t size)
{
	__fclab_memset(to, byte, size);
	return to;
}

int memcmp(const void *a, const void *b, size_t size)
{
	return __fclab_memcmp(a, b, size);
}

void *memchr(const void *bytes, int byte, size_t size)
{
	return (void *)__fclab_memchr(bytes, byte, size);
}

size_t strlen(const char *text)
{
	return __fclab_strlen(text);
}

size_t strnlen(const char *text, size_t size)
{
	return __fclab_strnlen(text, size);
}

int strcmp(const char *a, const char *b)
{
	return __fclab_strcmp((const void *)a, (const void *)b);
}

int strncmp(const char *a, const char *b, size_t size)
{
	return __fclab_strncmp((const void *)a, (const void *)b, size);
}
