// SPDX-License-Identifier: MIT OR Apache-2.0
/* A socket's addresses and options, which decide what the grant carries for it. */
#include <netinet/udp.h>

#include "udp.h"

/* How many of the grant's ports are tried for a socket that has none. */
#define BIND_TRIES 1024

/* An IPv6 address counts if it is mapped, or is the one for any address. */
bool to_ipv4(const struct udp *udp, const struct sockaddr *address, socklen_t size,
	     struct sockaddr_in *result)
{
	struct sockaddr_in6 six;

	if (address && size >= sizeof(*result) && address->sa_family == AF_INET) {
		memcpy(result, address, sizeof(*result));
		return true;
	}
	if (!address || size < sizeof(six) || address->sa_family != AF_INET6 || udp->family != AF_INET6)
		return false;

	memcpy(&six, address, sizeof(six));
	*result = (struct sockaddr_in) { AF_INET, six.sin6_port, { six.sin6_addr.s6_addr32[3] }, { 0 } };
	return IN6_IS_ADDR_V4MAPPED(&six.sin6_addr) || IN6_IS_ADDR_UNSPECIFIED(&six.sin6_addr);
}

/* Cuts the result and sets its size, as the kernel does. */
void from_ipv4(const struct udp *udp, const struct sockaddr_in *address, struct sockaddr *result,
	       socklen_t *size)
{
	struct sockaddr_in6 six = { .sin6_family = AF_INET6, .sin6_port = address->sin_port };
	socklen_t whole = udp->family == AF_INET ? sizeof(*address) : sizeof(six);

	six.sin6_addr.s6_addr32[2] = address->sin_addr.s_addr ? htonl(0xffff) : 0;
	six.sin6_addr.s6_addr32[3] = address->sin_addr.s_addr;
	memcpy(result, udp->family == AF_INET ? (const void *)address : &six, MIN(*size, whole));
	*size = whole;
}

static bool is_ipv6_only(const struct udp *udp, int fd)
{
	socklen_t size = sizeof(int);
	int is_only = 0;

	if (udp->family == AF_INET6)
		getsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &is_only, &size);
	return is_only;
}

static bool is_own_or_any(struct in_addr address)
{
	return !address.s_addr || address.s_addr == policy.source;
}

/* Once the kernel may have bound the socket. From then on, its datagrams must be kept. */
void note_binding(struct udp *udp, int fd)
{
	struct sockaddr_storage address;
	socklen_t size = sizeof(address);
	int error = errno;

	if (!udp->local.sin_port && !REAL(getsockname)(fd, (struct sockaddr *)&address, &size)) {
		udp->is_covered = to_ipv4(udp, (struct sockaddr *)&address, size, &udp->local) &&
				  is_own_or_any(udp->local.sin_addr) &&
				  grant_has_port(udp->local.sin_port) && !is_ipv6_only(udp, fd);
		/* Whoever already sleeps on the socket may be doing so without the grant's node. */
		if (udp->is_covered && grant_receiver() && udp->sleepers)
			ring(udp);
	}
	errno = error;
}

/* Binds to any free port of the grant, and to a privileged one only if it has no other. */
static bool bind_in_range(struct udp *udp, int fd, struct sockaddr_in local)
{
	unsigned int last = policy.source_ports[1];
	unsigned int first = MAX(policy.source_ports[0], last < IPPORT_RESERVED ? 1 : IPPORT_RESERVED);
	unsigned int start = now_ns();

	for (unsigned int n = 0; first + n <= last && n < BIND_TRIES; n++) {
		struct sockaddr_storage address;
		socklen_t size = sizeof(address);

		local.sin_port = htons(first + (start + (uint64_t)n) % (last - first + 1));
		from_ipv4(udp, &local, (struct sockaddr *)&address, &size);
		if (!REAL(bind)(fd, (struct sockaddr *)&address, size))
			return true;
	}
	return false;
}

/* The kernel would choose a port that the grant may not have. */
void bind_for(struct udp *udp, int fd, const struct sockaddr_in *to)
{
	if (!udp->local.sin_port && next_hop(to) &&
	    bind_in_range(udp, fd, (struct sockaddr_in) { .sin_family = AF_INET }))
		note_binding(udp, fd);
}

