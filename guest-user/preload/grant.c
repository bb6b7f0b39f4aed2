// SPDX-License-Identifier: MIT OR Apache-2.0
/* The grant that $FASTCALL_GRANT names, and its two fastcalls. */
#include "udp.h"

int node = -1;
struct fastcall_net_policy policy;
struct totals totals;

static struct fastcall_client sender, receiver;
static int receiver_error;

static const char *grant_name(void)
{
	return secure_getenv("FASTCALL_GRANT") ?: "net";
}

/* Once is enough: a program may make thousands of sockets. */
static void complain(const char *what, int error)
{
	static bool has_complained;

	if (!has_complained)
		dprintf(STDERR_FILENO, "libfastcall-udp: cannot %s the grant \"%s\": %s\n", what,
			grant_name(), error == EBUSY ? "another process has it" :
			error == ENOENT ? "there is none; add --grant net, or set FASTCALL_GRANT" :
			strerror(error));
	has_complained = true;
}

bool grant_open(void)
{
	struct fastcall_grant terms;
	int fd;

	if (node >= 0)
		return true;

	fd = fastcall_grant_node(grant_name());
	if (fd >= 0 && (REAL(ioctl)(fd, FASTCALL_GRANT_TERMS, &terms) || terms.kind != FASTCALL_KIND_NET)) {
		REAL(close)(fd);
		fd = -EMEDIUMTYPE;
	}
	if (fd < 0) {
		complain("open", -fd);
		return false;
	}

	node = fd;
	policy = terms.net;
	receiver_error = terms.flags & FASTCALL_GRANT_SEND_ONLY ? EOPNOTSUPP : 0;
	return true;
}

void grant_remove_fastcalls(void)
{
	fastcall_grant_remove(&sender);
	fastcall_grant_remove(&receiver);
}

/* The program is closing the node. */
void grant_close(void)
{
	grant_remove_fastcalls();
	node = -1;
}

bool grant_has_port(in_port_t port)
{
	return port && ntohs(port) >= policy.source_ports[0] && ntohs(port) <= policy.source_ports[1];
}

const struct fastcall_client *grant_sender(void)
{
	if (!sender.buffer && grant_open())
		fastcall_grant_register(&sender, node, FASTCALL_NET_SENDER);
	return sender.buffer ? &sender : NULL;
}

static bool is_any_covered(void)
{
	struct udp *udp = sockets;

	while (udp && !udp->is_covered)
		udp = udp->next;
	return udp;
}

/* A process with no socket on the grant's ports leaves the queue to others. */
const struct fastcall_client *grant_receiver(void)
{
	if (!receiver.buffer && (!receiver_error || receiver_error == EBUSY) && is_any_covered() &&
	    grant_open()) {
		receiver_error = -fastcall_grant_register(&receiver, node, FASTCALL_NET_RECEIVER);
		if (receiver_error)
			complain("receive by", receiver_error);
	}
	return receiver.buffer ? &receiver : NULL;
}

bool grant_is_busy(void)
{
	return receiver_error == EBUSY;
}

__attribute__((destructor)) static void print_totals(void)
{
	if (node >= 0 && getenv("FASTCALL_UDP_TOTALS"))
		dprintf(STDERR_FILENO, "libfastcall-udp: %lu sent, %lu received, %lu dropped\n",
			totals.sent, totals.received, totals.dropped);
}
