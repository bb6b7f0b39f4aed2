/* SPDX-License-Identifier: MIT OR Apache-2.0 */
/*
 * Grants, limits and failures of virtines, for programs that `fclab cc` builds.
 * The keyword `virtine` itself needs no header.
 *
 *	virtine_policy *policy = virtine_policy_new();
 *
 *	virtine_grant_write(policy, 1);
 *	if (virtine_try(policy, count = greet("you")))
 *		fprintf(stderr, "%s\n", virtine_message());
 */
#ifndef VIRTINE_H
#define VIRTINE_H

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A parameter that is copied in up to its NUL. */
typedef const char *virtine_string;

/* Why a call failed. Later releases may add more. */
enum virtine_error {
	VIRTINE_OK,
	VIRTINE_FAILED, /* on the host, or before the snapshot */
	VIRTINE_NO_KVM,
	VIRTINE_BAD_LIMIT,
	VIRTINE_WILD_POINTER,
	VIRTINE_STACK_OVERFLOW,
	VIRTINE_ILLEGAL_INSTRUCTION,
	VIRTINE_PRIVILEGED_INSTRUCTION,
	VIRTINE_EXCEPTION,
	VIRTINE_SYSTEM_CALL,
	VIRTINE_TIMED_OUT,
	VIRTINE_OUT_OF_MEMORY,
	VIRTINE_REFUSED,
	VIRTINE_BAD_BUFFER,
	VIRTINE_ABORTED,
	VIRTINE_EXITED,
	VIRTINE_CANCELLED,
	VIRTINE_STATE_LOST /* an earlier call failed halfway; see virtine_reset */
};

enum virtine_setting {
	VIRTINE_MEMORY,  /* bytes of heap, buffers included: 64 MiB */
	VIRTINE_STACK,   /* bytes of stack: 1 MiB */
	VIRTINE_TIME_MS, /* wall time for a call: 10 s; 0 is no limit */
	VIRTINE_KEEP,    /* idle VMs: 64; with 0 every call is cold */
	VIRTINE_STATEFUL /* 1 makes the policy's calls share one VM, which keeps its memory: 0 */
};

/* What calls may do. Threads may share one. NULL has no grants and the default limits. */
typedef struct virtine_policy virtine_policy;

/* A system call in progress. It is valid until its handler returns. */
typedef struct virtine_request virtine_request;

/* Fills `output`, and returns the reply's length or -errno. */
typedef long virtine_server(void *data, const void *input, size_t length, void *output,
			    size_t room);

/* Returns the system call's result or -errno. The six `args` are the virtine's word. */
typedef long virtine_handler(void *data, virtine_request *request, const unsigned long *args);

virtine_policy *virtine_policy_new(void);
void virtine_policy_free(virtine_policy *policy);

/* These return 0, or -1 with errno set to EINVAL. */
int virtine_set(virtine_policy *policy, enum virtine_setting setting, size_t value);
int virtine_grant_read(virtine_policy *policy, int descriptor);
int virtine_grant_write(virtine_policy *policy, int descriptor);
int virtine_grant_clock(virtine_policy *policy);
int virtine_serve(virtine_policy *policy, unsigned id, virtine_server *server, void *data);
int virtine_handle(virtine_policy *policy, unsigned number, virtine_handler *handler, void *data);

/* Ends the policy's running and later calls with VIRTINE_CANCELLED. Not for signal handlers. */
int virtine_cancel(virtine_policy *policy);

/* Forgets the policy's state and cancellation, from the next virtine_try or virtine_with on. */
int virtine_reset(virtine_policy *policy);

/* The virtine's memory, or NULL, after which the call ends with VIRTINE_BAD_BUFFER. */
const void *virtine_readable(virtine_request *request, unsigned long address, size_t length);
void *virtine_writable(virtine_request *request, unsigned long address, size_t length);

/* From inside: asks the server of `id`, up to 65535. Returns a length, or -1 with errno set. */
long virtine_hypercall(unsigned id, const void *input, size_t length, void *output, size_t room);

/* Whether this code runs in a virtine. */
int virtine_is_inside(void);

/*
 * Evaluates an expression, whose virtines run under `policy`, and gives an enum virtine_error.
 * A call that fails returns zeros and leaves its buffers alone, and so do the later ones, which
 * do not run. Do not jump out of the expression.
 */
#define virtine_try(policy, ...) \
	(__virtine_enter(policy, 1), (void)(__VA_ARGS__), __virtine_leave())

/* The same, but a failure prints its message and aborts, as that of a plain call does. */
#define virtine_with(policy, ...) \
	(__virtine_enter(policy, 0), (void)(__VA_ARGS__), (void)__virtine_leave())

/* This thread's last failure, in words. The next one overwrites it. */
const char *virtine_message(void);

/* Where it happened, with a line for each function. It writes and returns as snprintf does. */
size_t virtine_backtrace(char *text, size_t room);

void __virtine_enter(const virtine_policy *policy, int catches);
enum virtine_error __virtine_leave(void);

#ifdef __cplusplus
}
#endif

#endif