EXPORT int bind(int fd, __CONST_SOCKADDR_ARG address, socklen_t size)
{
	struct udp *udp = hold(fd);
	struct sockaddr_in local;
	bool is_bound = false;
	int result, yes = 1;

	if (!udp)
		return REAL(bind)(fd, address, size);

	lock();
	if (to_ipv4(udp, address.__sockaddr__, size, &local) && is_own_or_any(local.sin_addr)) {
		/* Linux need not have the grant's address. */
		if (local.sin_addr.s_addr)
			REAL(setsockopt)(fd, IPPROTO_IP, IP_FREEBIND, &yes, sizeof(yes));
		/* A grant's only port is kept for the socket that asks for it. */
		if (!local.sin_port && policy.source_ports[0] < policy.source_ports[1])
			is_bound = bind_in_range(udp, fd, local);
	}
	result = is_bound ? 0 : REAL(bind)(fd, address, size);
	note_binding(udp, fd);
	unlock();
	drop(udp);
	return result;
}

EXPORT int connect(int fd, __CONST_SOCKADDR_ARG address, socklen_t size)
{
	struct udp *udp = hold(fd);
	struct sockaddr_in peer;
	bool is_ipv4, is_ours;
	int result;

	if (!udp)
		return REAL(connect)(fd, address, size);

	lock();
	is_ipv4 = to_ipv4(udp, address.__sockaddr__, size, &peer);
	if (is_ipv4)
		bind_for(udp, fd, &peer);
	is_ours = is_ipv4 && udp->is_covered && next_hop(&peer);

	/* Linux need not have a route there. */
	result = REAL(connect)(fd, address, size);
	if (!result || is_ours) {
		udp->has_own_peer = result;
		/* A peer of IPv6 matches no datagram of the grant. */
		udp->peer = is_ipv4 ? peer :
			    (struct sockaddr_in) { .sin_family = address.__sockaddr__->sa_family };
		result = 0;
	}
	note_binding(udp, fd);
	unlock();
	drop(udp);
	return result;
}

EXPORT int getsockname(int fd, __SOCKADDR_ARG address, socklen_t *size)
{
	socklen_t room = size ? *size : 0;
	int result = REAL(getsockname)(fd, address, size);
	struct udp *udp = result ? NULL : hold(fd);

	if (udp) {
		lock();
		if (udp->is_covered && udp->peer.sin_family == AF_INET && next_hop(&udp->peer)) {
			struct sockaddr_in local = udp->local;

			local.sin_addr.s_addr = policy.source;
			from_ipv4(udp, &local, address.__sockaddr__, &room);
		}
		unlock();
		drop(udp);
	}
	return result;
}

EXPORT int getpeername(int fd, __SOCKADDR_ARG address, socklen_t *size)
{
	struct udp *udp = hold(fd);
	bool is_known = false;

	if (udp) {
		lock();
		is_known = udp->has_own_peer && size;
		if (is_known)
			from_ipv4(udp, &udp->peer, address.__sockaddr__, size);
		unlock();
		drop(udp);
	}
	return is_known ? 0 : REAL(getpeername)(fd, address, size);
}

static unsigned char byte_option(int fd, int name)
{
	socklen_t size = sizeof(int);
	int value = 0;

	getsockopt(fd, IPPROTO_IP, name, &value, &size);
	return value;
}

static void note_option(struct udp *udp, int fd, int level, int name)
{
	if (level == IPPROTO_IP && name == IP_TOS)
		udp->tos = byte_option(fd, name);
	else if (level == IPPROTO_IP && name == IP_TTL)
		udp->ttl = byte_option(fd, name);
	else if (level == IPPROTO_IP && name == IP_PKTINFO)
		udp->wants_pktinfo = byte_option(fd, name);
	else if (level == IPPROTO_IP)
		udp->sends_by_kernel |= name == IP_OPTIONS || name == IP_UNICAST_IF;
	else if (level == IPPROTO_UDP)
		udp->sends_by_kernel |= name == UDP_CORK || name == UDP_SEGMENT;
	else if (level == SOL_SOCKET)
		udp->sends_by_kernel |= name == SO_BINDTODEVICE || name == SO_MARK ||
					name == SO_TIMESTAMPING || name == SO_ZEROCOPY;
}

EXPORT int setsockopt(int fd, int level, int name, const void *value, socklen_t size)
{
	int result = REAL(setsockopt)(fd, level, name, value, size);
	struct udp *udp = result ? NULL : hold(fd);

	if (udp) {
		lock();
		note_option(udp, fd, level, name);
		unlock();
		drop(udp);
	}
	return result;
}
