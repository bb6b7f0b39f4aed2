// SPDX-License-Identifier: MIT OR Apache-2.0
/* Each fault has its own error, and the next call works. */
#include <assert.h>
#include <limits.h>
#include <unistd.h>
#include "check.h"

static int descend(int n)
{
	volatile char room[256] = { n };

	return n == INT_MAX ? 0 : descend(n + 1) + room[0];
}

virtine int misbehave(enum virtine_error how, char out[1])
{
	volatile size_t zero = 0, lie = 1UL << 40;

	*out = 'x';
	switch (how) {
	case VIRTINE_WILD_POINTER: return *(int *)lie;
	case VIRTINE_STACK_OVERFLOW: return descend(0);
	case VIRTINE_ILLEGAL_INSTRUCTION: __builtin_trap();
	case VIRTINE_PRIVILEGED_INSTRUCTION: asm volatile("hlt"); break;
	case VIRTINE_EXCEPTION: return lie / zero;
	case VIRTINE_SYSTEM_CALL: return unlink("file");
	case VIRTINE_TIMED_OUT: while (!zero) {} break;
	case VIRTINE_OUT_OF_MEMORY: return puts(calloc(8, 1 << 20));
	case VIRTINE_REFUSED: return read(0, out, 1);
	case VIRTINE_BAD_BUFFER: return write(1, out, lie);
	case VIRTINE_ABORTED: abort();
	case VIRTINE_EXITED: exit(3);
	default: break;
	}
	return 1;
}

virtine void insist(int n) { assert(n > 0); }
virtine int size(long n, const int array[n]) { return array ? n : 0; }

int main(void)
{
	virtine_policy *policy = virtine_policy_new();
	int result, array[1] = { 0 };
	volatile long negative = -1;
	char out;

	virtine_grant_write(policy, 1);
	virtine_set(policy, VIRTINE_MEMORY, 1 << 20);
	for (enum virtine_error how = VIRTINE_WILD_POINTER; how <= VIRTINE_EXITED; how++) {
		virtine_set(policy, VIRTINE_TIME_MS, how == VIRTINE_TIMED_OUT ? 50 : 0);
		out = 0;
		CHECK(virtine_try(policy, result = misbehave(how, &out)) == how);
		CHECK(!result && !out && !strncmp(virtine_message(), "misbehave: the virtine", 22));
		CHECK(misbehave(VIRTINE_OK, &out) == 1 && out == 'x');
	}
	CHECK(virtine_try(NULL, insist(0), result = size(1, array)) == VIRTINE_ABORTED && !result);
	CHECK(strstr(virtine_message(), "Assertion `n > 0' failed"));
	CHECK(virtine_try(NULL, size(negative, array)) == VIRTINE_BAD_BUFFER);
	CHECK(virtine_try(NULL, CHECK(virtine_try(NULL, insist(0))), insist(1)) == VIRTINE_OK);

	virtine_set(policy, VIRTINE_STACK, 1);
	CHECK(virtine_try(policy, insist(1)) == VIRTINE_BAD_LIMIT);
	CHECK(virtine_set(policy, 99, 1) == -1 && virtine_grant_read(policy, -1) == -1);
	virtine_policy_free(policy);
	puts("ok");
}
