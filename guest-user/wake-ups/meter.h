/* SPDX-License-Identifier: MIT OR Apache-2.0 */
/* How both ping-pong programs measure, and what they print. */
#ifndef FCLAB_WAKE_UPS_METER_H
#define FCLAB_WAKE_UPS_METER_H

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static inline double clock_us(clockid_t clock)
{
	struct timespec time;

	clock_gettime(clock, &time);
	return time.tv_sec * 1e6 + time.tv_nsec / 1e3;
}

static inline int compare_times(const void *a, const void *b)
{
	return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* `cpu_us` is what the answering process has used for all rounds, the pauses included. */
static inline void report(const char *way, double *trips_us, long rounds, double cpu_us)
{
	qsort(trips_us, rounds, sizeof(*trips_us), compare_times);
	printf("%s: %ld rounds, median round trip %.1f us, CPU time of the waiter %.1f us a round\n",
	       way, rounds, trips_us[rounds / 2], cpu_us / rounds);
}

#endif /* FCLAB_WAKE_UPS_METER_H */
