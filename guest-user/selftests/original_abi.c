// SPDX-License-Identifier: MIT OR Apache-2.0
/*
 * A program written for the original prototype: libc's syscall() or SVC, and its
 * numbers and structs spelled out, so that a change to our headers cannot
 * change the test too. Boot with fastcall.nr=442 to cover the number as well.
 */
#include "selftest.h"

struct a {
	uint64_t fn_addr, fn_len;
	uint32_t index;
};

struct b {
	uint64_t fn_addr, fn_len, shared_addr;
	uint32_t index;
};

#ifdef __aarch64__
static long enter(long index, const long *arguments)
{
	register long x8 __asm__("x8") = index;
	register long x0 __asm__("x0") = arguments[0];
	register long x1 __asm__("x1") = arguments[1];

	__asm__ volatile("svc #0xfc" : "+r"(x0), "+r"(x1), "+r"(x8) :
			 : "x2", "x3", "x4", "x5", "x6", "x7", "x9", "x10", "x11", "x12", "x13",
			   "x14", "x15", "x16", "x17", "memory");
	errno = -x0;
	return x0 < 0 ? -1 : x0;
}

#define invoke(index, ...) enter(index, (long [3]) { 0, ##__VA_ARGS__ } + 1)
#else
#define invoke(...) syscall(nr, __VA_ARGS__)
#endif

static bool is_empty(unsigned long index)
{
	return invoke(index) == -1 && errno == EINVAL;
}

static void test_examples(void)
{
	int fd = open("/dev/fastcall-examples", O_RDONLY);
	struct a noop, stack, private;
	struct b array, array_nt;

	require(fd >= 0);
	require(!ioctl(fd, 0x8018de00, &noop) && !ioctl(fd, 0x8018de01, &stack) &&
		!ioctl(fd, 0x8018de02, &private) && !ioctl(fd, 0x8020de03, &array) &&
		!ioctl(fd, 0x8020de04, &array_nt));
	/* Closing the device removes nothing. */
	close(fd);

	memset((void *)array.shared_addr, 1, PAGE);
	memset((void *)array_nt.shared_addr, 2, PAGE);
	check_eq(invoke((long)noop.index), 0, "0x8018DE00");
	check_eq(invoke((long)stack.index, 1234L), 1234, "0x8018DE01");
	check_eq(invoke((long)private.index, 1234L), 1235, "0x8018DE02");
	check_eq(invoke((long)array.index, 63L, 64L), 0, "0x8020DE03");
	check_eq(invoke((long)array_nt.index, 63L), 0, "0x8020DE04");
	check(is_empty(255), "index 255 gives EINVAL");

	check(!munmap((void *)array.fn_addr, array.fn_len) && is_empty(array.index),
	      "munmap(fn_addr, fn_len) removes a fastcall");
	check_eq(invoke((long)private.index, 1L), 2, "and no other");
}

static void test_hundred(void)
{
	struct a all[100];
	bool ok = true;

	for (size_t i = 0; i < COUNT(all); i++)
		require(!ioctl(examples_fd, 0x8018de02, &all[i]));
	for (size_t i = 0; i < COUNT(all); i++) {
		ok &= invoke((long)all[i].index, i) == (long)i + 1;
		ok &= !munmap((void *)all[i].fn_addr, all[i].fn_len) && is_empty(all[i].index);
	}
	check(ok, "100 at once");
}

/* Where mount_setattr() is there, it finds this struct too large. */
static void test_mount_setattr(void)
{
	bool present = syscall(442, -1L, "", 0L, NULL, 2 * PAGE) == -1 && errno == E2BIG;

	if (nr == 442)
		check(!present, "as number 442, fastcalls hide mount_setattr()");
	else
		check(present, "as number %ld, fastcalls leave mount_setattr() alone", nr);
}

int main(void)
{
	begin();
	test_examples();
	test_hundred();
	test_mount_setattr();
	return tap_end();
}
