// SPDX-License-Identifier: MIT OR Apache-2.0
/*
 * mpirun -n 2 mpi_ping_pong ROUNDS [PAUSE_US [BYTES]]: an ordinary MPI program,
 * which knows nothing of fastcalls. Rank 0 pauses, sends a message and waits
 * for its echo. Rank 1 spends the pauses in MPI_Recv().
 */
#include <string.h>
#include <unistd.h>

#include <mpi.h>

#include "meter.h"

static void require(int condition, const char *complaint)
{
	if (!condition) {
		fprintf(stderr, "%s\n", complaint);
		MPI_Abort(MPI_COMM_WORLD, 1);
	}
}

int main(int argc, char **argv)
{
	long rounds = argc > 1 ? atol(argv[1]) : 0, pause_us = argc > 2 ? atol(argv[2]) : 0;
	int size = argc > 3 ? atoi(argv[3]) : 8, rank, ranks;
	double *trips_us, cpu_us;
	unsigned char *message;
	MPI_Status status;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	require(ranks == 2 && rounds > 0 && pause_us >= 0 && size > 0,
		"usage: mpirun -n 2 mpi_ping_pong ROUNDS [PAUSE_US [BYTES]]");
	trips_us = calloc(rounds, sizeof(*trips_us));
	message = malloc(size);
	require(trips_us && message, "out of memory");

	MPI_Barrier(MPI_COMM_WORLD);
	cpu_us = -clock_us(CLOCK_PROCESS_CPUTIME_ID);
	for (long round = 0; round < rounds; round++) {
		if (!rank) {
			if (pause_us)
				usleep(pause_us);
			memset(message, round, size);
			trips_us[round] = -clock_us(CLOCK_MONOTONIC);
			MPI_Send(message, size, MPI_BYTE, 1, 0, MPI_COMM_WORLD);
		}
		message[size - 1] = round + 1;
		MPI_Recv(message, size, MPI_BYTE, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, &status);
		require(status.MPI_SOURCE == !rank && message[size - 1] == (unsigned char)round,
			"a message has come wrong");
		if (rank)
			MPI_Send(message, size, MPI_BYTE, 0, 0, MPI_COMM_WORLD);
		trips_us[round] += clock_us(CLOCK_MONOTONIC);
	}
	cpu_us += clock_us(CLOCK_PROCESS_CPUTIME_ID);

	MPI_Bcast(&cpu_us, 1, MPI_DOUBLE, 1, MPI_COMM_WORLD);
	if (!rank)
		report("MPI", trips_us, rounds, cpu_us);
	return MPI_Finalize();
}
