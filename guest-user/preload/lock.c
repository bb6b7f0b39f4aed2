// SPDX-License-Identifier: MIT OR Apache-2.0
/* The one lock. A thread may take it again, and so may its signal handlers. */
#include <pthread.h>

#include "udp.h"

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
/* It counts from before the mutex is taken until after it is released. */
static __thread volatile int depth __attribute__((tls_model("initial-exec")));
static int cancel_state;

void lock(void)
{
	if (depth++)
		return;

	pthread_mutex_lock(&mutex);
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	finish_closing();
}

void unlock(void)
{
	if (depth == 1) {
		pthread_setcancelstate(cancel_state, NULL);
		pthread_mutex_unlock(&mutex);
	}
	depth--;
}

bool is_in_library(void)
{
	return depth;
}
