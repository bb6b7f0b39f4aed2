// SPDX-License-Identifier: MIT OR Apache-2.0
/*
 * libfastcall-mpi.so makes a rank that blocks in MPI_Recv() wait on an event,
 * where Open MPI would spin. It wraps MPI's profiling interface, so it needs no
 * change to the program or to Open MPI.
 *
 * Each rank has an event. A send starts, signals the receiver's event, and only
 * then waits. A receive sleeps until the envelope is there, and leaves the
 * transfer to Open MPI. Whatever gives no signal, such as a persistent request,
 * is noticed when the sleep times out.
 */
#include <poll.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>

#include <fastcall_eventfd.h>
#include <mpi.h>

/* Each sleep that times out is followed by one twice as long. */
#define FIRST_SLEEP_MS	1
#define LAST_SLEEP_MS	64
/* A probe that finds nothing makes progress, whose result only the next one sees. */
#define SPARE_PROBES	2
/* The program may want fastcall slots too. Further ranks are signalled by write(). */
#define FAST_PEERS	(FASTCALL_MAX / 2)

/* One for each rank of the world, or NULL if the library stands aside. */
static struct fastcall_eventfd *events;
static struct fastcall_eventfd *own;
static MPI_Group world;

static void stand_aside(int rank, const char *reason)
{
	if (!rank)
		fprintf(stderr, "libfastcall-mpi: ranks will spin, since %s\n", reason);
}

static bool is_on_one_host(int ranks)
{
	MPI_Comm host;
	int neighbours;

	PMPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
	PMPI_Comm_size(host, &neighbours);
	PMPI_Comm_free(&host);
	return neighbours == ranks;
}

struct place {
	int pid, fd;
};

/* It needs the same right as Open MPI's own copying between processes. */
static int borrow(struct place place)
{
	int process = syscall(SYS_pidfd_open, place.pid, 0);
	int fd = process < 0 ? -1 : syscall(SYS_pidfd_getfd, process, place.fd, 0);

	if (process >= 0)
		close(process);
	return fd;
}

static void set_up(void)
{
	/* For comparison, Linux's own eventfd does the same job with system calls. */
	bool is_plain = getenv("FASTCALL_MPI_EVENTFD");
	struct place mine = { getpid(), -1 }, *places;
	struct fastcall_eventfd *all;
	int rank, ranks, works = true;

	PMPI_Comm_rank(MPI_COMM_WORLD, &rank);
	PMPI_Comm_size(MPI_COMM_WORLD, &ranks);
	if (!is_on_one_host(ranks))
		return stand_aside(rank, "the job has several hosts");

	places = calloc(ranks, sizeof(*places));
	all = calloc(ranks, sizeof(*all));
	if (!places || !all)
		PMPI_Abort(MPI_COMM_WORLD, 1);

	mine.fd = is_plain ? eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK) :
			     fastcall_eventfd_create(O_CLOEXEC | O_NONBLOCK);
	PMPI_Allgather(&mine, 2, MPI_INT, places, 2, MPI_INT, MPI_COMM_WORLD);
	for (int n = 0; n < ranks; n++) {
		int peer = (rank + n) % ranks, fd = n ? borrow(places[peer]) : mine.fd;

		all[peer].fd = fd;
		works &= fd >= 0;
		if (fd >= 0 && !is_plain && n < FAST_PEERS)
			works &= !fastcall_eventfd_attach(&all[peer], fd, FASTCALL_EVENTFD_SIGNALS |
							  (n ? 0 : FASTCALL_EVENTFD_WAITS));
	}
	free(places);

	PMPI_Allreduce(MPI_IN_PLACE, &works, 1, MPI_INT, MPI_LAND, MPI_COMM_WORLD);
	if (!works) {
		for (int n = 0; n < ranks; n++) {
			fastcall_eventfd_detach(&all[n]);
			close(all[n].fd);
		}
		free(all);
		return stand_aside(rank, "they cannot open " FASTCALL_EVENTFD_PATH " or share its descriptors");
	}

	PMPI_Comm_group(MPI_COMM_WORLD, &world);
	events = all;
	own = &all[rank];
}

int MPI_Init(int *argc, char ***argv)
{
	int err = PMPI_Init(argc, argv);

	if (!err)
		set_up();
	return err;
}

int MPI_Init_thread(int *argc, char ***argv, int required, int *provided)
{
	int err = PMPI_Init_thread(argc, argv, required, provided);

	if (!err)
		set_up();
	return err;
}

