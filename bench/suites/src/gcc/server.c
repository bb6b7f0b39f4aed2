// SPDX-License-Identifier: MIT OR Apache-2.0
/*
 * A container's only program. It answers calls on a socket until that closes.
 * It has no C library, so that it is also the image of a virtine.
 */
#include "calls.h"

enum { READ = 0, WRITE = 1, EXIT = 60 };
enum { SOCKET = 3 };

static struct {
	long arguments[4];
	/* Whether the inputs follow this, and whether the outputs are to follow the result. */
	long has_inputs, wants_outputs;
} request;

static char in[FCLAB_IN];

static struct {
	long result;
	char out[FCLAB_OUT];
} reply;

static long system_call(long number, long first, void *bytes, long size)
{
	asm volatile("syscall" : "+a" (number) : "D" (first), "S" (bytes), "d" (size)
		     : "rcx", "r11", "memory");
	return number;
}

static void transfer(long direction, void *bytes, long size)
{
	for (long done; size; bytes += done, size -= done) {
		done = system_call(direction, SOCKET, bytes, size);
		if (done <= 0)
			system_call(EXIT, done < 0, 0, 0);
	}
}

__attribute__((force_align_arg_pointer)) void _start(void)
{
	for (long *it = request.arguments;;) {
		transfer(READ, &request, sizeof(request));
		if (request.has_inputs) {
			transfer(READ, in, FCLAB_IN);
			fclab_store(in);
		}
		reply.result = fclab_function(it[0], it[1], it[2], it[3]);
		if (request.wants_outputs)
			fclab_load(reply.out);
		transfer(WRITE, &reply, sizeof(long) + (request.wants_outputs ? FCLAB_OUT : 0));
	}
}
