/* SPDX-License-Identifier: MIT OR Apache-2.0 */
/*
 * libfastcall-udp.so moves a program's UDP traffic onto a `net` grant.
 *
 * Each socket stays a real socket, which the kernel binds, connects and
 * configures. It carries whatever the grant does not cover. The library adds a
 * second way out, and a second queue of datagrams that have come in.
 *
 * One lock guards everything. Functions that are not EXPORTed need it held,
 * unless they say otherwise.
 */
#ifndef FCLAB_PRELOAD_UDP_H
#define FCLAB_PRELOAD_UDP_H

#include <dlfcn.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <time.h>

#include <fastcall_net.h>

#define EXPORT __attribute__((visibility("default")))

/* The C library's function of that name. */
#define REAL(name) ({								\
	static __typeof__(name) *real_;						\
	__typeof__(name) *found_ = __atomic_load_n(&real_, __ATOMIC_RELAXED);	\
										\
	if (!found_) {								\
		found_ = dlsym(RTLD_NEXT, #name);				\
		__atomic_store_n(&real_, found_, __ATOMIC_RELAXED);		\
	}									\
	found_;									\
})

#define IP_OFFSET	14
#define IP_SIZE		20
#define UDP_SIZE	8
#define NS_PER_MS	1000000LL
#define NS_PER_S	1000000000LL
/* A deadline that never comes. */
#define NEVER		INT64_MAX

struct datagram {
	struct datagram *next;
	struct sockaddr_in from;
	size_t size;
	unsigned char data[];
};

/* A UDP socket of IPv4, or of IPv6 with mapped addresses. */
struct udp {
	struct udp *next;
	/* Its descriptors, and the calls that use it. */
	int users;
	/* How many of those have been closed, and are yet to be taken off. */
	int closes;
	ino_t inode;
	int family;
	/* The port is 0 until it is bound. The peer's family is AF_UNSPEC until it is connected. */
	struct sockaddr_in local, peer;
	/* It is bound to a port of the grant, and to no other address than the grant's. */
	bool is_covered;
	/* Its peer is one that only the grant reaches, so the kernel knows nothing of it. */
	bool has_own_peer;
	/* It has an option that only the kernel can obey in sending. */
	bool sends_by_kernel;
	bool is_corked;
	bool wants_pktinfo;
	/* Or 0 for the default. */
	unsigned char tos, ttl;

	struct datagram *first, *last;
	size_t queued_bytes;
	unsigned int receives;
	enum { PEEKED_NOTHING, PEEKED_GRANT, PEEKED_KERNEL } peeked;
	/* An eventfd or -1. While there are watchers, it is readable if a datagram is queued. */
	int bell;
	int watchers;
	/* Those of the watchers that sleep in poll(). */
	int sleepers;
	bool is_rung;
	uint64_t epoll_data;
};

static inline int64_t now_ns(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * NS_PER_S + time.tv_nsec;
}

static inline int fail(int error)
{
	errno = error;
	return -1;
}

/* For the functions of _FORTIFY_SOURCE. */
static inline void check_room(size_t size, size_t room)
{
	extern void __chk_fail(void);

	if (size > room)
		__chk_fail();
}

/* lock.c */
void lock(void);
void unlock(void);
/* Whether this thread has the lock or is taking it. A signal handler must then keep out. */
bool is_in_library(void);

/* descriptors.c */
extern struct udp *sockets;
void finish_closing(void);
/* These need no lock. The second asks the kernel, for calls that also take files. */
bool is_udp(int fd);
bool is_still_udp(int fd);
/* These take the lock themselves. hold() gives NULL for any other descriptor. */
struct udp *hold(int fd);
void drop(struct udp *udp);

/* addresses.c */
bool to_ipv4(const struct udp *udp, const struct sockaddr *address, socklen_t size,
	     struct sockaddr_in *result);
void from_ipv4(const struct udp *udp, const struct sockaddr_in *address, struct sockaddr *result,
	       socklen_t *size);
void bind_for(struct udp *udp, int fd, const struct sockaddr_in *to);
void note_binding(struct udp *udp, int fd);

/* grant.c */
extern int node;
extern struct fastcall_net_policy policy;
extern struct totals { unsigned long sent, received, dropped; } totals;
bool grant_open(void);
void grant_close(void);
void grant_remove_fastcalls(void);
bool grant_has_port(in_port_t port);
/* Each gives NULL while this process cannot have the fastcall. */
const struct fastcall_client *grant_sender(void);
const struct fastcall_client *grant_receiver(void);
/* Whether another process has the receiver, so that it is worth asking again. */
bool grant_is_busy(void);

/* neighbours.c */
/* Gives the Ethernet destination, or NULL if the grant is not the way there. */
const unsigned char *next_hop(const struct sockaddr_in *to);
void learn_next_hop(const unsigned char *frame);

/* queues.c */
/* Moves a batch from the grant to the sockets. One who has other work takes fewer. */
long fetch_frames(bool is_idle);
void discard_first(struct udp *udp);
void watch(struct udp *udp);
void ring(struct udp *udp);
void silence_if_empty(struct udp *udp);

/* datagrams.c */
uint16_t checksum(uint32_t sum, const void *data, size_t size);
uint16_t udp_checksum(const unsigned char *ip, const void *udp, size_t size);
/* Gives the UDP header and payload, or NULL while fragments are missing. */
const unsigned char *reassemble(const unsigned char *ip, size_t *size);

/* poll.c; all without the lock */
int poll_until(struct pollfd *fds, nfds_t count, int64_t deadline, const sigset_t *mask);
int64_t deadline_after(const struct timespec *timeout);
int64_t deadline_after_ms(int timeout);
struct timespec time_until(int64_t deadline);
bool may_block(int fd, int flags);
int64_t socket_deadline(int fd, int option);

#endif /* FCLAB_PRELOAD_UDP_H */