static int world_rank(int rank, MPI_Comm comm)
{
	int is_between_groups, result;
	MPI_Group group;

	if (comm == MPI_COMM_WORLD)
		return rank;

	PMPI_Comm_test_inter(comm, &is_between_groups);
	(is_between_groups ? PMPI_Comm_remote_group : PMPI_Comm_group)(comm, &group);
	PMPI_Group_translate_ranks(group, 1, &rank, world, &result);
	PMPI_Group_free(&group);
	return result;
}

static void wake(int rank, MPI_Comm comm)
{
	if (!events || rank == MPI_PROC_NULL || (rank = world_rank(rank, comm)) == MPI_UNDEFINED)
		return;

	if (events[rank].signal.handle)
		fastcall_eventfd_signal(&events[rank], 1);
	else
		eventfd_write(events[rank].fd, 1);
}

static long take_signals(void)
{
	eventfd_t count;

	if (own->wait.handle)
		return fastcall_eventfd_take(own);
	return eventfd_read(own->fd, &count) ? -EAGAIN : (long)count;
}

/* Returns the number of signals, which is 0 or less after the timeout. */
static long await_signals(int timeout_ms)
{
	struct pollfd event = { own->fd, POLLIN, 0 };
	long count = own->wait.handle ? fastcall_eventfd_mwait(own) : -EAGAIN;

	return count < 0 && poll(&event, 1, timeout_ms) > 0 ? take_signals() : count;
}

/* Without `message`, the one that is found stays for any receive. */
static int await_envelope(int source, int tag, MPI_Comm comm, MPI_Message *message, MPI_Status *status)
{
	int sleep_ms = FIRST_SLEEP_MS;

	for (long probes = SPARE_PROBES;; probes--) {
		int is_there = false, err;

		if (!probes) {
			long signals = await_signals(sleep_ms);

			probes = SPARE_PROBES + (signals > 0 ? signals : 0);
			sleep_ms = signals > 0 ? FIRST_SLEEP_MS :
				   sleep_ms < LAST_SLEEP_MS ? 2 * sleep_ms : sleep_ms;
		}
		err = message ? PMPI_Improbe(source, tag, comm, &is_there, message, status) :
				PMPI_Iprobe(source, tag, comm, &is_there, status);
		if (err || is_there)
			return err;
	}
}

int MPI_Probe(int source, int tag, MPI_Comm comm, MPI_Status *status)
{
	return events ? await_envelope(source, tag, comm, NULL, status) :
			PMPI_Probe(source, tag, comm, status);
}

int MPI_Recv(void *buffer, int count, MPI_Datatype type, int source, int tag, MPI_Comm comm,
	     MPI_Status *status)
{
	MPI_Message message;

	if (!events || source == MPI_PROC_NULL)
		return PMPI_Recv(buffer, count, type, source, tag, comm, status);

	return await_envelope(source, tag, comm, &message, MPI_STATUS_IGNORE) ?:
	       PMPI_Mrecv(buffer, count, type, &message, status);
}

/* A message that had to queue on this side has left only at the end, so that gets a signal too. */
static int finish_send(MPI_Request *request, int to, MPI_Comm comm)
{
	int is_done, err = PMPI_Test(request, &is_done, MPI_STATUS_IGNORE);

	if (!err && !is_done) {
		err = PMPI_Wait(request, MPI_STATUS_IGNORE);
		wake(to, comm);
	}
	return err;
}

#define WRAP_SENDS(blocking, immediate)								\
	int MPI_##immediate(const void *buffer, int count, MPI_Datatype type, int to, int tag,	\
			    MPI_Comm comm, MPI_Request *request)				\
	{											\
		int err = PMPI_##immediate(buffer, count, type, to, tag, comm, request);	\
												\
		if (!err)									\
			wake(to, comm);								\
		return err;									\
	}											\
												\
	int MPI_##blocking(const void *buffer, int count, MPI_Datatype type, int to, int tag,	\
			   MPI_Comm comm)							\
	{											\
		MPI_Request request;								\
												\
		return MPI_##immediate(buffer, count, type, to, tag, comm, &request) ?:		\
		       finish_send(&request, to, comm);						\
	}

WRAP_SENDS(Send, Isend)
WRAP_SENDS(Bsend, Ibsend)
WRAP_SENDS(Rsend, Irsend)
WRAP_SENDS(Ssend, Issend)

int MPI_Sendrecv(const void *out, int out_count, MPI_Datatype out_type, int to, int out_tag, void *in,
		 int in_count, MPI_Datatype in_type, int source, int in_tag, MPI_Comm comm,
		 MPI_Status *status)
{
	MPI_Request request;
	int err = MPI_Isend(out, out_count, out_type, to, out_tag, comm, &request);
	int in_err = err ?: MPI_Recv(in, in_count, in_type, source, in_tag, comm, status);

	return err ?: finish_send(&request, to, comm) ?: in_err;
}
