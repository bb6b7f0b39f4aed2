/* SPDX-License-Identifier: MIT OR Apache-2.0 */
/*
 * Comes before each file. It has the functions of <string.h>, which are inlined and checked like the
 * file's own. They have no lines, so a fault in one is reported at its call.
 */
#pragma clang system_header

/* gcc swaps the bytes of such a struct, and clang would ignore the request. */
#pragma GCC poison scalar_storage_order __scalar_storage_order__

#define __fclab__ 1
#define __FCLAB(type) static __attribute__((used, nodebug)) type
#define __FCLAB_WORD(pointer) (*(unsigned long *)(pointer))

__FCLAB(void) __fclab_memcpy(char *to, const char *from, unsigned long size)
{
	unsigned long i = 0;

	for (; i < (size & ~7ul); i += 8)
		__FCLAB_WORD(to + i) = __FCLAB_WORD(from + i);
	for (; i < size; i++)
		to[i] = from[i];
}

__FCLAB(void) __fclab_memmove(char *to, const char *from, unsigned long size)
{
	if (to <= from)
		return __fclab_memcpy(to, from, size);
	for (; size >= 8; size -= 8)
		__FCLAB_WORD(to + size - 8) = __FCLAB_WORD(from + size - 8);
	for (; size; size--)
		to[size - 1] = from[size - 1];
}

__FCLAB(void) __fclab_memset(char *to, unsigned char byte, unsigned long size)
{
	unsigned long i = 0;

	for (; i < (size & ~7ul); i += 8)
		__FCLAB_WORD(to + i) = byte * 0x0101010101010101ul;
	for (; i < size; i++)
		to[i] = byte;
}

__FCLAB(int) __fclab_memcmp(const unsigned char *a, const unsigned char *b, unsigned long size)
{
	for (unsigned long i = 0; i < size; i++) {
		int difference = a[i] - b[i];

		if (difference)
			return difference;
	}
	return 0;
}

__FCLAB(const void *) __fclab_memchr(const unsigned char *bytes, int byte, unsigned long size)
{
	for (unsigned long i = 0; i < size; i++) {
		if (bytes[i] == (unsigned char)byte)
			return bytes + i;
	}
	return 0;
}

__FCLAB(unsigned long) __fclab_strnlen(const char *text, unsigned long size)
{
	unsigned long i = 0;

	while (i < size && text[i])
		i++;
	return i;
}

__FCLAB(unsigned long) __fclab_strlen(const char *text)
{
	return __fclab_strnlen(text, -1ul);
}

__FCLAB(int) __fclab_strncmp(const unsigned char *a, const unsigned char *b, unsigned long size)
{
	for (unsigned long i = 0; i < size; i++) {
		unsigned char first = a[i], second = b[i];

		if (first != second || !first)
			return first - second;
	}
	return 0;
}

__FCLAB(int) __fclab_strcmp(const unsigned char *a, const unsigned char *b)
{
	return __fclab_strncmp(a, b, -1ul);
}
